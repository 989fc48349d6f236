//! Scans, sorts, pairs and random numbers, on layouts that take each route between threads.

use itertools::{Itertools, iproduct};
use kdsl::{Target, TensorSpec, prelude::*};
use kdsl_tests::{covering, sampled};

use super::{assembles, devices, on_sim_and_another, sim};

/// A row's length, its threads and their vector.
type Layout = [usize; 3];

/// Registers alone, one warp, several warps, and threads that are no power of two.
const LAYOUTS: [Layout; 6] =
    [[1, 1, 1], [6, 1, 2], [50, 8, 2], [128, 32, 4], [300, 64, 2], [22, 6, 1]];

fn axes(x: In<2>, [_, lanes, vector]: Layout) -> (Axis, Axis) {
    let [group, lane] = threads([2, lanes]);
    (x.axis(0).over(group), x.axis(1).over(lane).vector(vector))
}

fn scrambled(len: usize) -> Vec<f32> {
    (0..len).map(|at| (at * at * 7 + at) as f32 % 23.0 - 9.0).collect()
}

#[kernel]
fn recurrence(x: In<2>, y: Out<2>, layout: Layout) {
    let (row, t) = axes(x, layout);
    let b = x.load((row, t)).i32().u32();
    let [_, h] = scan([b | 1, b], t, |[a0, b0], [a1, b1]| [a0 * a1, b0 * a1 + b1]);
    y.store((row, t), h);
}

#[test]
fn a_scan_keeps_the_order_of_its_steps() {
    // A CPU has no warps, so the longer layouts show little more there.
    let on_cpus = covering(&devices()[1..], sampled(3, LAYOUTS));
    for (device, layout @ [len, ..]) in [covering([sim()], LAYOUTS), on_cpus].concat() {
        let values = scrambled(3 * len);
        let x = device.upload(&[3, len], &values).unwrap();
        let y = device.poisoned(DType::U32, x.shape()).unwrap();
        device.queue().launch(Recurrence { layout }.bind(&x, &y)).unwrap();
        let step = |h: &mut u32, &b: &f32| {
            *h = h.wrapping_mul(b as i32 as u32 | 1).wrapping_add(b as i32 as u32);
            Some(*h)
        };
        let wanted = values.chunks(len).flat_map(|row| row.iter().scan(0, step)).collect_vec();
        assert_eq!(y.to_vec::<u32>().unwrap(), wanted, "{layout:?} on {device}");
    }
}

#[kernel]
fn order(x: In<2>, values: Out<2>, indices: Out<2>, layout: Layout, how: &'static str) {
    let (row, i) = axes(x, layout);
    let (x, rank) = (x.load((row, i)), if how == "top" { values.axis(1) } else { i });
    let (value, index) = match how {
        "up" => x.sort(i),
        "down" => x.i32().sort_descending(i),
        _ => x.top_k(i, rank),
    };
    values.store((row, rank), value.f32());
    indices.store((row, rank), index);
}

#[test]
fn sorts_are_stable_and_put_nan_last() {
    let ways = ["up", "down", "top"];
    let on_cpus = covering(&devices()[1..], covering(sampled(3, LAYOUTS), ways));
    let cases = [covering([sim()], covering(LAYOUTS, ways)), on_cpus].concat();
    for (device, (layout @ [len, ..], how)) in cases {
        let mut given = scrambled(2 * len);
        if how != "down" && len > 4 {
            given[..4].copy_from_slice(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
        }
        let (x, kept) =
            (device.upload(&[2, len], &given).unwrap(), if how == "top" { 7 } else { len });
        let [values, indices] =
            [DType::F32, DType::I32].map(|to| device.poisoned(to, &[2, kept]).unwrap());
        device.queue().launch(Order { layout, how }.bind(&x, &values, &indices)).unwrap();
        let sign = if how == "up" { 1.0 } else { -1.0 };
        let wanted = given.chunks(len).flat_map(|row| {
            let key = |x: f32| if x.is_nan() { i64::MAX } else { i64::from((sign * x) as i32) };
            let sorted = row.iter().copied().zip(0..).sorted_by_key(|element| key(element.0));
            sorted.pad_using(kept, |_| (f32::NAN, i32::MAX)).take(kept)
        });
        let got = values.to_vec::<f32>().unwrap().into_iter().zip(indices.to_vec::<i32>().unwrap());
        let [got, wanted] = [got.collect_vec(), wanted.collect()].map(|all| format!("{all:?}"));
        assert_eq!(got, wanted, "{how} of {layout:?} on {device}");
    }
}

/// Turns each pair by the angle whose cosine and sine are given.
#[kernel]
fn rope(x: In<2>, turns: In<2>, y: Out<2>, layout: Layout, step: usize) {
    let (row, d) = axes(x, layout);
    for d in d.steps(step) {
        let pair = d.pairs();
        let (cos, sin) = (turns.load((0, pair)), turns.load((1, pair)));
        let (even, odd) = x.load((row, d)).split_pairs(pair);
        y.store((row, d), join_pairs(even * cos - odd * sin, even * sin + odd * cos, pair));
    }
}

#[test]
fn pairs_split_and_join() {
    let layouts = LAYOUTS[1..].iter().copied().chain([[2, 1, 2], [10, 1, 1]]);
    for (device, (layout @ [len, ..], step)) in
        on_sim_and_another(devices(), covering(layouts, [0, 24]))
    {
        let (values, angles) = (scrambled(2 * len), scrambled(len));
        let x = device.upload_as(DType::BF16, &[2, len], &values).unwrap();
        let turns = device.upload(&[2, len / 2], &angles).unwrap();
        let (y, step) =
            (device.poisoned(DType::F32, x.shape()).unwrap(), if step == 0 { len } else { step });
        device.queue().launch(Rope { layout, step }.bind(&x, &turns, &y)).unwrap();
        let wanted = values.chunks(2).zip((0..len / 2).cycle()).flat_map(|(x, pair)| {
            let (cos, sin) = (angles[pair], angles[len / 2 + pair]);
            [x[0] * cos - x[1] * sin, x[0] * sin + x[1] * cos]
        });
        assert_eq!(y.to_vec::<f32>().unwrap(), wanted.collect_vec(), "{layout:?} on {device}");
    }
}

#[test]
fn pairs_stay_in_their_thread_and_move_16_bytes_at_a_time() {
    let (x, turns) =
        (TensorSpec::new(DType::BF16, &[2, 128]), TensorSpec::new(DType::F32, &[2, 64]));
    let call = Rope { layout: [128, 16, 8], step: 128 }.bind(x, turns, x);
    let source = kdsl::compile(&call.kernel, &call.args, Target::Cuda(90).into()).unwrap().source;
    insta::assert_snapshot!(source[source.find("extern").unwrap()..]);
    assert!(!source.contains("shared") && !source.contains("shfl"));
}

#[kernel]
fn swap_neighbours(x: In<1>, y: Out<1>) {
    let [lane] = threads([8]);
    for i in x.axis(0).steps(16) {
        for i in i.steps(6).over(lane) {
            let pairs = i.pairs();
            let (even, odd) = x.load(i).split_pairs(pairs);
            y.store(i, join_pairs(odd, even, pairs));
        }
    }
}

/// Nothing but the trip through shared memory reads where the pieces of `pairs` end.
#[test]
fn pairs_across_threads_keep_the_bounds_of_their_pieces() {
    for device in devices() {
        let x = device.upload(&[44], &(0..44).collect_vec()).unwrap();
        let y = device.poisoned(DType::I32, &[44]).unwrap();
        device.queue().launch(SwapNeighbours.bind(&x, &y)).unwrap();
        assert_eq!(y.to_vec::<i32>().unwrap(), (0..44).map(|at| at ^ 1).collect_vec());
    }
}

#[test]
fn exchanges_need_no_local_memory() {
    let [x, y, half] =
        [[2, 200], [2, 200], [2, 100]].map(|shape| sim().zeros(DType::F32, &shape).unwrap());
    let (words, layout) = (sim().zeros(DType::U32, &[2, 200]).unwrap(), [200, 32, 2]);
    assembles(&Recurrence { layout }.bind(&x, &words));
    assembles(&Order { layout, how: "up" }.bind(&x, &y, &words));
    assembles(&Rope { layout, step: 200 }.bind(&x, &half, &y));
}

#[kernel]
fn draw(words: In<2>, bits: Out<2>, uniform: Out<1>, vector: usize) {
    let [lane] = threads([32]);
    let row = words.axis(0).over(lane).vector(vector);
    let [k0, k1, c0, c1] = [0, 1, 2, 3].map(|at| words.load((row, at)));
    let (low, high) = random_bits((k0, k1), (c0, c1));
    bits.store((row, 0), low);
    bits.store((row, 1), high);
    let i = uniform.axis(0).over(lane).vector(vector);
    uniform.store(i, random_uniform((7, 0), (i, 0)));
}

/// The known answers are those of the Random123 library.
#[test]
fn random_numbers_are_threefry_on_every_device_and_layout() {
    let pi = [0x1319_8a2e, 0x0370_7344, 0x243f_6a88, 0x85a3_08d3];
    let wanted = [0x6b20_0159, 0x99ba_4efe, 0x1cb9_96fc, 0xbb00_2be7, 0xc492_3a9c, 0x483d_f7a0u32];
    let draws = iproduct!(devices(), [1, 4]).map(|(device, vector)| {
        let words = device.upload(&[3, 4], &[[0; 4], [u32::MAX; 4], pi].concat()).unwrap();
        let bits = device.poisoned(DType::U32, &[3, 2]).unwrap();
        let uniform = device.poisoned(DType::F32, &[1024]).unwrap();
        device.queue().launch(Draw { vector }.bind(&words, &bits, &uniform)).unwrap();
        assert_eq!(bits.to_vec::<u32>().unwrap(), wanted);
        uniform.to_f64().unwrap()
    });
    let draws = draws.dedup().exactly_one().expect("all draw the same");
    assert!(draws.iter().all(|&x| 0.0 < x && x < 1.0));
    let quarters = draws.iter().counts_by(|x| (4.0 * x) as usize);
    assert!((0..4).all(|at| quarters[&at].abs_diff(256) < 50), "{quarters:?}");
}

/// Top-k sampling: the token at which the running sum of the best weights passes a random share.
#[kernel]
fn sample(logits: In<2>, draws: Out<1>, tokens: Out<1>, seed: Scalar<i32>, split: usize) {
    let [warp, lane] = threads([2, 32]);
    let row = logits.axis(0).blocks(1);
    let token = logits.axis(1).cluster(split).over(warp).over(lane).vector(4);
    let rank = axis(12).over(lane);
    let (best, ids) = logits.load((row, token)).top_k(token, rank);
    let sums = (best - best.max(rank)).exp().cumsum(rank);
    let draw = random_uniform((seed, 0), (row, 0));
    let chosen = select(sums.ge(draw * sums.max(rank)), rank, 11).min(rank);
    draws.store(row, draw);
    tokens.store(row, ids.at(rank, chosen));
}

#[test]
fn the_library_makes_a_sampler() {
    let (rows, len) = (6, 1001);
    for (device, split) in iproduct!(devices(), [1, 2]) {
        let logits = device.random(DType::BF16, &[rows, len], 3).unwrap();
        let [draws, tokens] =
            [DType::F32, DType::I64].map(|to| device.poisoned(to, &[rows]).unwrap());
        device.queue().launch(Sample { split }.bind(&logits, &draws, &tokens, 42)).unwrap();
        let choose = |(row, draw): (&[f64], f64)| {
            let best =
                (0..len).sorted_by(|&a, &b| row[b].total_cmp(&row[a])).take(12).collect_vec();
            let mut left = draw * best.iter().map(|&at| row[at].exp()).sum::<f64>();
            let passes = |at: &usize| {
                left -= row[*at].exp();
                left <= 0.0
            };
            best.into_iter().find(passes).unwrap() as i64
        };
        let (logits, draws) = (logits.to_f64().unwrap(), draws.to_f64().unwrap());
        let wanted = logits.chunks(len).zip(draws).map(choose).collect_vec();
        assert_eq!(tokens.to_vec::<i64>().unwrap(), wanted, "{device}");
    }
}
