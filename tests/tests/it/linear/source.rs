//! What `linear` emits.
#![allow(deprecated, reason = "the first typed API leads to the same checks and kernels")]

use insta::assert_snapshot;
use kdsl::{
    DType::{self, BF16, F16, F32, U8},
    Isa, Target,
};
use kdsl_ops::{
    Tunables,
    linear::{Activation, Format, Layer, Linear, Quant},
};
use kdsl_runtime::{Cache, Launch, Recording, Tensor};
use kdsl_tests::{nvrtc, sampled};

const SM_90: Target = Target::Cuda(90);
const AVX2: Target = Target::Cpu(Isa::Avx2);

fn dense(k: usize, n: usize, dtype: DType) -> Layer {
    Layer::new(k, n, dtype, Format::Dense(dtype))
}

fn quantised(quant: Quant) -> Layer {
    Layer::new(4096, 4096, F32, Format::Blocks(quant))
}

/// The last launch for `m` rows, of a plan for up to `most`.
fn with_launch<T>(
    target: Target,
    layer: Layer,
    rows: [usize; 2],
    look: impl Fn(&Launch) -> T,
) -> T {
    with_pins(target, layer, rows, &Tunables::new(), look)
}

fn with_pins<T>(
    target: Target,
    layer: Layer,
    [m, most]: [usize; 2],
    pinned: &Tunables,
    look: impl Fn(&Launch) -> T,
) -> T {
    let linear = Linear::new(target, layer, most, pinned).unwrap();
    let phantom = |dtype, shape: &[usize]| Tensor::phantom(dtype, shape).unwrap();
    let weight = match layer.weight {
        Format::Dense(dtype) => phantom(dtype, &[layer.n, layer.k]),
        _ => phantom(U8, &[linear.packed_bytes()]),
    };
    let [x, y] = [layer.k, layer.n].map(|width| phantom(layer.dtype, &[m, width]));
    let (bias, workspace) = (phantom(F32, &[layer.n]), phantom(U8, &[linear.workspace_bytes()]));
    let recording = Recording::of(target, |queue| {
        linear.launch(queue, &x, &weight, Some(&bias), &y, &workspace)
    });
    look(recording.unwrap().launches().last().unwrap())
}

fn source(target: Target, layer: Layer, m: usize) -> String {
    with_launch(target, layer, [m, m], |launch| launch.source().to_owned())
}

#[test]
fn snapshots() {
    let up = dense(768, 3072, F16).activation(Activation::GeluTanh);
    assert_snapshot!("tiled_f16", source(SM_90, up, 512));
    assert_snapshot!("gemv_bf16", source(SM_90, dense(4096, 4096, BF16), 1));
    assert_snapshot!("gemv_q4_k", source(SM_90, quantised(Quant::Q4K), 1));
    assert_snapshot!("packed_avx2", source(AVX2, dense(768, 3072, F32), 512));
}

#[test]
fn rows_between_two_powers_of_two_share_their_source() {
    for (target, layer) in [(SM_90, dense(4096, 512, F16)), (AVX2, quantised(Quant::Q6K))] {
        let source = |m| with_launch(target, layer, [m, 4096], |launch| launch.source().to_owned());
        assert!(source(17) == source(32) && source(513) == source(4096));
        assert!(source(1) != source(4096));
    }
}

#[test]
fn tiles_use_tensor_cores_and_nothing_spills() {
    nvrtc();
    let cases = [
        (dense(4096, 4096, F16), 4096, true),
        (quantised(Quant::Q6K), 4, false),
        (quantised(Quant::Q4K), 128, true),
        (dense(768, 3072, F32), 4096, false),
    ];
    let cache = Cache::from_env();
    for (layer, m, on_tensor_cores) in sampled(2, cases) {
        with_launch(SM_90, layer, [m, m], |launch| {
            let ptx = cache.ptx(launch, SM_90).unwrap();
            let has = ["mma.sync", "ldmatrix"].map(|instruction| ptx.contains(instruction));
            assert_eq!(has, [on_tensor_cores; 2], "{layer:?}");
            let resources = cache.resources(launch, SM_90).unwrap().unwrap();
            assert_eq!((resources.spill_bytes, resources.stack_bytes), (0, 0), "{layer:?}");
        });
    }
}

#[test]
fn quantised_kernels_take_an_occupancy_and_a_gemv_reads_its_weights_once() {
    let pinned = Tunables::new().with("blocks_per_sm", 3);
    for (m, exact) in [(1, false), (1, true), (64, false)] {
        let layer = quantised(Quant::Q5_1).exact(exact);
        let source = with_pins(SM_90, layer, [m, m], &pinned, |launch| launch.source().to_owned());
        let bounds = source.lines().find(|line| line.contains("__launch_bounds__")).unwrap();
        assert!(bounds.ends_with(", 3)"), "{bounds}");
    }
    assert!(source(SM_90, quantised(Quant::Q5_1), 1).contains("_once("));
}
