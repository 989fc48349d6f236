//! Loops that end early, and grid-stride loops.

use itertools::{Itertools, iproduct};
use kdsl::prelude::*;

use super::{devices, on_sim_and_another};

/// Inverse-transform sampling: the first index at which the running sum passes `limit`.
#[kernel]
fn sample(x: In<2>, y: Out<2>, limit: Scalar<f32>, stages: usize) {
    let [lane] = threads([64]);
    let row = x.axis(0).blocks(1);
    let (mut before, mut found, mut trips) =
        (Var::zeros(()), Var::full((), i32::MAX), Var::full((), 0));
    for k in x.axis(1).steps(256).stages(stages).over(lane).vector(4) {
        let sums = before.get() + x.view((row, k)).stage().load().cumsum(k);
        found.set(select(sums.gt(limit), k, i32::MAX).min(k));
        last_trip_if(found.get().lt(i32::MAX));
        before.set(sums.max(k));
        trips += 1;
    }
    y.store((row, 0), found.get());
    y.store((row, 1), trips.get());
}

#[test]
fn a_loop_ends_with_the_trip_in_which_its_condition_holds() {
    let rows = [4f32, 1.0, 0.6, 0.25].map(|value| [value; 1100]).concat();
    for (device, stages) in on_sim_and_another(devices(), [1, 3]) {
        let x = device.upload(&[4, 1100], &rows).unwrap();
        let y = device.poisoned(DType::I32, &[4, 2]).unwrap();
        device.queue().launch(Sample { stages }.bind(&x, &y, 630.3)).unwrap();
        assert_eq!(y.to_vec::<i32>().unwrap(), [157, 1, 630, 3, 1050, 5, i32::MAX, 5], "{device}");
    }
}

/// Doubles `x`, counts the blocks, and has the last of them report the total of each row.
#[kernel]
fn sweep(x: In<2>, y: Out<2>, totals: Out<1>, blocks: Out<1>, counter: Out<1>, report: Out<1>) {
    let [lane] = threads([4]);
    resident_blocks(1);
    let (row, mut total) = (x.axis(0).blocks(1), Var::full((), 0));
    for i in x.axis(1).grid_steps(8).over(lane).vector(2) {
        let x = x.load((row, i));
        y.store((row, i), 2 * x);
        total += x.sum(i);
    }
    totals.view(row).atomic_add(total.get());
    blocks.view(0).atomic_add(1);
    last_block((), counter, row, || report.store(row, totals.load(row)));
}

#[test]
fn persistent_blocks_take_every_piece_once() {
    for (device, len, dynamic) in iproduct!(devices(), [5, 21, 4099], [false, true]) {
        let values = (0..2 * len as i32).collect_vec();
        let x = device.upload(&[2, len], &values).unwrap();
        let x = if dynamic { x.dynamic(1).unwrap() } else { x };
        let y = device.poisoned(DType::I32, &[2, len]).unwrap();
        let [totals, blocks, counter, report] =
            [(); 4].map(|()| device.zeros(DType::I32, &[2]).unwrap());
        device.queue().launch(Sweep.bind(&x, &y, &totals, &blocks, &counter, &report)).unwrap();
        assert_eq!(y.to_vec::<i32>().unwrap(), values.iter().map(|x| 2 * x).collect_vec());
        let wanted = values.chunks(len).map(|row| row.iter().sum::<i32>()).collect_vec();
        assert_eq!(report.to_vec::<i32>().unwrap(), wanted, "{device}");
        if device.is_sim() {
            let most = device.info().processors.min(2 * len.div_ceil(8));
            assert_eq!(blocks.to_vec::<i32>().unwrap()[0], most as i32);
        }
    }
}
