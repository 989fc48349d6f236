//! Each mistake in a kernel gives its message, at the line that is marked `// here`.

use kdsl::{Arg, Error, Isa, Target, TensorSpec, prelude::*};

/// What a wrong body has to work with.
#[derive(Clone, Copy)]
struct Given {
    /// `f32[8, 64]`
    x: In<2>,
    /// `i32[64]`
    ids: In<1>,
    /// `u8[?, 7]`
    rows: In<2>,
    /// `f16[16, 16]`
    half: In<2>,
    /// `f32[8, 64]`
    y: Out<2>,
    /// `i32[8]`
    counter: Out<1>,
}

#[kernel]
fn host(x: In<2>, ids: In<1>, rows: In<2>, half: In<2>, y: Out<2>, counter: Out<1>, body: Body) {
    (body.0)(Given { x, ids, rows, half, y, counter });
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(unpredictable_function_pointer_comparisons)]
struct Body(fn(Given));

fn compile(target: Target, body: fn(Given)) -> Result<kdsl::Program, Error> {
    let (matrix, ints) =
        (TensorSpec::new(DType::F32, &[8, 64]), |n| TensorSpec::new(DType::I32, &[n]));
    let rows = TensorSpec::strided(DType::U8, &[8, 7], &[7, 1], 0, 1, 0);
    let half = TensorSpec::new(DType::F16, &[16, 16]);
    let call = Host { body: Body(body) }.bind(matrix, ints(64), rows, half, matrix, ints(8));
    kdsl::compile(&call.kernel, &call.args, target.into())
}

#[track_caller]
fn refused(target: Target, text: &str, body: fn(Given)) -> Error {
    let error = compile(target, body).expect_err("this should be refused");
    let lines = (1..).zip(include_str!("errors.rs").lines());
    let mut later = lines.skip(std::panic::Location::caller().line() as usize - 1);
    let (line, _) = later.find(|line| line.1.ends_with("// here")).unwrap();
    let message = error.to_string();
    assert!(message.contains(text), "{message}");
    assert!(message.starts_with(&format!("{}:{line}: ", file!())), "not at line {line}: {message}");
    error
}

#[track_caller]
fn wrong(text: &str, body: fn(Given)) {
    assert!(matches!(refused(Target::Cuda(90), text, body), Error::Invalid { .. }));
}

#[track_caller]
fn too_much(text: &str, body: fn(Given)) {
    assert!(matches!(refused(Target::Cuda(90), text, body), Error::Limit { .. }));
}

#[test]
#[helper]
fn threads_and_layouts() {
    wrong("can't have 4 × 0 threads", |_| _ = threads([4, 0])); // here
    too_much("64 × 32 threads is past the limit of 1024", |_| _ = threads([64, 32])); // here
    too_much("past the limit of 1024", |_| _ = threads([usize::MAX, 2])); // here
    wrong("already has 64 threads, so its sizes can't be 3 × 32", |_| {
        threads([64]);
        threads([3, 32]); // here
    });
    wrong("axis `k` is already laid over those threads", |g| {
        let [lane] = threads([32]);
        let k = g.x.axis(1).over(lane);
        k.over(lane); // here
    });
    wrong("axis `m` and axis `k` are both laid over the same threads", |g| {
        let [lane] = threads([32]);
        let (m, k) = (g.x.axis(0).over(lane), g.x.axis(1).over(lane));
        g.x.load((m, k)); // here
    });
    wrong("both laid over a vector", |_| _ = axis(8).vector(2) + axis(8).vector(2)); // here
    wrong("each `.axis()` makes a new axis", |_| _ = axis(8).index().sum(axis(8))); // here
    wrong("finish a `partial` with `.sum(k.rest())`", |_| {
        let k = axis(256).over(threads([32])[0]);
        _ = k.index() + k.index().partial(k); // here
    });
    wrong("both laid over the cluster", |_| _ = axis(8).cluster(2) + axis(8).cluster(2)); // here
    wrong("a vector has 1, 2, 4, … or 64 elements, not 3", |_| _ = axis(9).vector(3)); // here
    too_much("a thread would hold 8193 elements", |_| _ = axis(8193).index()); // here
    too_much("a cluster of 9 is past the limit of 8", |_| _ = axis(9).cluster(9)); // here
    wrong("cluster has 2 blocks", |_| _ = [2, 4].map(|n| axis(8).cluster(n))); // here
    refused(Target::Cuda(80), "need sm_90 or later, not sm_80", |_| _ = axis(8).cluster(2)); // here
    wrong("so lay out another axis", |g| {
        let k = g.x.axis(1).aligned_to(g.x.view((0, 1)));
        spread([k], 4); // here
    });
}

#[test]
#[helper]
fn cuts() {
    wrong("an axis can't have length 0", |_| _ = axis(0)); // here
    too_much("a dimension of 4294967296 is past", |_| _ = axis(1 << 32)); // here
    wrong("a piece can't have 0 elements", |_| _ = axis(8).blocks(0)); // here
    too_much("a piece of 1073741824 is past", |_| _ = axis(8).steps(1 << 30)); // here
    wrong("`blocks` takes a whole dimension", |_| _ = axis(8).blocks(4).blocks(2)); // here
    wrong("`padded` needs the length of", |g| _ = g.rows.axis(0).padded(4)); // here
    wrong("has 8 elements, which 3 doesn't divide", |_| _ = axis(8).split(3)); // here
    wrong("bounded by single i32 values", |_| _ = axis(8).range(0, axis(2))); // here
    wrong("known only at run time; cut it", |g| _ = g.rows.axis(0).index()); // here
    wrong("dimension 0 of `rows` is dynamic", |g| _ = g.rows.dim(0)); // here
    too_much("8 axes cut into blocks", |_| _ = [(); 9].map(|()| axis(2).blocks(1))); // here
    too_much("1 to 8 stages, not 9", |_| _ = axis(8).steps(2).stages(9)); // here
    wrong("call `blocks` outside", |_| {
        for _ in axis(8).steps(2) {
            axis(8).blocks(1); // here
        }
    });
}

#[test]
fn types() {
    wrong("one side is f32 and the other i32", |_| _ = full(1.0) + axis(2)); // here
    wrong("-1 doesn't fit in u32", |_| _ = full(1).u32() + -1); // here
    wrong("32 bits at most, so not on f64", |_| _ = full(1).cast(DType::F64)); // here
    wrong("the bits of f32 aren't those of f16", |_| _ = full(1.0).bitcast(DType::F16)); // here
    wrong("`exp` isn't defined on i32", |_| _ = full(1).exp()); // here
    wrong("`ln_1p` isn't defined on i32", |_| _ = full(1).ln_1p()); // here
    wrong("`!` isn't defined on f32", |_| _ = !full(1.0)); // here
    wrong("`%` isn't defined on f32", |_| _ = full(1.0) % 2.0); // here
    wrong("sure to be positive", |g| _ = 8 / g.ids.load(0)); // here
    wrong("chooses by a comparison", |_| _ = select(1, 2, 3)); // here
    wrong("`dot4` takes words", |_| _ = dot4(full(1.0), full(1))); // here
    wrong("a comparison can't be reduced", |_| _ = full(1).lt(2).sum(())); // here
    wrong("memory can't hold a comparison", |_| _ = full(1).lt(2).shared()); // here
    wrong("a variable of f32 can't take this tile of i32", |_| Var::zeros(()).set(full(1))); // here
    wrong("the tile is f32 and `counter` is i32", |g| g.counter.store(0, 1.5)); // here
    wrong("`rows` can't be read as u32", |g| _ = g.rows.bitcast(DType::U32)); // here
}

#[test]
#[helper]
fn indices_and_views() {
    wrong("`x` has 2 dimensions, so it has no axis 2", |g| _ = g.x.axis(2)); // here
    wrong("an index is an integer, not f32", |g| _ = g.ids.load(0.5)); // here
    wrong("index 64 is outside dimension 0 of `ids`", |g| _ = g.ids.load(64)); // here
    wrong("dimension 0 of `x` is 8, but axis `k` has length 64", |g| {
        let (m, k) = (g.x.axis(0), g.x.axis(1));
        g.x.load((k, m)); // here
    });
    wrong("the tile has axis `k`, which the store's index lacks", |g| {
        let k = g.x.axis(1);
        g.y.store((0, 0), g.x.load((0, k))); // here
    });
    wrong("which the variable lacks", |_| Var::zeros(()).set(axis(2).index().f32())); // here
    wrong("any axis of this view", |g| _ = g.ids.view(axis(64)).with(axis(64))); // here
    wrong("not from a `Var` or a reduction within it", |g| {
        let mut row = Var::full((), 0);
        for k in g.x.axis(1).steps(8).stages(2) {
            let staged = g.x.view((row.get(), k)).stage(); // here
            row += staged.load().sum(k).i32();
        }
        g.counter.store(0, row.get());
    });
    wrong("of shared memory already", |g| _ = g.ids.view(axis(64)).stage().stage()); // here
    wrong("can be stored to", |g| g.ids.view(0).store(1)); // here
    wrong("its tensor must be read-only", |g| {
        for k in g.x.axis(1).steps(8).stages(2) {
            let staged = g.y.view((0, k)).stage(); // here
            g.y.store((1, k), staged.load());
        }
    });
}

#[test]
#[helper]
fn reductions_and_products() {
    wrong("axis `k` is cut into blocks", |g| {
        let k = g.x.axis(1).blocks(8);
        g.x.load((0, k)).sum(k); // here
    });
    wrong("doesn't vary along axis `m`; it has axis `k`", |g| {
        let (m, k) = (g.x.axis(0), g.x.axis(1));
        g.x.load((0, k)).max(m); // here
    });
    wrong("axis `k` is aligned anew for each element of axis `m`", |g| {
        let m = axis(4);
        let k = g.x.axis(1).aligned_to(g.x.view((0, m.index())));
        g.x.load((0, k)).sum(m); // here
    });
    wrong("any axis that the result has", |_| _ = full(1).sum_to((), axis(2))); // here
    wrong("must have the `cluster` too", |_| {
        let whole = axis(8);
        whole.cluster(2).index().sum_to((), whole); // here
    });
    wrong("`dot` stays within a block", |g| {
        let k = g.x.axis(1).cluster(2);
        dot(g.x.load((0, k)), g.x.view((1, k)), k); // here
    });
    wrong("two floats or two 8-bit integers, not f32 and i32", |g| {
        let k = g.x.axis(1);
        dot(g.x.load((0, k)), g.ids.view(k), k); // here
    });
    too_much("the piece of axis `k` to be a multiple of 16", |g| {
        let [row, col] = threads([8, 4]);
        let (m, k) = (axis(8).over(row), axis(8).over(col).vector(2));
        let (n, at) = (axis(16).over(col).vector(2), k.index());
        let product = dot(g.half.load((m.index(), at)), g.half.view((n, at)), k); // here
        g.y.store((m, n.index()), product);
    });
}

#[test]
#[helper]
fn loops() {
    wrong("carry a tile out of a loop, or from trip to trip, in a `Var`", |g| {
        let mut total = full(0.0);
        for k in g.x.axis(1).steps(8) {
            total = total + g.x.load((0, k)).sum(k); // here
        }
    });
    wrong("in a body that has ended", |g| {
        let mut last = full(0.0);
        for k in g.x.axis(1).steps(8) {
            last = g.x.load((0, k)).sum(k);
        }
        g.y.store((0, 0), last); // here
    });
    wrong("records something else on its second trip", |g| {
        let steps = g.x.axis(1).steps(8); // here
        steps.enumerate().for_each(|(trip, k)| g.y.store((0, k), trip));
    });
    wrong("left by `break` or `return`", |_| _ = axis(8).steps(2).next()); // here
    wrong("two `steps` loops advance together", |_| {
        let first = axis(8).steps(2); // here
        first.zip(axis(8).steps(2)).for_each(drop);
    });
    let unfinished = compile(Target::Cuda(90), |_| {
        _ = std::mem::ManuallyDrop::new(axis(8).steps(2)).next();
    });
    assert!(unfinished.unwrap_err().to_string().contains("was never finished"));
}

#[test]
#[helper]
fn blocks_that_disagree() {
    wrong("every block along axis `m` would make this same store", |g| {
        let m = g.x.axis(0).blocks(1);
        g.y.store((0, 0), g.x.load((m, 0))); // here
    });
    wrong("any block along it may be the last", |g| {
        let m = g.x.axis(0).blocks(1);
        last_block(m, g.counter, 0, || {
            g.y.store((m, 0), 1.0); // here
        });
    });
    wrong("the counter's index must vary", |g| {
        let (m, _) = (g.x.axis(0).blocks(1), g.x.axis(1).blocks(1));
        last_block(m, g.counter, 0, || {}); // here
    });
    wrong("a single element of an i32 tensor", |g| last_block((), g.y, (0, 0), || {})); // here
    wrong("`when` takes a single comparison", |_| when(axis(2).index().lt(1), || {})); // here
    wrong("so use `select`, not `when`", |_| {
        when(full(true), || {}); // here
        axis(8).cluster(2);
    });
    wrong("a block finishes once", |g| {
        axis(8).steps(2).for_each(|_| last_block((), g.counter, 0, || {})); // here
    });
    wrong("a cluster shares axis `k`, but only one of its blocks", |g| {
        let (m, k) = (g.x.axis(0).blocks(1), g.x.axis(1).cluster(2));
        last_block(m, g.counter, 0, || {
            g.y.store((0, k), 1.0); // here
        });
    });
    wrong("but a block runs `last_block` without its peers", |g| {
        let (m, k) = (g.x.axis(0).blocks(1), g.x.axis(1).cluster(2));
        last_block(m, g.counter, k.start() / 32, || {
            let total = g.x.load((0, k)).sum(k); // here
            g.y.store((0, k), total);
        });
    });
    wrong("every block along the axis that the cluster shares would make", |g| {
        let (m, k) = (g.x.axis(0).blocks(1), g.x.axis(1).cluster(2));
        last_block(m, g.counter, k.start() / 32, || g.y.store((0, 0), 1.0)); // here
    });
    wrong("could stand for either of two axes here", |g| {
        let first = g.x.axis(0);
        let (i, j) = (first.piece(), first.piece());
        g.x.view((i, j.index())).with(first.piece()); // here
    });
    wrong("only one axis of a kernel can have its blocks grouped", |g| {
        g.x.axis(0).blocks_grouped(1, 2);
        g.x.axis(1).blocks_grouped(1, 2); // here
    });
    wrong("so call `threads` first", |_| resident_blocks(2)); // here
}

#[test]
#[helper]
fn memory() {
    too_much("262144 bytes of shared memory is past the limit of 232448", |_| {
        let [lane] = threads([1024]);
        axis(1 << 16).over(lane).index().shared(); // here
    });
    too_much("this brings the block's shared memory to 262144 bytes", |g| {
        let [lane] = threads([1024]);
        let i = axis(1 << 15).over(lane);
        let first = i.index().shared();
        let second = (i + 1).shared(); // here
        g.counter.store(0, (first.load() * second.load()).sum(i));
    });
    let scratch = compile(Target::Cpu(Isa::Avx2), |g| {
        let i = axis(1 << 25);
        let large = i * i;
        g.counter.store(0, (large - large.max(i)).sum(i));
    });
    assert!(scratch.unwrap_err().to_string().contains("a block's tiles take"));
}

#[test]
fn absurd_sizes() {
    fn nest() {
        axis(4).steps(2).for_each(|_| nest());
    }
    too_much("more than 200000 operations", |_| {
        (0..u64::MAX).fold(full(0.0), |sum, _| sum + 1); // here
    });
    refused(Target::Cpu(Isa::Avx2), "more axes than the limit of 16", |_| {
        (0..17).fold(full(0), |sum, _| sum + axis(2)); // here
    });
    too_much("pieces of shared memory than the limit of 1024", |_| {
        (0..u64::MAX).for_each(|_| _ = full(1.0).shared()); // here
    });
    let deep = compile(Target::Cuda(90), |_| nest()).unwrap_err();
    assert!(deep.to_string().contains("nest past the limit of 12"), "{deep}");
    let unrolled = compile(Target::Cuda(90), |g| {
        let i = axis(8192);
        let squares = (0..200).fold(i.index().f32(), |x, _| x * x);
        g.y.store((0, 0), squares.sum(i));
    });
    assert!(unrolled.unwrap_err().to_string().contains("statements, and the limit is 200000"));
}

#[test]
#[should_panic(expected = "the kernel's own")]
fn a_panic_in_a_kernel_is_the_callers() {
    _ = compile(Target::Cuda(90), |g| {
        axis(4).steps(2).for_each(|_| assert!(g.x.dim(0) == 1, "the kernel's own"));
    });
}

#[test]
#[should_panic(expected = "only while a #[kernel] is traced")]
fn a_tile_outside_a_kernel_is_a_panic() {
    full(1.0);
}

#[kernel]
fn scale(x: In<1>, y: Out<1>, factor: Scalar<f32>, shift: Scalar<i32>) {
    let i = y.axis(0).blocks(1);
    y.store(i, x.load(i + shift) * factor + x.load(i));
}

#[test]
fn arguments() {
    let floats = |shape: &[usize]| Arg::Tensor(TensorSpec::new(DType::F32, shape));
    let good = [floats(&[4]), floats(&[4]), Arg::F32(1.0), Arg::I32(1)];
    let error = |args: &[_]| kdsl::compile(&Scale, args, Target::Cuda(90).into()).unwrap_err();
    assert_eq!(error(&good[..3]).to_string(), "`scale` takes 4 arguments, not 3");
    for (at, arg, text) in [
        (0, Arg::Absent, "`x` of `scale` must be a tensor"),
        (0, floats(&[2, 2]), "is f32[2, 2], but must have 1 dimensions"),
        (0, floats(&[0]), "which is empty"),
        (0, Arg::Tensor(TensorSpec::new(DType::F64, &[4])), "of up to 32 bits"),
        (1, Arg::Tensor(TensorSpec::strided(DType::F32, &[4], &[1], 2, 0, 0)), "a multiple of 4"),
        (2, Arg::I32(1), "`factor` of `scale` must be an f32"),
        (3, Arg::F32(1.0), "`shift` of `scale` must be an i32"),
    ] {
        let mut args = good;
        args[at] = arg;
        assert!(error(&args).to_string().contains(text), "{}", error(&args));
    }
}

#[test]
fn dynamic_dimensions_are_checked_at_the_launch() {
    let any = TensorSpec::strided(DType::F32, &[4], &[1], 0, 1, 0);
    let call = Scale.bind(any, any, 1.0, 1);
    let program = kdsl::compile(&call.kernel, &call.args, Target::Cuda(90).into()).unwrap();
    let blocks =
        |dims: [usize; 2]| program.blocks(|param, _| dims[param]).map_err(|e| e.to_string());
    assert_eq!(blocks([5, 5]), Ok(5));
    let differ = "dimension 0 of `x` (5) must equal dimension 0 of `y` (6)";
    let error = blocks([5, 6]).unwrap_err();
    assert!(error.starts_with(file!()) && error.ends_with(differ), "{error}");
    assert!(blocks([1 << 31; 2]).unwrap_err().contains("is past the limit"));
    let huge = compile(Target::Cuda(90), |_| _ = [(); 2].map(|()| axis(1 << 16).blocks(1)));
    let error = huge.unwrap().blocks(|_, _| 1).unwrap_err();
    assert!(error.to_string().contains("a grid of 4294967296 blocks"), "{error}");
}

#[test]
fn unknown_names_list_the_known_ones() {
    assert!("sm_75".parse::<Target>().unwrap_err().to_string().contains("sm_80, sm_86"));
    assert!("half".parse::<DType>().unwrap_err().to_string().contains("f16, bf16"));
}

/// Demands tensor cores for a product whose axes `lay` lays over `[row, col]`.
#[track_caller]
fn demand(g: Given, dtype: DType, lay: fn([Axis; 3], [Digit; 2]) -> [Axis; 3]) {
    require_tensor_cores();
    let [m, n, k] = lay([g.half.axis(0), g.half.axis(0), g.half.axis(1)], threads([8, 4]));
    let product = dot(g.half.load((m, k)).cast(dtype), g.half.view((n, k)), k);
    g.y.store((m.index(), n.index()), product);
}

#[test]
#[helper]
fn tensor_cores_on_demand() {
    #[helper]
    fn right([m, n, k]: [Axis; 3], [row, col]: [Digit; 2]) -> [Axis; 3] {
        let (m, n, k) = (m.over(row), n.over(col).vector(2), k.over(col).vector(2));
        [m, n, k]
    }
    fn changed<const AT: usize>(axes: [Axis; 3], digits: [Digit; 2]) -> [Axis; 3] {
        let mut axes = right(axes, digits);
        axes[AT] = axes[AT].piece();
        axes
    }
    compile(Target::Cuda(90), |g| demand(g, DType::F16, right)).unwrap();
    compile(Target::Cpu(Isa::Avx2), |g| demand(g, DType::F32, |axes, _| axes)).unwrap();
    wrong("and not f32 by f16", |g| demand(g, DType::F32, right)); // here
    wrong("axis `m` must end in `.over(row)`", |g| demand(g, DType::F16, changed::<0>)); // here
    wrong("`n` must end in `.over(col).vector(2)`", |g| demand(g, DType::F16, changed::<1>)); // here
    wrong("axis `k` must be `.over(col)` alone", |g| demand(g, DType::F16, changed::<2>)); // here
}

#[test]
#[helper]
fn atomics_and_computed_indices() {
    wrong("an atomic changes an `Out`", |g| _ = g.ids.view(0).atomic_add(1)); // here
    wrong("not an input", |g| _ = g.counter.view(axis(8)).stage().atomic_add(1)); // here
    wrong("call `atomic_add_unordered`", |g| _ = g.y.view((0, 0)).atomic_add(1.0)); // here
    wrong("takes i32 or u32 memory, not f32", |g| _ = g.y.view((0, 0)).atomic_max(1.0)); // here
    wrong("takes f32 memory, not i32", |g| _ = g.counter.view(0).atomic_add_unordered(1)); // here
    wrong("the tile is f32 and `counter` is i32", |g| _ = g.counter.view(0).atomic_add(0.5)); // here
    wrong("every block of the cluster would make this same atomic", |g| {
        axis(2).cluster(2);
        g.counter.view(0).atomic_add(1); // here
    });
    wrong("this view doesn't have", |_| _ = View::zeros(axis(4)).at(axis(4), 0)); // here
    wrong("an index is an integer, not f32", |_| _ = full(1).at(axis(4), 0.5)); // here
    wrong("gathers along axis `k` already", |g| {
        let k = axis(8);
        g.ids.view(k / 2).at(k, 1); // here
    });
}

#[test]
#[helper]
fn scans_sorts_pairs_and_random_numbers() {
    wrong("`scan` stays within a block", |_| _ = full(1).cumsum(axis(8).blocks(4))); // here
    wrong("`sort` stays within a block", |_| _ = full(1).sort(axis(8).cluster(2))); // here
    wrong("`sort` needs the length of", |g| _ = full(1).sort(g.rows.axis(0))); // here
    wrong("known only at run time", |g| _ = full(1).top_k(axis(4), g.rows.axis(0))); // here
    wrong("a static, even length", |_| _ = axis(7).pairs()); // here
    wrong("begin and end at even indices", |_| _ = axis(8).range(1, 5).pairs()); // here
    wrong("just what `pairs()` gave", |_| _ = full(1).split_pairs(axis(8).pairs().vector(2))); // here
    wrong("keys and counters are integers", |_| _ = random_uniform((0.5, 0), (0, 0))); // here
}

#[test]
#[helper]
fn early_exits_and_grid_strides() {
    wrong("in the body of a loop", |_| last_trip_if(full(true))); // here
    wrong("`last_trip_if` takes a single comparison", |_| {
        for k in axis(8).steps(2) {
            last_trip_if(k.index().lt(3)); // here
        }
    });
    wrong("none can leave a loop early", |_| {
        for k in axis(8).cluster(2).steps(2) {
            last_trip_if(k.start().lt(3)); // here
        }
    });
    wrong("`grid_steps` has no `stages`", |_| _ = axis(8).grid_steps(2).stages(2)); // here
    wrong("a kernel has one `grid_steps`", |_| {
        axis(8).grid_steps(2).for_each(drop);
        axis(8).grid_steps(2).for_each(drop); // here
    });
    wrong("would make this same store", |g| {
        axis(8).grid_steps(2).for_each(drop);
        g.counter.store(0, 1); // here
    });
}
