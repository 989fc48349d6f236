//! The parsers of names, and the limits that depend on the target. The mistakes that a kernel can
//! make on any target are tested in the `kdsl-tests` crate.

use kdsl::{Error, Isa, MAX_DIM, Options, Program, Target, TensorSpec, prelude::*};

const SM_90: Target = Target::Cuda(90);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(unpredictable_function_pointer_comparisons)]
struct Body(fn(In<2>, Out<2>));

#[kernel]
fn host(x: In<2>, y: Out<2>, body: Body) {
    (body.0)(x, y);
}

/// Compiles `body` for two tensors of `f16[64, 64]`.
fn compile(options: impl Into<Options>, body: fn(In<2>, Out<2>)) -> Result<Program, Error> {
    let spec = TensorSpec::new(DType::F16, &[64, 64]);
    let call = Host { body: Body(body) }.bind(spec, spec);
    kdsl::compile(&call.kernel, &call.args, options.into())
}

#[track_caller]
fn refused(wanted: &str, body: fn(In<2>, Out<2>)) -> Error {
    let error = compile(SM_90, body).expect_err(wanted);
    assert!(error.to_string().contains(wanted), "{error}");
    error
}

#[track_caller]
fn wrong(wanted: &str, body: fn(In<2>, Out<2>)) {
    assert!(matches!(refused(wanted, body), Error::Invalid { .. }));
}

#[track_caller]
fn too_much(wanted: &str, body: fn(In<2>, Out<2>)) {
    assert!(matches!(refused(wanted, body), Error::Limit { .. }));
}

#[test]
fn resident_blocks_fit_on_an_sm() {
    wrong("must be at least 1", |_, _| {
        threads([32]);
        resident_blocks(0);
    });
    too_much("3 resident blocks of 1024 threads are past the limit of 2", |_, _| {
        threads([1024]);
        resident_blocks(3);
    });
    too_much("9 resident blocks of 256 threads, counting the producer's", |x, y| {
        let [warp, row, col] = warpgroups(1);
        resident_blocks(9);
        let at = (x.axis(0).over(warp).over(row), x.axis(1).over(col).vector(2));
        y.store(at, x.view(at).stage().load());
    });
}

#[test]
fn vectors_and_pipelines_have_a_largest_size() {
    compile(SM_90, |_, _| _ = axis(128).vector(64)).unwrap();
    wrong("or 64 elements, not 128", |_, _| _ = axis(128).vector(128));
    too_much("a piece of 16777216 is past", |_, _| _ = axis(1 << 30).steps(1 << 23).stages(2));
}

#[test]
fn a_persistent_grid_leaves_room_to_overshoot() {
    fn large(_: In<2>, y: Out<2>) {
        y.store((axis(MAX_DIM).blocks(1).index(), 0), 1.0);
    }
    assert_eq!(compile(SM_90, large).unwrap().blocks(|_, _| 1), Ok(MAX_DIM as u32));
    let program = compile(SM_90, |x, y| {
        persistent();
        large(x, y);
    });
    let error = program.unwrap().blocks(|_, _| 1).unwrap_err();
    assert!(error.to_string().contains("past the limit of 1073741823"), "{error}");
}

/// Stores `x·xᵀ`, and demands tensor cores for it.
fn product(x: In<2>, y: Out<2>, [m, n, k]: [Axis; 3]) {
    require_tensor_cores();
    y.store((m, n), dot(x.load((m, k)), x.view((n, k)), k));
}

#[test]
fn tensor_cores_say_what_they_need() {
    wrong("need whole warps, and a block has 16 threads", |x, y| {
        let [row, col] = threads([4, 4]);
        let [n, k] = [0, 1].map(|dim| x.axis(dim).over(col).vector(2));
        product(x, y, [x.axis(0).over(row), n, k]);
    });
    wrong("must have `.vector(2)`, not `.vector(4)`", |x, y| {
        let [row, col] = threads([8, 4]);
        let [n, k] = [0, 1].map(|dim| x.axis(dim).over(col).vector(4));
        product(x, y, [x.axis(0).over(row), n, k]);
    });
    wrong("each operand must have an axis that the other lacks", |x, y| {
        let [row, col] = threads([8, 4]);
        let m = x.axis(0).over(row);
        product(x, y, [m, m, x.axis(1).over(col).vector(2)]);
    });
}

#[test]
fn only_a_target_that_has_dependent_launch_waits() {
    for (target, waits) in
        [(SM_90, true), (Target::Cuda(80), false), (Target::Cpu(Isa::Avx2), false)]
    {
        let mut options = Options::from(target);
        options.dependent = true;
        let program = compile(options, |x, y| y.store((0, 0), x.load((0, 0)))).unwrap();
        assert_eq!(program.source.contains("await_predecessor"), waits, "{target}");
        assert_eq!(program.options.dependent, waits, "{target}");
    }
}

#[test]
fn each_architecture_is_read_as_it_is_written() {
    let gpus: Vec<_> = (0..200).filter(|sm| format!("sm_{sm}").parse::<Target>().is_ok()).collect();
    assert_eq!(gpus, [80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121]);
    let cpus = [Isa::Generic, Isa::Avx2, Isa::Avx512].map(Target::Cpu);
    for target in gpus.into_iter().map(Target::Cuda).chain(cpus) {
        assert_eq!(target.to_string().parse::<Target>(), Ok(target));
    }
    assert_eq!("sm_90a".parse::<Target>(), Ok(SM_90));
    for text in ["", "sm_", "sm_-90", "sm_4294967386", "sm_80a", "sm_９０", "90", "avx2 "] {
        assert!(text.parse::<Target>().is_err(), "{text}");
    }
}

#[test]
fn each_dtype_is_read_as_it_is_written() {
    use DType::*;
    for dtype in [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, E4M3, E5M2] {
        assert_eq!(dtype.to_string().parse::<DType>(), Ok(dtype));
        assert_eq!(DType::named(&format!("{dtype:?}")), Some(dtype));
    }
    assert_eq!(DType::named("float8_e4m3fn"), Some(E4M3));
    for text in ["", "f", "f32 ", "float", "f３２"] {
        assert_eq!(DType::named(text), None, "{text}");
    }
}

#[test]
fn tensor_cores_refuse_an_axis_that_shifts_with_the_row() {
    #[kernel]
    fn shifted(x: In<2>, y: Out<2>) {
        let [row, col] = threads([8, 4]);
        let (m, n) = (x.axis(0).over(row), x.axis(0).over(col).vector(2));
        let k = x.axis(1).aligned_to(x.view((m, 0))).over(col).vector(4);
        product(x, y, [m, n, k]);
    }
    let spec = |shape: &[usize]| TensorSpec::new(DType::F16, shape);
    let call = Shifted.bind(spec(&[16, 17]), spec(&[16, 16]));
    let error = kdsl::compile(&call.kernel, &call.args, SM_90.into()).unwrap_err();
    assert!(error.to_string().contains("is `aligned_to` a row, so tensor cores can't"), "{error}");
}

#[test]
fn a_gather_stays_within_a_block() {
    wrong("`at` stays within a block, but a cluster shares", |x, y| {
        let (m, k) = (x.axis(0).blocks(1), x.axis(1).cluster(2));
        y.store((m, k), x.load((m, k)).at(k, 63 - k.index()));
    });
}

#[test]
fn a_reduction_says_that_its_partial_results_are_too_many() {
    fn sums<const THREADS: usize>(x: In<2>, y: Out<2>) {
        let [lane] = threads([THREADS]);
        let (m, k) = (axis(128), axis(THREADS).over(lane));
        y.store((m.index(), 0), x.load((m.index(), k.index())).sum(k));
    }
    compile(SM_90, sums::<64>).unwrap();
    too_much("combine 65 partial results for each of its 128 elements", sums::<65>);
}
