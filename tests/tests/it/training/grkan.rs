//! GR-KAN and its gradients.
#![allow(deprecated, reason = "the first typed API leads to the same checks and kernels")]

use kdsl_ops::{
    Tunables,
    grkan::{BackwardTensors, Grkan, GrkanBackward, IDENTITY, Shape},
};
use kdsl_runtime::{DType, Device, Isa, Target};
use kdsl_tests::{check, check_plan, cpu, devices, gpus, inputs, job, launch, plan, set};

fn ragged_shapes(devices: &[Device]) {
    let cases = [
        "rows=0 d=8",
        "rows=1 d=1 groups=1 dependent",
        "rows=37 d=105 groups=3 dtype=bf16 rows_per_block=5",
        "rows=70 d=192 groups=2 dtype=f16 dependent",
        "rows=3 d=1030 groups=1",
        "rows=9 d=45 groups=45 block=96 dependent",
    ];
    check(devices, "grkan", &cases);
    check(devices, "grkan-backward", &cases);
    check(devices, "grkan-backward", &["rows=300 d=64 without=dx"]);
}

#[test]
fn ragged_shapes_on_the_cpu() {
    ragged_shapes(&[cpu()]);
}

#[test]
fn ragged_shapes_on_a_gpu() {
    ragged_shapes(&gpus());
}

#[test]
fn zeros_and_large_inputs_keep_their_gradients() {
    let job = job("grkan-backward rows=1 d=8 groups=2");
    let mut inputs = inputs(&job);
    // Q² overflows f32 at the last two.
    set(&mut inputs, "x", [0.0, -0.0, 1e-20, -1.0, 0.0, 2.0, 1e6, -1e6]);
    set(&mut inputs, "b", [0.5, 0.0, -0.0, 0.0, 0.0, -1.0, 0.0, 1.0]);
    for device in &devices() {
        let rival = job.operator.rivals()[0].plan(&job.problem, device, &job.pinned).unwrap();
        for plan in [plan(&job, device.target())].into_iter().chain(rival) {
            check_plan(&device.queue(), &job, &inputs, &*plan);
        }
    }
}

#[test]
fn works_in_place_on_strided_rows_and_unscales_the_coefficients() {
    for device in &devices() {
        let (shape, open) = (Shape::new(2, 2, 1, DType::F32), &Tunables::new());
        let (queue, target) = (&device.queue(), device.target());
        let wide = device.upload(&[2, 4], &[1f32, -2., 3., 4., 2., 0., 5., 6.]).unwrap();
        let (x, dy) = (&wide.narrow(1, 0, 2).unwrap(), &wide.narrow(1, 2, 2).unwrap());
        let a = &device.upload(&[6], &IDENTITY.a.map(|a| 2.0 * a)).unwrap();
        let b = &device.upload(&[1, 4], &IDENTITY.b).unwrap();
        let (da, db) = (&a.duplicate().unwrap(), &b.duplicate().unwrap());

        let backward = GrkanBackward::new(target, shape, open).unwrap().coefficient_scale(0.5);
        let workspace = &device.zeros(DType::U8, &[backward.workspace_bytes()]).unwrap();
        let tensors = BackwardTensors { x, a, b, dy, dx: Some(dy), da, db };
        backward.launch(queue, tensors, workspace).unwrap();
        Grkan::new(target, shape, open).unwrap().launch(queue, x, a, b, x).unwrap();
        assert_eq!(wide.to_f64().unwrap(), [2., -4., 6., 8., 4., 0., 10., 12.]);
        assert_eq!(da.to_f64().unwrap(), [9., 2.5, 19.5, 5.5, 73.5, 17.5]);
        assert_eq!(db.to_f64().unwrap(), [-7., -11., -19., -35.]);
    }
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let device = cpu();
    let zeros = |shape: &[usize]| device.zeros(DType::F32, shape).unwrap();
    let plan = Grkan::new(device.target(), Shape::new(6, 4, 2, DType::F32), &Tunables::new());
    let launch = |[x, a, b, y]: [&[usize]; 4]| {
        plan.as_ref().unwrap().launch(&device.queue(), &zeros(x), &zeros(a), &zeros(b), &zeros(y))
    };
    launch([&[2, 3, 4], &[6], &[2, 4], &[6, 4]]).unwrap();
    for (shapes, name) in [
        ([&[4, 6][..], &[6], &[2, 4], &[6, 4]], "`x`"),
        ([&[6, 4], &[5], &[2, 4], &[6, 4]], "`a`"),
        ([&[6, 4], &[6], &[4, 2], &[6, 4]], "`b`"),
        ([&[6, 4], &[6], &[2, 4], &[5, 4]], "`y`"),
    ] {
        assert!(launch(shapes).unwrap_err().to_string().starts_with(name));
    }
}

#[test]
fn emitted_source() {
    for op in ["grkan", "grkan-backward"] {
        for target in [Target::Cuda(90), Target::Cpu(Isa::Avx2)] {
            let launch = launch(&job(&format!("{op} rows=512 d=768")), target);
            insta::assert_snapshot!(format!("{op}-{target}"), launch.source());
        }
    }
}
