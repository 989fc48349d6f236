//! The typed interface: views of one projection, and what it refuses.
#![allow(deprecated, reason = "the first typed API leads to the same checks and kernels")]

use kdsl::{DType, Isa, Target};
use kdsl_ops::{
    Tunables,
    attention::{Attention, AttentionBackward, BackwardTensors, Shape, Tensors},
};
use kdsl_runtime::{Device, Recording, Tensor};
use kdsl_tests::{cpu, sampled, sim};

const SHAPE: Shape = Shape::new([2, 2, 21, 8], DType::F16).causal(true);

fn train(device: &Device, qkv: &[Tensor; 3], dout: &Tensor, gradients: &[Tensor; 3]) {
    let (queue, target, pinned) = (&device.queue(), device.target(), &Tunables::new());
    let forward = Attention::new(target, SHAPE, pinned).unwrap();
    let backward = AttentionBackward::new(target, SHAPE, pinned).unwrap();
    let out = &device.poisoned(SHAPE.dtype, &SHAPE.dims()).unwrap();
    let lse = &device.poisoned(DType::F32, &SHAPE.dims()[..3]).unwrap();
    let workspace = &device.poisoned(DType::U8, &[backward.workspace_bytes()]).unwrap();
    let ([q, k, v], [dq, dk, dv]) = (qkv, gradients);
    forward.launch(queue, Tensors { q, k, v, out, lse: Some(lse) }).unwrap();
    let tensors = BackwardTensors { q, k, v, out, lse, dout, dq, dk, dv };
    backward.launch(queue, tensors, workspace).unwrap();
    queue.synchronize().unwrap();
}

#[test]
fn slices_of_one_projection_give_the_bits_of_separate_tensors() {
    let Shape { batch, heads, seq, head_dim, dtype, .. } = SHAPE;
    for device in sampled(1, [sim(90), cpu()]) {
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
    let launch = |[q, k, v]: [&Tensor; 3], lse| {
        Recording::of(gpu, |queue| forward.launch(queue, Tensors { q, k, v, out: x, lse }))
    };
    let [dq, dk, dv, room] = &[(); 4].map(|()| Tensor::phantom(DType::F16, &SHAPE.dims()).unwrap());
    let good = BackwardTensors { q: x, k: x, v: x, out: x, lse, dout: x, dq, dk, dv };
    let back = |tensors, workspace: &Tensor| {
        Recording::of(gpu, |queue| backward.launch(queue, tensors, workspace))
    };
    back(good, room).unwrap();
    let failure = |result: kdsl_ops::Result<Recording>| result.err().unwrap().to_string();
    for (message, wanted) in [
        (refusal(cpu, Shape::new([1, 1, 1, 257], DType::F16), none.clone()), "at most 256"),
        (refusal(cpu, Shape::new([1, 1, 0, 8], DType::F16), none.clone()), "`seq` is 0"),
        (refusal(cpu, Shape::new(SHAPE.dims(), DType::I32), none.clone()), "`q` is i32"),
        (refusal(cpu, SHAPE, none.clone().with("schedule", "warps")), "needs a GPU"),
        (refusal(cpu, SHAPE, none.clone().with("unroll", 3)), "should divide 16"),
        (refusal(gpu, SHAPE, none.clone().with("columns", 24)), "a multiple of 16"),
        (failure(launch([x, short, x], None)), "`k` is f16[2, 2, 20, 8], but should be"),
        (failure(launch([x; 3], Some(x))), "should be f32[2, 2, 21]"),
        (failure(launch([x; 3], None)), "`out` overlaps `q`"),
        (failure(back(good, small)), "`workspace` is u8[8], but should have at least"),
        (failure(back(BackwardTensors { dv: dq, ..good }, room)), "`dv` overlaps `dq`"),
        (failure(back(BackwardTensors { dk: x, ..good }, room)), "`dk` overlaps `q`"),
        (failure(back(good, &dk.bitcast(DType::U8).unwrap())), "`workspace` overlaps `dk`"),
    ] {
        assert!(message.contains(wanted), "{message}");
    }
}
