//! Indirect loads, staged and pipelined.

use itertools::iproduct;
use kdsl::{Call, Kernel, Target, prelude::*};
use kdsl_runtime::{Device, Tensor};
use kdsl_tests::covering;

use super::{assembles, every_device, on_sim_and_another};

/// Launches it, and on a GPU demands that every copy be asynchronous and of 16 bytes.
fn launch<K: Kernel, const N: usize>(device: &Device, call: Call<K, &Tensor, N>) {
    let recording = device.queue().record(|queue| queue.launch(call.clone())).unwrap();
    let source = recording.launches().next().unwrap().source();
    if device.target().is_cuda() {
        let widths = [1, 2, 4, 8, 16].map(|bytes| source.contains(&format!("stage{bytes}(")));
        assert_eq!(widths, [false, false, false, false, true], "{source}");
    }
    if device.target() == Target::Cuda(90) {
        assembles(&call);
    }
    device.queue().launch(call).unwrap();
}

fn numbers(device: &Device, dtype: DType, shape: &[usize]) -> (Tensor, Vec<f64>) {
    let values =
        (0..shape.iter().product()).map(|at: usize| (at * at % 251 % 17) as f32 / 8.0 - 1.0);
    let tensor = device.upload_as(dtype, shape, &values.collect::<Vec<_>>()).unwrap();
    let values = tensor.to_f64().unwrap();
    (tensor, values)
}

#[kernel]
fn row_sums(x: In<2>, ids: In<1>, y: Out<1>, how: &'static str) {
    let [lane] = threads([32]);
    let m = ids.axis(0).over(lane);
    let from = match how {
        "loaded" => ids.load(m),
        "halved" => m / 2,
        _ => Var::full(m, ids.load(m)).get(),
    };
    let mut sum = Var::zeros(m);
    for k in x.axis(1).steps(8).stages(2) {
        sum += x.view((from, k)).stage().load().sum(k);
    }
    y.store(m, sum.get());
}

#[test]
fn gathered_rows_reach_the_threads_that_asked_for_them() {
    let ids: Vec<i32> = (0..32).map(|at| at * 7 % 36 - 2).collect();
    for (device, how) in on_sim_and_another(every_device(), ["loaded", "halved", "from a variable"])
    {
        let rows: Vec<_> = (0..32 * 32).map(|at| (at / 32 + 1) as f32).collect();
        let (x, given) = (device.upload(&[32, 32], &rows).unwrap(), device.upload(&[32], &ids));
        let y = device.poisoned(DType::F32, &[32]).unwrap();
        launch(device, RowSums { how }.bind(&x, &given.unwrap(), &y));
        let from = (0..32).map(|m| if how == "halved" { m as i32 / 2 } else { ids[m] });
        let wanted = from.map(|row| if (0..32).contains(&row) { 32 * (row + 1) } else { 0 }.into());
        assert_eq!(y.to_f64().unwrap(), wanted.collect::<Vec<f64>>(), "{how} on {device}");
    }
}

/// Reads `x[.., c]` as one row, from the element `first` on.
#[kernel]
fn flattened(x: In<3>, y: Out<1>, first: i32, step: usize, by_bits: bool) {
    let [lane] = threads([4]);
    let (rows, c) = (x.dim(1), x.dim(2));
    for k in y.axis(0).steps(step).stages(2).over(lane) {
        let at = k + first;
        let (row, column) = if by_bits { (at >> 4, at & 15) } else { (at / c, at % c) };
        y.store(k, x.view((row / rows, row % rows, column)).stage().load());
    }
}

#[test]
fn a_remainder_is_copied_whole_where_a_step_has_one_quotient() {
    // The columns, the first element, the step, whether it shifts and masks, and whether the copy can be wide.
    let cases = [
        (24, 8, 8, false, true),
        (16, 0, 16, true, true),
        (12, 0, 8, false, false),
        (16, 4, 8, false, false),
        (16, -16, 8, false, false),
        (16, -16, 8, true, false),
        (16, 0, 32, true, false),
    ];
    for (device, case) in on_sim_and_another(every_device(), cases) {
        let (c, first, step, by_bits, is_wide) = case;
        let (x, xs) = numbers(device, DType::F32, &[2, 3, c]);
        // It runs past the end of `x`, and ends within a step.
        let y = device.poisoned(DType::F32, &[7 * c + 4]).unwrap();
        let call = Flattened { first, step, by_bits }.bind(&x, &y);
        if is_wide {
            launch(device, call)
        } else {
            device.queue().launch(call).unwrap()
        }
        let element = |k| usize::try_from(k as i32 + first).ok().and_then(|at| xs.get(at).copied());
        let wanted: Vec<_> = (0..y.len()).map(|k| element(k).unwrap_or(0.0)).collect();
        assert_eq!(y.to_f64().unwrap(), wanted, "{case:?} on {device}");
    }
}

/// `row` is also the number of the loop's iteration, and `row % 3` that of its slot.
#[kernel]
fn biased(bias: In<1>, x: In<3>, y: Out<1>) {
    let [lane] = threads([4]);
    for k in y.axis(0).steps(16).stages(3).over(lane) {
        let (bias, row) = (bias.view(k).stage(), k / 16);
        y.store(k, bias.load() + x.view((row / 3, row % 3, k % 16)).stage().load());
    }
}

#[test]
fn an_index_that_equals_the_slot_is_computed_for_the_iteration_that_is_fetched() {
    let device = super::sim();
    let (x, xs) = numbers(device, DType::F32, &[2, 3, 16]);
    let [bias, y] = [(); 2].map(|()| device.zeros(DType::F32, &[96]).unwrap());
    launch(device, Biased.bind(&bias, &x, &y));
    assert_eq!(y.to_f64().unwrap(), xs);
}

#[kernel]
fn rotated(x: In<1>, y: Out<1>) {
    let k = y.axis(0);
    y.store(k, x.view((0..41).fold(k.index(), |at, _| at / 2 + at % 2 * 8)).stage().load());
}

#[test]
fn an_index_may_divide_the_same_tile_again_and_again() {
    let device = super::sim();
    let ((x, xs), y) =
        (numbers(device, DType::F32, &[16]), device.zeros(DType::F32, &[16]).unwrap());
    device.queue().launch(Rotated.bind(&x, &y)).unwrap();
    // Each step rotates four bits by one.
    let wanted: Vec<_> = (0..16).map(|at| xs[at / 2 + at % 2 * 8]).collect();
    assert_eq!(y.to_f64().unwrap(), wanted);
}

/// Expert `e` multiplies the tokens `ids[offsets[e]..offsets[e + 1]]`.
#[kernel]
fn experts(x: In<2>, ids: In<1>, offsets: In<1>, w: Weights<3>, y: Out<2>) {
    let [warp, row, col] = threads([2, 8, 4]);
    require_tensor_cores();
    let e = w.axis(0).blocks(1);
    let m = ids.axis(0).range(offsets.load(e.index()), offsets.load(e + 1)).blocks(16).over(row);
    let n = w.axis(1).blocks(16).over(warp).over(col).vector(2);
    when(m.start().lt(m.end()), || {
        let mut sums = Var::zeros((m, n));
        for k in x.axis(1).steps(32).stages(3).over(col).vector(2) {
            let (x, w) = (x.view((ids.load(m), k)).stage(), w.view((e, n, k)).stage());
            sums += dot(x.load(), w, k);
        }
        y.store((m, n), sums.get());
    });
}

#[test]
fn each_expert_multiplies_its_own_rows() {
    let (n, k, offsets) = (20, 136, [0i64, 19, 19, 40]);
    let ids: Vec<i64> = (0..40).map(|at| at * 5 % 11).collect();
    for (device, dynamic) in covering(every_device(), [false, true]) {
        let (x, xs) = numbers(device, DType::BF16, &[11, k]);
        let (w, ws) = numbers(device, DType::BF16, &[3, n, k]);
        let [given, ends] =
            [&ids[..], &offsets].map(|all| device.upload(&[all.len()], all).unwrap());
        let given = if dynamic { given.dynamic(0).unwrap() } else { given };
        let y = device.poisoned(DType::F32, &[40, n]).unwrap();
        launch(device, Experts.bind(&x, &given, &ends, &w, &y));
        let wanted = iproduct!(0..40, 0..n).map(|(m, column)| {
            let (x, w) =
                (&xs[ids[m] as usize * k..], &ws[(2 * usize::from(m >= 19) * n + column) * k..]);
            x.iter().zip(w).take(k).map(|(x, w)| x * w).sum::<f64>()
        });
        assert_eq!(y.to_f64().unwrap(), wanted.collect::<Vec<_>>(), "{device}");
    }
}

/// One query for each sequence and head, over caches of `[page, position, head, d]`.
#[kernel]
pub fn paged_decode(
    q: In<3>,
    keys: In<4>,
    values: In<4>,
    table: In<2>,
    lens: In<1>,
    y: Out<3>,
    step: usize,
) {
    let [group, lane] = threads([8, 8]);
    let (b, head, page) = (q.axis(0).blocks(1), q.axis(1).blocks(1), keys.dim(1));
    let d = q.axis(2).over(lane).vector(8);
    let (query, tokens) = (q.load((b, head, d)), axis(table.dim(1) * page).range(0, lens.load(b)));
    let (mut most, mut total, mut sums) = (Var::full((), f32::MIN), Var::zeros(()), Var::zeros(d));
    for t in tokens.steps(step).stages(3).over(group) {
        let at = table.load((b, if step > page { t / page } else { t.start() / page }));
        let [k, v] = [keys, values].map(|cache| cache.view((at, t % page, head, d)).stage());
        let scores = (query * k.load()).sum(d);
        let top = most.get().maximum(scores.max(t));
        let (weights, decay) = ((scores - top).exp(), (most.get() - top).exp());
        total.set(total.get() * decay + weights.sum(t));
        sums.set(sums.get() * decay + (weights * v.load()).sum(t));
        most.set(top);
    }
    y.store((b, head, d), sums.get() / total.get());
}

#[test]
fn decoding_follows_a_page_table_iterations_ahead() {
    let (page, heads, d, lens) = (16, 2, 64, [75, 3]);
    // No valid token is on a page of -1.
    let table = [4, 0, 6, 2, 5, -1, 3, -1, -1, -1, -1, -1];
    for (device, step) in covering(every_device(), [16, 24]) {
        let (q, qs) = numbers(device, DType::F16, &[2, heads, d]);
        let (keys, ks) = numbers(device, DType::F16, &[7, page, heads, d]);
        let (values, vs) = numbers(device, DType::BF16, &[8, page, heads, d]);
        let (pages, ends) = (device.upload(&[2, 6], &table), device.upload(&[2], &lens));
        let (pages, ends, y) = (pages.unwrap(), ends.unwrap(), device.zeros(DType::F32, q.shape()));
        let y = y.unwrap();
        launch(device, PagedDecode { step }.bind(&q, &keys, &values, &pages, &ends, &y));
        for ((b, head, i), got) in iproduct!(0..2, 0..heads, 0..d).zip(y.to_f64().unwrap()) {
            let row = |t: usize| {
                ((table[6 * b + t / page] as usize * page + t % page) * heads + head) * d
            };
            let query = &qs[(b * heads + head) * d..][..d];
            let weight = |t| query.iter().zip(&ks[row(t)..]).map(|(q, k)| q * k).sum::<f64>().exp();
            let tokens = 0..lens[b] as usize;
            let wanted = tokens.clone().map(|t| weight(t) * vs[row(t) + i]).sum::<f64>()
                / tokens.map(weight).sum::<f64>();
            assert!((got - wanted).abs() < 1e-5, "{got} is not {wanted} on {device}");
        }
    }
}

#[kernel]
fn nibble_sums(qweight: Weights<2>, y: Out<1>) {
    let [lane] = threads([32]);
    let n = qweight.axis(1).over(lane);
    let mut sums = Var::full(n, 0);
    for k in axis(8 * qweight.dim(0)).steps(32).stages(3) {
        let words = qweight.view((k / 8, n)).stage().load();
        sums += ((words >> (k % 8 * 4) & 15) * k).sum(k);
    }
    y.store(n, sums.get());
}

#[test]
fn a_word_that_eight_indices_share_is_copied_once() {
    let words: Vec<i32> = (0..14 * 32).map(|at: i32| at.wrapping_mul(0x3e37_79b1)).collect();
    for device in every_device() {
        let qweight = device.upload(&[14, 32], &words).unwrap();
        let y = device.poisoned(DType::I32, &[32]).unwrap();
        let call = NibbleSums.bind(qweight.spec(), y.spec());
        let source =
            kdsl::compile(&call.kernel, &call.args, device.target().into()).unwrap().source;
        assert_eq!(source.contains("shared[1536]"), device.target().is_cuda(), "{source}");
        launch(device, NibbleSums.bind(&qweight, &y));
        let sum = |n| {
            (0..112).map(|k: usize| (words[k / 8 * 32 + n] >> (k % 8 * 4) & 15) * k as i32).sum()
        };
        assert_eq!(y.to_vec::<i32>().unwrap(), (0..32).map(sum).collect::<Vec<i32>>());
    }
}
