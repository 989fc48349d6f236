//! The search, on a handwritten kernel whose cost and mistakes are tunables.

use std::time::Duration;

use kdsl_runtime::*;

use super::message;

const SOURCE: &str = "
    void work(const unsigned long *slots, int first, int end, void *scratch) {
        for (volatile int i = 0; i < (int)slots[2]; i++) {}
        for (int i = 0; i < (int)slots[3]; i++) ((float *)slots[1])[i] = 2 * ((float *)slots[0])[i];
    }";

fn candidate(kind: &str, delay: usize) -> Tunables {
    Tunables::new().with("kind", kind).with("delay", delay)
}

fn plan(queue: &Queue, config: &Tunables, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let kind = config.get("kind").unwrap().to_string();
    assert!(kind != "panics", "on purpose");
    let kernel = Handwritten::new(Language::C, if kind == "broken" { "{" } else { SOURCE }, "work");
    let grid = Grid::new(1, if kind == "too big" { 2 } else { 1 });
    let delay = RawArg::U32(config.count("delay").unwrap() as u32);
    let count = RawArg::U32(if kind == "short" { 3 } else { 4 });
    let args = [RawArg::In("x", &inputs[0]), RawArg::Out("y", &outputs[0]), delay, count];
    // SAFETY: both tensors have four elements.
    unsafe { queue.launch_raw(&kernel, grid, &args) }
}

fn tune(in_place: bool, candidates: &[Tunables]) -> Result<Tuned> {
    let device = Device::cpu()?;
    let x = device.upload(&[4], &[0f32, 1.0, 2.0, 3.0])?;
    let y = if in_place { x.clone() } else { device.zeros(DType::F32, &[4])? };
    let tensors = [x, y];
    let before = tensors.each_ref().map(|tensor| tensor.to_bytes().unwrap());
    let check = |outputs: &[Tensor]| {
        compare_with("y", &outputs[0], |i| (2.0 * i as f64, 0.0))?.into_result().map(drop)
    };
    let tuner = Tuner::new(&device.queue()).copies(2).budget(Duration::from_millis(10));
    let tuned = tuner.run(&tensors[..1], &tensors[1..], candidates, plan, check);
    assert_eq!(tensors.map(|tensor| tensor.to_bytes().unwrap()), before);
    tuned
}

#[test]
fn the_fastest_right_candidate_wins_whatever_the_others_do() {
    let slow = (1..9).map(|step| candidate("right", 200_000 * step));
    let others =
        [("right", 100), ("short", 0), ("broken", 0), ("panics", 0), ("too big", 0), ("twin", 100)];
    let candidates: Vec<_> =
        slow.chain(others.map(|(kind, delay)| candidate(kind, delay))).collect();
    for in_place in [false, true] {
        let tuned = tune(in_place, &candidates).unwrap();
        assert_eq!(tuned.config, candidate("right", 100));
        let fates = tuned.trials[8..].iter().map(|trial| match &trial.outcome {
            Outcome::Timed(_) => "timed",
            Outcome::Failed(Error::Mismatch(_)) => "wrong",
            Outcome::Failed(_) => "failed",
            _ => "pruned",
        });
        assert_eq!(
            fates.collect::<Vec<_>>(),
            ["timed", "wrong", "failed", "failed", "pruned", "pruned"]
        );
    }
}

#[test]
fn with_no_right_candidate_the_cause_is_given() {
    let (too_big, short) = (candidate("too big", 0), candidate("short", 0));
    assert!(message(tune(false, &[too_big.clone(), short])).contains("y[3] is NaN, wanted 6.0"));
    assert!(tune(false, &[too_big]).unwrap_err().is_limit());
}
