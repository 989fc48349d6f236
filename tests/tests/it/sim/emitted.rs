//! The simulator on the compiler's own output.

use kdsl::prelude::*;
use kdsl_runtime::Error;

#[kernel]
fn histogram(ids: In<1>, counts: Out<1>, block: usize) {
    let [lane] = threads([block]);
    let id = ids.load(ids.axis(0).blocks(block).over(lane));
    counts.store(id, counts.load(id) + 1);
}

#[test]
fn counting_equal_ids_with_plain_stores_is_a_race() {
    let device = super::open().unwrap();
    let count = |block, period| {
        let ids = device.upload(&[64], &Vec::from_iter((0..64).map(|at| at % period)))?;
        let counts = device.zeros(DType::I32, &[64])?;
        device.queue().launch(Histogram { block }.bind(&ids, &counts))?;
        counts.to_vec::<i32>()
    };
    assert_eq!(count(64, 64).unwrap(), [1; 64]);
    // Equal ids meet in a warp, in two warps of a block, and in two blocks.
    for (block, period) in [(64, 1), (64, 32), (32, 32)] {
        let Err(Error::Faults(faults)) = count(block, period) else { panic!("no fault") };
        assert_eq!(faults[0].kind, "race", "{}", faults[0]);
    }
}

/// NVRTC computes an address here by `dp2a.lo`, from a word whose upper half it never writes.
#[test]
fn bytes_that_an_instruction_ignores_may_be_undefined() {
    let case = "batch=1 heads=1 seq=65 head_dim=80 stages=3";
    kdsl_tests::check([&kdsl_tests::sim(100)], "attention", &[case]);
}
