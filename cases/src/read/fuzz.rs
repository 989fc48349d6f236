//! A damaged case file is an error that names it, or cases within the limits. It never panics.

use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_pcg::Pcg64Mcg;
use serde_json::json;

use super::{tests::sample, *};

/// What texts are made of: the parts of expressions, sweeps and names.
const PIECES: &str = "numel( dim( dtypeBytes( shapes.relPosT shapes.eco_a args.dtype d num_heads \
    ( ) , . .. ..= + - * / ' 0 1 2 9999 1e308 18446744073709551615 f16 empty T é";

/// The pointer to each value inside `json`, which is at `at`.
fn pointers(json: &Json, at: &str) -> Vec<String> {
    let children: Vec<_> = match json {
        Json::Array(items) => {
            items.iter().enumerate().map(|(n, item)| (n.to_string(), item)).collect()
        }
        Json::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        _ => Vec::new(),
    };
    let inside =
        children.into_iter().flat_map(|(key, child)| pointers(child, &format!("{at}/{key}")));
    inside.chain([at.to_owned()]).collect()
}

/// `text`, with a few characters replaced by a few pieces.
fn spliced(text: &str, rng: &mut Pcg64Mcg) -> String {
    let (pieces, chars) = (PIECES.split_whitespace().collect::<Vec<_>>(), text.chars());
    let at = rng.random_range(0..=chars.clone().count());
    let count = rng.random_range(0..4);
    let middle: String = pieces.choose_multiple(rng, count).copied().collect();
    chars
        .clone()
        .take(at)
        .chain(middle.chars())
        .chain(chars.skip(at + rng.random_range(0..4)))
        .collect()
}

fn mutate(json: &mut Json, places: &[String], rng: &mut Pcg64Mcg) {
    let other = json.pointer(places.choose(rng).unwrap()).cloned().unwrap_or_default();
    let Some(value) = json.pointer_mut(places.choose(rng).unwrap()) else { return };
    match value {
        _ if rng.random_bool(0.15) => *value = other,
        Json::String(text) => *text = spliced(text, rng),
        Json::Array(items) => items.extend(items.first().cloned()),
        Json::Object(fields) if !fields.is_empty() => {
            let key = fields.keys().nth(rng.random_range(0..fields.len())).unwrap().clone();
            let field = fields.remove(&key).unwrap();
            fields.extend(rng.random_bool(0.5).then(|| (spliced(&key, rng), field)));
        }
        _ => {
            *value = json!([0, -1, 0.5, 3.0, 1e300, u64::MAX, null])[rng.random_range(0..7)].take()
        }
    }
}

#[test]
fn mutants_are_errors_or_sound_cases() {
    let mut seed = sample();
    seed["tunableSpace"]["LANE_WORDS"] = json!("1..4");
    seed["cases"][0]["sweep"] = json!({ "batch": "1..3, 8,9..=10", "dtype": ["f16", "f32"] });
    seed["cases"][0]["bench"]["metrics"][1]["value"] =
        json!("-(1 - dim(shapes.ecoAT, -3)) * 2e1 / d");
    let places = pointers(&seed, "");
    let rounds = std::env::var("KDSL_FUZZ_ROUNDS").map_or(5_000, |text| text.parse().unwrap());
    let (mut rng, mut read) = (Pcg64Mcg::seed_from_u64(0), 0);
    for _ in 0..rounds {
        let mut json = seed.clone();
        (0..rng.random_range(1..=3)).for_each(|_| mutate(&mut json, &places, &mut rng));
        let text = json.to_string();
        let text = if rng.random_bool(0.1) { spliced(&text, &mut rng) } else { text };
        match CaseFile::parse("f.json", &text) {
            Err(error) => assert!(error.to_string().starts_with("f.json: "), "{text}"),
            Ok(file) => {
                read += 1;
                for case in &file.cases {
                    let points: usize = case.sweep.values().map(Vec::len).product();
                    assert!((1..=MAX_CASES).contains(&points) && !case.name.is_empty(), "{text}");
                    assert!(case.metrics.iter().all(|metric| metric.amount.is_finite()), "{text}");
                }
            }
        }
    }
    assert!((rounds / 5..rounds * 4 / 5).contains(&read), "{read} of {rounds} mutants were read");
}
