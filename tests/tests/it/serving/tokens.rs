//! `embedding` and `sample`.

use kdsl::DType::I32;
use kdsl_ops::{
    Tunables,
    sample::{Forward, ForwardArgs},
};
use kdsl_tests::{check, check_covering, check_with, covering, cpu, devices, is_sweep, sim};

const SAMPLE: &str = "sample batch=4 vocab=2501 context=4 with=history";

#[test]
fn embedding_in_every_format_with_ids_outside_the_table() {
    let quantised =
        ["q4_0", "q5_0", "q5_1", "q8_0"].map(|format| format!("hidden=352 w_dtype={format}"));
    let others = [
        "hidden=1031 w_dtype=bf16 id_dtype=i64",
        "hidden=256 w_dtype=q4_k dtype=f16",
        "hidden=1280 w_dtype=q6_k",
    ];
    for (device, case) in covering(devices(), quantised.iter().map(String::as_str).chain(others)) {
        check_with(&device, &format!("embedding tokens=9 vocab=21 scale=3 {case}"), |inputs| {
            let outside =
                |_, at: usize, id| [-1.0, 21.0, -99.0, 1e9].get(at).copied().unwrap_or(id);
            inputs["ids"] = inputs["ids"].edited([0], outside);
        });
    }
}

#[test]
fn sampling_with_each_filter() {
    let filters = [
        "temperature=0",
        "seed=-5",
        "top_k=1",
        "top_k=9999 top_p=0.3",
        "top_p=0",
        "top_k=50 top_p=0.9 temperature=1e-3",
    ];
    check(&devices(), SAMPLE, &filters);
    check_covering(
        &devices(),
        "sample",
        &["batch=2 vocab=1", "batch=5 vocab=77 dtype=bf16 top_k=20 temperature=9 dependent"],
    );
    let large = format!("sample batch={} vocab=151936", if is_sweep() { 16 } else { 2 });
    check([&cpu()], &large, &["top_p=0.95", "top_k=1000 temperature=5"]);
}

#[test]
fn masked_logits_are_never_drawn_and_an_infinite_one_always_is() {
    for device in devices() {
        check_with(&device, &format!("{SAMPLE} top_p=0.99"), |inputs| {
            inputs["logits"] =
                inputs["logits"].edited(0..4, |row, at, logit| match (row, at % 3) {
                    (3, _) if at == 77 => f64::INFINITY,
                    (_, 0) => f64::NEG_INFINITY,
                    (_, 1) => f64::NAN,
                    _ => logit,
                });
        });
    }
}

#[test]
fn sampling_takes_a_few_passes() {
    for (filters, most) in
        [("temperature=0", 1.0), ("temperature=1", 3.0), ("top_k=40 top_p=0.9", 5.0)]
    {
        let sim = sim(90);
        check([&sim], "sample batch=1 vocab=20000", &[filters]);
        let (launches, counters) = sim.take_counters().unwrap();
        let passes = counters.global_load_bytes as f64 / (launches * 4 * 20_000) as f64;
        assert!(passes < most + 0.1, "{passes} passes with {filters}");
    }
}

#[test]
fn replayed_draws_follow_the_probabilities() {
    let (device, steps) = (cpu(), 20_000);
    let logits = device.upload(&[1, 4], &[1f32, 4.0, 2.0, 3.0].map(f32::ln)).unwrap();
    let [position, token] = [(); 2].map(|()| device.zeros(I32, &[1]).unwrap());
    let history = device.zeros(I32, &[1, steps]).unwrap();
    let plan =
        Forward::new(1, 4).top_k(3).context(steps).plan(device.target(), &Tunables::new()).unwrap();
    let args = ForwardArgs::new(&logits, &position, &token).history(&history);
    let graph = device.queue().capture(|queue| plan.launch(queue, args)).unwrap();
    (0..steps).for_each(|_| graph.launch(&device.queue()).unwrap());
    let drawn = history.to_vec::<i32>().unwrap();
    for (token, ninths) in (0..).zip([0.0, 4.0, 2.0, 3.0]) {
        let share = drawn.iter().filter(|&&drawn| drawn == token).count() as f64 / steps as f64;
        assert!((share - ninths / 9.0).abs() < 0.012, "token {token} has {share}");
    }
}
