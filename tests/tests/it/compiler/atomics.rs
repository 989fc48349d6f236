//! Atomics, and computed indices into shared memory.

use itertools::{Itertools, iproduct};
use kdsl::{Target, TensorSpec, prelude::*};

use super::{devices, on_sim_and_another};

/// Gives each token a slot of its expert, and notes each expert's first and last token.
#[kernel]
fn dispatch(experts: In<1>, counts: Out<1>, ends: Out<2>, slots: Out<1>, copies: usize) {
    let [_, lane] = threads([copies, 32]);
    let token = experts.axis(0).blocks(64).over(lane).vector(2);
    let expert = experts.load(token);
    let slot = counts.view(expert).atomic_add(1);
    ends.view((0, expert)).atomic_min(token);
    ends.view((1, expert)).atomic_max(token);
    // Another thread stores it than the one that made the atomic.
    let [others] = spread([token], 1);
    slots.store(others, slot.to(others));
}

#[test]
fn each_token_gets_a_slot_of_its_own() {
    // Expert 5 doesn't exist.
    let experts: Vec<i64> = (0..150).map(|token| token * token % 7 + token % 2).collect();
    for (device, copies) in on_sim_and_another(devices(), [1, 3]) {
        let (given, counts) = (device.upload(&[150], &experts), device.zeros(DType::I32, &[5]));
        let (given, counts) = (given.unwrap(), counts.unwrap());
        let ends = device.upload(&[2, 5], &[[u32::MAX; 5], [0; 5]].concat()).unwrap();
        let slots = device.poisoned(DType::I32, &[150]).unwrap();
        device.queue().launch(Dispatch { copies }.bind(&given, &counts, &ends, &slots)).unwrap();
        let [counts, ends, slots] = [counts, ends, slots].map(|all| all.to_f64().unwrap());
        for expert in 0..5 {
            let tokens = experts.iter().positions(|&e| e == expert as i64).collect_vec();
            let taken = tokens.iter().map(|&token| slots[token] as usize).sorted();
            assert_eq!(taken.collect_vec(), (0..tokens.len()).collect_vec(), "{device}");
            let wanted = [tokens.len(), tokens[0], tokens[tokens.len() - 1]].map(|n| n as f64);
            assert_eq!([counts[expert], ends[expert], ends[5 + expert]], wanted, "{device}");
        }
        assert!(experts.iter().zip(slots).all(|(&expert, slot)| expert < 5 || slot == 0.0));
    }
}

#[kernel]
fn embedding_gradient(ids: In<1>, dy: In<2>, table: Out<2>) {
    let [group, lane] = threads([4, 8]);
    let (token, d) = (ids.axis(0).blocks(8).over(group), dy.axis(1).over(lane).vector(4));
    table.view((ids.load(token), d)).atomic_add_unordered(dy.load((token, d)));
}

#[test]
fn rows_that_repeat_all_reach_their_gradient() {
    let ids: Vec<i32> = (0..21).map(|token| token % 3).collect();
    let dy: Vec<f32> = (0..21 * 37).map(|at| (at % 37 + at / 37) as f32).collect();
    for device in devices() {
        let (ids, dy) = (device.upload(&[21], &ids), device.upload_as(DType::BF16, &[21, 37], &dy));
        let table = device.upload(&[3, 37], &[0.5f32; 111]).unwrap();
        device.queue().launch(EmbeddingGradient.bind(&ids.unwrap(), &dy.unwrap(), &table)).unwrap();
        let wanted = iproduct!(0..3, 0..37).map(|(row, d)| f64::from(7 * (d + row) + 63) + 0.5);
        assert_eq!(table.to_f64().unwrap(), wanted.collect_vec(), "{device}");
    }
}

#[test]
fn the_target_of_an_atomic_counts_as_read_first() {
    let (ids, rows) = (TensorSpec::new(DType::I32, &[8]), TensorSpec::new(DType::F32, &[8, 8]));
    let call = EmbeddingGradient.bind(ids, rows, rows);
    let program = kdsl::compile(&call.kernel, &call.args, Target::Cuda(90).into()).unwrap();
    assert!(program.effects[2].is_read_first);
}

/// Undoes a permutation, and then looks `x` up by it.
#[kernel]
fn permute(x: In<1>, order: In<1>, inverse: Out<1>, y: Out<1>) {
    let [lane] = threads([8]);
    let i = x.axis(0).padded(16).over(lane).vector(2);
    let places = View::full(i, -1);
    places.at(i, order.load(i)).store(i);
    inverse.store(i, places.load());
    y.store(i, x.load(i).at(i, order.load(i)));
}

#[test]
fn a_scatter_leaves_out_invalid_elements_and_a_gather_gives_0_outside() {
    for device in devices() {
        let x = device.upload(&[5], &[10f32, 11.0, 12.0, 13.0, 14.0]).unwrap();
        let order = device.upload(&[5], &[3, i32::MIN, 4, 16, 1]).unwrap();
        let [inverse, y] =
            [DType::I32, DType::F32].map(|dtype| device.poisoned(dtype, &[5]).unwrap());
        device.queue().launch(Permute.bind(&x, &order, &inverse, &y)).unwrap();
        assert_eq!(inverse.to_vec::<i32>().unwrap(), [-1, 4, -1, 0, 2]);
        assert_eq!(y.to_f64().unwrap(), [13.0, 0.0, 14.0, 0.0, 11.0]);
    }
}
