//! Explanations of kernels with one planted flaw each, and of the least traffic.

use kdsl::{Axes, prelude::*};
use kdsl_runtime::{
    Cache, Card, Device, Explanation, Grid, Handwritten, Language, Queue, RawArg, Recording,
    Result, Tensor, explain,
};

use super::{message, nvrtc};

fn explained(plan: impl FnOnce(&Queue) -> Result<()>) -> Explanation {
    nvrtc();
    let card: Card = "H100".parse().unwrap();
    explain(&Recording::of(card.target, plan).unwrap(), &Cache::from_env(), &card, None).unwrap()
}

/// Explains `y[i] = value`, with a thread for each of `blocks` × 256 elements.
fn explain_copy(value: &str, blocks: u32) -> Explanation {
    let source = format!(
        "extern \"C\" __global__ void copy(const float *x, float *y, int n) {{
            int i = blockIdx.x * 256 + threadIdx.x;
            y[i] = {value};
        }}"
    );
    let (kernel, count) = (Handwritten::new(Language::Cuda, source, "copy"), 256 * blocks);
    let [x, y] = [(); 2].map(|()| Tensor::phantom(DType::F32, &[count as usize]).unwrap());
    let args = [RawArg::In("x", &x), RawArg::Out("y", &y), RawArg::U32(count)];
    // SAFETY: it is only recorded.
    explained(|queue| unsafe { queue.launch_raw(&kernel, Grid::new(blocks, 256), &args) })
}

#[test]
fn a_plain_copy_moves_the_least_possible() {
    let copy = explain_copy("x[i]", 2048);
    assert_eq!((copy.least_load_bytes, copy.least_store_bytes), (2 << 20, 2 << 20));
    assert_eq!(
        (copy.counters.global_load_bytes, copy.counters.global_load_sectors),
        (2 << 20, 1 << 16)
    );
    assert_eq!(copy.launches[0].occupancy.unwrap().warps, 64);
    assert_eq!(copy.launches[0].waves, Some(2048.0 / (8.0 * 132.0)));
    assert!((copy.roofline.memory_us - 1.252).abs() < 1e-3);
    let text = copy.to_string();
    assert!(
        text.contains("1.00 times the least possible") && text.contains("a calculation"),
        "{text}"
    );
    assert!(text.ends_with(&copy.limit) && copy.limit.contains("memory bandwidth"), "{text}");
}

#[test]
fn the_likeliest_limit_is_the_planted_flaw() {
    assert!(explain_copy("x[i]", 4).limit.contains("launch latency"));
    assert!(explain_copy("x[i]", 1100).limit.contains("makes 1.04 waves"));
    let strided = explain_copy("x[i % 2048 * 256 + i / 2048]", 2048);
    assert!(strided.limit.contains("uncoalesced"), "{strided}");
    let chain = "[&] { float v = x[i]; for (int j = 0; j < n; j++) v = v * v + 1; return v; }()";
    let narrow = explain_copy(chain, 8);
    assert!(narrow.limit.contains("8 blocks for 132"), "{narrow}");
}

#[test]
fn a_long_launch_is_sampled_and_says_so() {
    let chain =
        "[&] { float v = x[i]; for (int j = 0; j < n / 256; j++) v = v * v + 1; return v; }()";
    let long = explain_copy(chain, 2048);
    assert!(long.is_sampled() && long.to_string().contains("from a sample of"), "{long}");
    assert_eq!(long.counters.global_store_bytes, 2 << 20);
    assert!(message("h1000".parse::<Card>()).contains("h100, h200"));
}

fn phantom(shape: &[usize]) -> Tensor {
    Tensor::phantom(DType::F32, shape).unwrap()
}

fn indices(shape: &[usize], value: impl Fn(usize) -> usize) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(|i| value(i) as i32).collect();
    Device::cpu().unwrap().upload(shape, &values).unwrap()
}

/// The least loads and stores, in elements of four bytes.
fn least(plan: &Explanation) -> (usize, usize) {
    (plan.least_load_bytes as usize / 4, plan.least_store_bytes as usize / 4)
}

#[track_caller]
fn assert_moves_the_least(plan: &Explanation) {
    assert_eq!(plan.to_string().matches(" 1.00 times the least possible").count(), 2, "{plan}");
}

#[kernel]
fn adam_w(gradient: In<1>, weight: Out<1>, mean: Out<1>, variance: Out<1>) {
    let [lane] = threads([128]);
    let i = gradient.axis(0).blocks(512).over(lane).vector(4);
    let g = gradient.load(i);
    let (m, v) = (mean.load(i) * 0.9 + g * 0.1, variance.load(i) * 0.99 + g * g * 0.01);
    weight.store(i, weight.load(i) * 0.999 - m * (v + 1e-8).rsqrt() * 1e-3);
    mean.store(i, m);
    variance.store(i, v);
}

#[test]
fn state_is_both_loaded_and_stored() {
    let n = 10_000;
    let [g, w, m, v] = [(); 4].map(|()| phantom(&[n]));
    let step = |queue: &Queue| queue.launch(AdamW {}.bind(&g, &w, &m, &v));
    let once = explained(step);
    assert_eq!(least(&once), (4 * n, 3 * n));
    assert_moves_the_least(&once);
    assert!(!once.to_string().contains("estimate"), "{once}");
    // Two steps could be fused into one pass.
    assert_eq!(least(&explained(|queue| step(queue).and(step(queue)))), (4 * n, 3 * n));
}

#[kernel]
fn append(keys: In<2>, slots: In<1>, cache: Out<2>) {
    let [lane] = threads([32]);
    let (token, column) = (keys.axis(0).blocks(1), keys.axis(1).over(lane).vector(4));
    cache.store((slots.load(token), column), keys.load((token, column)));
}

#[test]
fn a_write_into_a_cache_counts_the_rows_written() {
    let (keys, cache) = (phantom(&[8, 1024]), phantom(&[1 << 18, 1024]));
    let slots = indices(&[8], |token| token * 30_011);
    let plan = explained(|queue| queue.launch(Append {}.bind(&keys, &slots, &cache)));
    assert_eq!(least(&plan), (8 * 1024 + 8, 8 * 1024));
    assert!(
        plan.to_string().contains("stores          32.0 KiB in 1024 sectors: 1.00 times"),
        "{plan}"
    );
}

/// Scores the keys on a sequence's pages against each head's query. `rounds` of arithmetic make
/// a block slow to simulate, so that a small launch is sampled.
#[kernel]
fn paged_scores(queries: In<3>, table: In<2>, pool: In<2>, scores: Out<2>, rounds: usize) {
    let [lane] = threads([32]);
    let (sequence, head) = (queries.axis(0).blocks(1), queries.axis(1).blocks(1));
    let (page, column) = (table.axis(1), queries.axis(2).over(lane).vector(4));
    let keys = pool.load((table.load((sequence, page)), column));
    let score = (keys * queries.load((sequence, head, column))).sum(column).sum(page);
    scores.store((sequence, head), slowly((sequence, head), score, rounds));
}

/// A loop of 50 rounds an iteration, which compiles far faster than all of them written out.
fn slowly(axes: impl Axes, value: Tile, rounds: usize) -> Tile {
    if rounds == 0 {
        return value;
    }
    let mut value = Var::full(axes, value);
    for _ in axis(rounds).steps(50) {
        value.set((0..50).fold(value.get(), |value, _| value * value + 1.0));
    }
    value.get()
}

/// Four heads share each sequence's four pages, of 1 KiB, in a pool of 1 GiB.
fn explain_pages(sequences: usize, rounds: usize) -> (Explanation, usize) {
    let (queries, pool) = (phantom(&[sequences, 4, 256]), phantom(&[1 << 20, 256]));
    let table = indices(&[sequences, 4], |page| page * 7919 % (1 << 20));
    let scores = phantom(&[sequences, 4]);
    let call = PagedScores { rounds }.bind(&queries, &table, &pool, &scores);
    (explained(|queue| queue.launch(call)), queries.len() + table.len() * (1 + 256))
}

#[test]
fn a_gather_has_the_roofline_of_the_pages_touched() {
    let (plan, touched) = explain_pages(16, 0);
    assert_eq!(least(&plan), (touched, 16 * 4));
    let wanted_us = (touched + 16 * 4) as f64 * 4.0 / plan.card.memory_gbps / 1e3;
    assert_eq!(plan.roofline.memory_us, wanted_us);
}

#[test]
fn a_sampled_gather_counts_shared_pages_once() {
    let (plan, touched) = explain_pages(16_384, 1000);
    assert!(plan.launches[0].blocks_run < 16_384, "{plan}");
    assert!(plan.to_string().contains("are estimates from the sample"), "{plan}");
    assert!(least(&plan).0.abs_diff(touched) < touched / 50, "{touched} elements: {plan}");
}

/// Each block reads a row of `x` and one of `weight`, as a tile of a product does.
#[kernel]
fn products(x: In<2>, weight: In<2>, gains: In<1>, y: Out<2>, rounds: usize) {
    let [lane] = threads([32]);
    let (m, n, k) = (x.axis(0).blocks(1), weight.axis(0).blocks(1), x.axis(1).over(lane));
    let sum = (x.load((m, k)) * weight.load((n, k)) * gains.load(k + 5)).sum(k);
    y.store((m, n), slowly((m, n), sum, rounds));
}

#[test]
fn a_sample_scales_what_is_streamed_and_not_what_is_shared() {
    let (x, weight) = (phantom(&[16_384, 32]), phantom(&[64, 32]));
    let (gains, y) = (phantom(&[1 << 20]), phantom(&[16_384, 64]));
    let call = Products { rounds: 1000 }.bind(&x, &weight, &gains, &y);
    let plan = explained(|queue| queue.launch(call));
    assert!(plan.launches[0].blocks_run < 16_384, "{plan}");
    assert_eq!(least(&plan), (x.len() + weight.len() + 32, y.len()));
}

#[kernel]
fn total(x: In<2>, parts: Out<1>, counter: Out<1>, y: Out<1>, rounds: usize) {
    let [lane] = threads([32]);
    let (part, i) = (x.axis(0).blocks(1), x.axis(1).over(lane));
    parts.store(part, slowly(part, x.load((part, i)).sum(i), rounds));
    last_block(part, counter, 0, || {
        let mut sum = Var::zeros(());
        for some in parts.axis(0).steps(32).over(lane) {
            sum += parts.load(some).sum(some);
        }
        y.store(0, sum.get());
    });
}

#[kernel]
fn double(x: In<2>, y: Out<2>, rounds: usize) {
    let [lane] = threads([32]);
    let (row, i) = (x.axis(0).blocks(1), x.axis(1).over(lane));
    y.store((row, i), slowly((row, i), x.load((row, i)) * 2.0, rounds));
}

#[test]
fn what_a_later_launch_or_a_last_block_consumes_need_not_be_stored() {
    for (rows, rounds) in [(64, 0), (65_536, 1000)] {
        let [x, doubled] = [(); 2].map(|()| phantom(&[rows, 32]));
        let (parts, y) = (phantom(&[rows]), phantom(&[1]));
        let counter = Tensor::phantom(DType::I32, &[1]).unwrap();
        let plan = explained(|queue| {
            queue.launch(Double { rounds }.bind(&x, &doubled))?;
            queue.launch(Total { rounds }.bind(&doubled, &parts, &counter, &y))
        });
        assert_eq!(plan.is_sampled(), rounds > 0);
        // The counter is state.
        assert_eq!(least(&plan), (x.len() + 1, 2), "{plan}");
    }
}
