//! The typed interface: views of one projection, and what it refuses.

use kdsl::{DType, Isa, Target};
use kdsl_ops::{
    Tunables,
    attention::{Attention, AttentionBackward, Saved, Shape},
};
use kdsl_runtime::{Device, Recording, Tensor};

const SHAPE: Shape =
    Shape { batch: 2, heads: 2, seq: 21, head_dim: 8, dtype: DType::F16, causal: true };

fn train(device: &Device, qkv: &[Tensor; 3], dout: &Tensor, gradients: &[Tensor; 3]) {
    let (queue, target, pinned) = (&device.queue(), device.target(), &Tunables::new());
    let forward = Attention::new(target, SHAPE, pinned).unwrap();
    let backward = AttentionBackward::new(target, SHAPE, pinned).unwrap();
    let out = &device.poisoned(SHAPE.dtype, &SHAPE.dims()).unwrap();
    let lse = &device.poisoned(DType::F32, &SHAPE.dims()[..3]).unwrap();
    let workspace = &device.poisoned(DType::U8, &[backward.workspace_bytes()]).unwrap();
    let (qkv, gradients) = (qkv.each_ref(), gradients.each_ref());
    forward.launch(queue, qkv, out, Some(lse)).unwrap();
    backward.launch(queue, qkv, Saved { out, lse }, dout, gradients, workspace).unwrap();
    queue.synchronize().unwrap();
}

#[test]
fn slices_of_one_projection_give_the_bits_of_separate_tensors() {
    let Shape { batch, heads, seq, head_dim, dtype, .. } = SHAPE;
    for device in [super::sim(), Device::cpu().unwrap()] {
        let slices = |seed| {
            let packed = device.random(dtype, &[batch, seq, 3, heads, head_dim], seed).unwrap();
            [0, 1, 2].map(|at| packed.select(2, at).unwrap().transpose(1, 2).unwrap())
        };
        let bytes = |tensor: &Tensor| tensor.to_bytes().unwrap();
        let dense = |x: &Tensor| device.upload_bytes(dtype, x.shape(), &bytes(x)).unwrap();
        let (qkv, gradients, [dout, ..]) = (slices(1), slices(2), slices(3));
        let separate = slices(4).each_ref().map(dense);
        train(&device, &qkv, &dout, &gradients);
        train(&device, &qkv.each_ref().map(dense), &dense(&dout), &separate);
        assert_eq!(gradients.each_ref().map(bytes), separate.each_ref().map(bytes));
    }
}

#[test]
fn mistakes_are_named() {
    let (cpu, gpu, none) = (Target::Cpu(Isa::Avx2), Target::Cuda(80), Tunables::new());
    let refusal = |target, shape, pinned: Tunables| {
        AttentionBackward::new(target, shape, &pinned).unwrap_err().to_string()
    };
    let forward = Attention::new(gpu, SHAPE, &none).unwrap();
    let backward = AttentionBackward::new(gpu, SHAPE, &none).unwrap();
    let x = &Tensor::phantom(DType::F16, &SHAPE.dims()).unwrap();
    let lse = &Tensor::phantom(DType::F32, &SHAPE.dims()[..3]).unwrap();
    let (short, small) = (&x.narrow(2, 0, 20).unwrap(), &Tensor::phantom(DType::U8, &[8]).unwrap());
    let launch = |qkv, lse| Recording::of(gpu, |queue| forward.launch(queue, qkv, x, lse));
    let cramped = Recording::of(gpu, |queue| {
        backward.launch(queue, [x; 3], Saved { out: x, lse }, x, [x; 3], small)
    });
    let failure = |result: kdsl_ops::Result<Recording>| result.err().unwrap().to_string();
    for (message, wanted) in [
        (refusal(cpu, Shape { head_dim: 129, ..SHAPE }, none.clone()), "at most 128"),
        (refusal(cpu, Shape { seq: 0, ..SHAPE }, none.clone()), "`seq` is 0"),
        (refusal(cpu, Shape { dtype: DType::I32, ..SHAPE }, none.clone()), "`q` is i32"),
        (refusal(cpu, SHAPE, none.clone().with("schedule", "warps")), "needs a GPU"),
        (refusal(cpu, SHAPE, none.clone().with("unroll", 3)), "should divide 16"),
        (refusal(gpu, SHAPE, none.clone().with("columns", 24)), "a multiple of 16"),
        (failure(launch([x, short, x], None)), "`k` is f16[2, 2, 20, 8], but should be"),
        (failure(launch([x; 3], Some(x))), "should be f32[2, 2, 21]"),
        (failure(launch([x; 3], None)), "`out` overlaps `q`"),
        (failure(cramped), "`workspace` has 8 bytes"),
    ] {
        assert!(message.contains(wanted), "{message}");
    }
}
