//! `scaled-linear`.

use itertools::{Itertools, iproduct};
use kdsl::{DType, Target};
use kdsl_ops::harness::{Layout, Request};
use kdsl_runtime::Cache;
use kdsl_tests::{check, check_covering, check_with, cpu, devices, job, nvrtc, record, sim};

const OPERATOR: &str = "scaled-linear";
const DEEPSEEK: &str = "scaled-linear m=4096 k=7168 n=2048 x_scaling=group w_scaling=block";

#[test]
fn every_scaling_on_both_schedules_and_devices() {
    let cases = [
        "m=0 k=16 n=8",
        "m=19 k=300 n=140 x_scaling=group w_scaling=block with=bias",
        "m=70 k=256 n=33 dtype=i8 y_dtype=f32 dependent",
        "m=9 k=131 n=131 dtype=i8 x_scaling=slab w_scaling=band schedule=tiled block_n=96",
        "m=17 k=144 n=9 dtype=e5m2 y_dtype=f16 x_scaling=tensor w_scaling=group",
        "m=1 k=2200 n=133 x_scaling=group w_scaling=block with=bias dependent",
        "m=3 k=77 n=5 dtype=i8 y_dtype=f32 w_scaling=slab schedule=gemv",
        "m=1 k=1 n=1 dtype=e5m2 w_scaling=tensor schedule=tiled",
    ];
    check_covering(&[vec![sim(89)], devices()].concat(), OPERATOR, &cases);
}

#[test]
fn the_largest_bytes_do_not_overflow_a_long_sum() {
    check_with(
        &cpu(),
        "scaled-linear m=1 k=140000 n=1 dtype=i8 y_dtype=f32 schedule=tiled",
        |inputs| {
            for name in ["x", "weight"] {
                inputs[name] = inputs[name].edited([0], |_, _, _| -128.0);
            }
        },
    );
}

#[test]
fn the_scalings_follow_from_the_scales_that_are_given() {
    let resolve = |x: [usize; 2], w: [usize; 2]| {
        let mut request = Request::new(kdsl_ops::catalogue().operator(OPERATOR).unwrap());
        let tensors = [("x", [5, 300]), ("weight", [200, 300]), ("x_scale", x), ("w_scale", w)];
        for (name, shape) in tensors {
            let dtype = if name.ends_with("scale") { DType::F32 } else { DType::E5M2 };
            request.input(name, Layout { dtype, shape: shape.into() }).unwrap();
        }
        request.resolve().map(|problem| ["x_scaling", "w_scaling"].map(|name| problem.choice(name)))
    };
    let all =
        iproduct!([1, 5], [1, 3], [1, 200, 2], [1, 3]).map(|(a, b, c, d)| resolve([a, b], [c, d]));
    assert_eq!(all.map(Result::unwrap).unique().count(), 24);
    assert_eq!(resolve([5, 3], [2, 3]).unwrap(), ["group", "block"]);
    assert!(resolve([5, 1], [7, 1]).unwrap_err().to_string().contains("`w_scale` is f32[7, 1]"));
}

#[test]
fn bytes_go_to_the_tensor_cores_with_no_bank_conflicts() {
    for dtype in ["e4m3", "i8"] {
        let sim = sim(90);
        check([&sim], OPERATOR, &[&format!("m=64 k=256 n=64 dtype={dtype} w_scaling=block")]);
        let (launches, counters) = sim.take_counters().unwrap();
        assert_eq!(
            (counters.byte_multiply_adds / launches, counters.shared_bank_conflicts),
            (1 << 20, 0)
        );
    }
}

#[test]
fn snapshot() {
    let case = job(DEEPSEEK);
    insta::assert_snapshot!(record(&case, Target::Cuda(90)).launches().next().unwrap().source());
}

/// Hopper has no `mma.sync` for fp8, and ptxas spills a little to widen its operands.
#[test]
fn the_largest_tile_fits_the_registers_where_the_product_is_native() {
    nvrtc();
    for (sm, dtype) in [(89, "e4m3"), (80, "i8"), (90, "i8")] {
        let (case, target) = (job(&format!("{DEEPSEEK} dtype={dtype}")), Target::Cuda(sm));
        let used =
            Cache::from_env().resources(record(&case, target).launches().next().unwrap(), target);
        assert_eq!(used.unwrap().unwrap().stack_bytes, 0, "{dtype} on {target}");
    }
}
