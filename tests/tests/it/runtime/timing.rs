//! The timer's bookkeeping. How fast anything is belongs to benchmarks.

use std::{cell::RefCell, thread, time::Duration};

use kdsl_runtime::{Device, Queue, Target, Timer};

use super::message;

#[test]
fn contenders_are_interleaved_and_rotate_through_the_same_copies() {
    let calls = RefCell::new(Vec::new());
    let contender = |name: char, micros| {
        let calls = &calls;
        move |_: &Queue, copy: usize| {
            calls.borrow_mut().push((name, copy));
            thread::sleep(Duration::from_micros(micros));
            Ok(())
        }
    };
    let timer =
        Timer::new(&Device::cpu().unwrap().queue()).budget(Duration::ZERO).copies(3).rounds(7);
    let timings = timer.run(&[&contender('a', 100), &contender('b', 2000)]).unwrap();
    assert!(timings[0].p10_us >= 100.0 && timings[1].p10_us >= 2000.0, "{timings:?}");
    assert!(timings.iter().all(|timing| timing.samples == 7));
    let calls = calls.into_inner();
    assert!(calls.iter().enumerate().all(|(i, call)| call.1 == i % 3), "{calls:?}");
    assert!(calls.chunk_by(|a, b| a.0 == b.0).count() > 5, "{calls:?}");
}

#[test]
fn the_simulator_gives_no_time() {
    let queue = Device::sim(Target::Cuda(90)).unwrap().queue();
    assert!(message(Timer::new(&queue).run(&[])).contains("can't time"));
}

#[test]
fn a_warm_sample_follows_three_runs_of_its_own() {
    let calls = RefCell::new(Vec::new());
    let contender = |name: char| {
        let calls = &calls;
        move |_: &Queue, _: usize| {
            calls.borrow_mut().push(name);
            // Too long to be batched.
            thread::sleep(Duration::from_micros(100));
            Ok(())
        }
    };
    let timer = Timer::new(&Device::cpu().unwrap().queue()).budget(Duration::ZERO).rounds(3);
    timer.run(&[&contender('a'), &contender('b')]).unwrap();
    let calls = calls.into_inner();
    let longest = calls.chunk_by(|a, b| a == b).skip(2).map(<[char]>::len).max();
    assert!(longest >= Some(4), "{calls:?}");
}
