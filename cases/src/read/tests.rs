use serde_json::json;

use super::*;

pub(super) fn sample() -> Json {
    json!({
        "op": "gated-rel-pos-bias",
        "attrs": { "num_heads": 1, "d": 8 },
        "tunableSpace": { "WORKGROUP_SIZE": [64, 128] },
        "cases": [{
            "name": "größe", "preset": "smoke", "provenance": { "notes": "A sample." },
            "vars": { "dtype": "float16" },
            "attrs": { "num_heads": 2 },
            "tunables": { "WORKGROUP_SIZE": 32, "LANE_WORDS": 4 },
            "inputs": {
                "ecoAT": { "shape": [1, 2, 1, 1], "dtype": "float16", "dist": "uniform", "seed": 3, "offset": 1 },
                "rel_pos": { "shape": [1, 2, 3, 3], "dtype": "bf16" },
            },
            "outputs": { "outputT": { "shape": [5], "dtype": "f32", "dist": "empty" } },
            "bench": { "primary": true, "metrics": [
                { "type": "bandwidth", "value": "numel(shapes.relPosT) * dtypeBytes(args.dtype)" },
                { "type": "gflops", "name": "work", "value": 7 },
            ] },
        }],
    })
}

fn parse(json: &Json) -> Result<CaseFile, Error> {
    CaseFile::parse("f.json", &json.to_string())
}

#[test]
fn every_key_is_read() {
    let file = parse(&sample()).unwrap();
    let case = &file.cases[0];
    assert_eq!((file.warnings.len(), case.primary, case.preset), (0, true, Some(Preset::Smoke)));
    assert_eq!(file.tunable_space["block"], ["64", "128"]);
    assert_eq!([&case.attrs["num_heads"], &case.attrs["d"]], ["2", "8"]);
    assert_eq!([&case.tunables["block"], &case.tunables["lane_words"]], ["32", "4"]);
    let uniform = Distribution::Uniform { scale: 1.0, offset: 1.0 };
    assert_eq!(case.inputs["eco_a"].distribution, Some(uniform));
    assert_eq!(case.inputs["rel_pos"].dtype, DType::BF16);
    let metrics: Vec<_> = case.metrics.iter().map(|m| (m.name.as_str(), m.amount)).collect();
    assert_eq!(metrics, [("bandwidth", 36.0), ("work", 7.0)]);
}

#[test]
fn an_expression_sees_the_files_attrs_under_the_cases_own() {
    let mut json = sample();
    json["cases"][0]["bench"]["metrics"][0]["value"] = json!("args.d * num_heads");
    assert_eq!(parse(&json).unwrap().cases[0].metrics[0].amount, 16.0);
}

#[test]
fn an_unknown_key_is_a_warning() {
    let mut json = sample();
    json["cases"][0]["inputs"]["ecoAT"]["sead"] = json!(1);
    let want = "f.json: case `größe`: unknown key `inputs.ecoAT.sead` is ignored";
    assert_eq!(parse(&json).unwrap().warnings, [want]);
}

#[test]
fn a_bad_value_names_the_file_the_case_and_the_key() {
    for (pointer, value, want) in [
        ("/inputs/ecoAT/dtype", json!("float8"), "`inputs.ecoAT.dtype`: unknown dtype `float8`"),
        ("/inputs/ecoAT/shape/1", json!(-2), "`inputs.ecoAT.shape[1]`: invalid value"),
        ("/inputs/ecoAT/dist", json!("empty"), "`inputs.ecoAT.dist`: only an output"),
        ("/preset", json!("big"), "`preset`: unknown variant `big`, expected one of `smoke`"),
        ("/attrs/num_heads", json!([2]), "`attrs.num_heads`: expected a number"),
        ("/bench/metrics/0/value", json!("args.n"), "`bench.metrics[0].value`: there is no args.n"),
        ("/bench/metrics/1/name", json!("bandwidth"), "`bench.metrics[1].name`: two metrics"),
    ] {
        let mut json = sample();
        *json["cases"][0].pointer_mut(pointer).unwrap() = value;
        let error = parse(&json).unwrap_err().to_string();
        assert!(error.starts_with(&format!("f.json: case `größe`: {want}")), "{error}");
    }
}

#[test]
fn a_whole_number_may_have_a_point() {
    let text = sample().to_string().replace("[1,2,3,3]", "[1.0,2.0,3.0,3e0]");
    assert!(text.contains("3e0"));
    assert_eq!(CaseFile::parse("f.json", &text), parse(&sample()));
}

#[test]
fn limits_are_refusals() {
    let one = |case: Json| json!({ "cases": [case] }).to_string();
    let keys = |count| (0..count).map(|key| (format!("k{key}"), json!(1))).collect::<Json>();
    for (text, limit) in [
        (one(json!({ "sweep": { "m": "1..1000", "k": "1..1000" } })), "100000 cases"),
        (one(json!({ "name": "n".repeat(201) })), "200 bytes"),
        (one(json!({ "op": "n".repeat(201) })), "200 bytes"),
        (one(json!({ "attrs": keys(65) })), "64 keys"),
        (
            one(json!({ "inputs": { "x": { "shape": vec![1; 33], "dtype": "f32" } } })),
            "32 dimensions",
        ),
        (
            json!({ "attrs": keys(64), "cases": vec![json!({}); 31_251] }).to_string(),
            "2000000 values",
        ),
        ("[[1]],".repeat(700_000), "2000000 values"),
        ("[".repeat(128), "127 levels"),
    ] {
        let error = CaseFile::parse("f.json", &text).unwrap_err().to_string();
        assert!(error.contains(&format!("past the limit of {limit}")), "{error}");
    }
    assert!(json::parse(&("[".repeat(127) + &"]".repeat(127))).is_ok());
    assert_eq!(CaseFile::parse("f.json", &one(keys(500))).unwrap().warnings.len(), 101);
    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len(1 << 32).unwrap();
    assert!(CaseFile::read(large.path()).unwrap_err().to_string().contains("limit of 32 MiB"));
}

#[test]
fn windows_encodings_read_the_same() {
    let text = format!("\u{feff}{:#}", sample()).replace('\n', "\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        assert_eq!(CaseFile::read(file.path()), parse(&sample()));
    }
}
