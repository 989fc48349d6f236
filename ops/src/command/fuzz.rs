//! Every value of every kind of file, replaced in turn by awkward ones. Nothing may panic, and no
//! text may reach a terminal or a page as it stands. Case files and PTX are fuzzed in their crates.

use std::fs;

use itertools::{Itertools, iproduct};
use kdsl_runtime::{Device, Target};
use serde_json::{Value, json};

use crate::{
    command::{files::TensorFile, report, results::Document, rival::UserKernel},
    harness::{Job, Selection, Settings},
};

const MARKUP: &str = "</title><script>\x1b[2J\"'$(id)/../é";

/// Each document that differs from `json` in one value or one key.
fn mutations(json: &Value) -> Vec<Value> {
    let awkward = json!([null, 0, -1, 1e-320, 1e308, u32::MAX, u64::MAX, "", MARKUP, [], {}]);
    let mut all = awkward.as_array().unwrap().clone();
    let mut vary = |change: &dyn Fn(&mut Value)| {
        all.push(json.clone());
        change(all.last_mut().unwrap());
    };
    for (index, item) in json.as_array().into_iter().flatten().enumerate() {
        mutations(item).iter().for_each(|new| vary(&|json| json[index] = new.clone()));
    }
    for (key, field) in json.as_object().into_iter().flatten() {
        mutations(field).iter().for_each(|new| vary(&|json| json[key] = new.clone()));
        vary(&|json| json[MARKUP] = json.as_object_mut().unwrap().remove(key).unwrap());
    }
    all
}

/// Sees that the mutations reach both the refusals and what lies behind them.
fn assert_mixed(accepted: impl Iterator<Item = bool>) {
    let counts = accepted.counts();
    assert!(counts.len() == 2 && counts.values().all(|&count| count >= 10), "{counts:?}");
}

fn jobs(operator: &str, settings: &str) -> crate::Result<Vec<Job>> {
    let settings = Settings::parse(settings.split(' '))?;
    Selection { targets: vec![operator.into()], settings, ..crate::command::selection() }.jobs()
}

#[test]
fn saved_results() {
    let json = serde_json::from_str(include_str!("../../tests/data/results-1.json")).unwrap();
    assert_mixed(mutations(&json).into_iter().map(|json| {
        let Ok(document) = serde_json::from_value::<Document>(json) else { return false };
        assert!(!report::text(&document).contains('\x1b'));
        assert!(!report::page(&[document], None).contains("<script"));
        true
    }));
}

#[test]
fn safetensors_headers() {
    let dir = tempfile::tempdir().unwrap();
    let header = json!({
        "__metadata__": { "format": "pt" },
        "x": { "dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24] },
        "none": { "dtype": "BF16", "shape": [0, 3], "data_offsets": [24, 24] },
    });
    assert_mixed(mutations(&header).into_iter().map(|header| {
        let (header, path) = (header.to_string(), dir.path().join("file"));
        fs::write(&path, [&header.len().to_le_bytes(), header.as_bytes(), &[7; 24]].concat())
            .unwrap();
        let Ok(file) = TensorFile::open(&path) else { return false };
        for tensor in file.names().filter_map(|name| file.tensor(name).ok()) {
            assert!(tensor.bytes().iter().all(|&byte| byte == 7), "{header}");
        }
        true
    }));
}

#[test]
fn manifests() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
    write("mine.cu", "");
    let manifest = json!({
        "format": 1, "source": "mine.cu", "entry": "mine", "defines": { "K": "k" },
        "grid": ["n / 2", 1], "block": [32], "cluster": [1], "shared_bytes": "4 * k",
        "outputs": { "scratch": { "shape": [4, 2], "dtype": "f32" } },
        "args": [{ "tensor": "x" }, { "weights": "weight" }, { "i32": "n" }, { "f32": "1 / k" },
                 { "struct": [{ "u8": 1 }, { "bool": "m" }] },
                 { "tensor_map": { "tensor": "x", "box": [1, "k"], "swizzle": 32 } }],
        "arch": "sm_90a", "suppress": [["mine.cu:1", "mine.cu:2"]],
        "expect": { "file": "y.safetensors", "rtol": 1e-5, "atol": 0 },
    });
    let jobs = jobs("router", "m=1 k=8 n=4").unwrap();
    let device = Device::sim(Target::Cuda(90)).unwrap();
    assert_mixed(mutations(&manifest).into_iter().map(|manifest| {
        write("mine.json", &manifest.to_string());
        UserKernel::read(&dir.path().join("mine.json"), &jobs, &device).is_ok()
    }));
}

#[test]
fn settings() {
    let values = ["", "0", "1", "-1", "1e9", "2080374784", "1..", "3..1", "1,,2", "nan", MARKUP];
    let names = crate::command::catalogue().operators.iter().flat_map(|operator| {
        let params = operator.signature().params.iter().map(|param| param.name());
        let names = params.chain(["with", "without"]).chain(operator.signature().tunable_names());
        names.map(move |name| (operator, name))
    });
    assert_mixed(iproduct!(names.collect_vec(), values).map(|((operator, name), value)| {
        let Ok(jobs) = jobs(operator.signature().name, &format!("{name}={value}")) else {
            return false;
        };
        operator.plan(&jobs[0].problem, Target::Cuda(90), &jobs[0].pinned).is_ok()
    }));
}
