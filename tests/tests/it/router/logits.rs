//! Every schedule gives the right logits, and keeps the router's promises.
#![allow(deprecated, reason = "the first typed API leads to the same checks and kernels")]

use kdsl::DType::{BF16, F16, F32, U8};
use kdsl_ops::{
    Tunables,
    router::{Router, Shape},
};
use kdsl_runtime::{Device, Error, MissPolicy, Queue, Result, Tensor, compare_with};
use kdsl_tests::{job, record, sampled, sim};
use rayon::prelude::*;

use super::schedules;

/// The logits of a launch, which has poisoned outputs and a new workspace.
fn logits(
    queue: &Queue,
    router: &Router,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let device = x.device().unwrap();
    let logits = device.poisoned(F32, &[x.shape()[0], weight.shape()[0]])?;
    let workspace = device.zeros(U8, &[router.workspace_bytes()])?;
    router.launch(queue, x, weight, bias, &logits, &workspace)?;
    Ok(logits)
}

/// Holds `logits` to the dot bound.
fn check(logits: &Tensor, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<f64> {
    let (n, k) = (weight.shape()[0], weight.shape()[1]);
    let (x, weight, bias) = (x.to_f64()?, weight.to_f64()?, bias.map(Tensor::to_f64).transpose()?);
    let wanted = |at: usize| {
        let products = (0..k).map(|i| x[at / n * k + i] * weight[at % n * k + i]);
        let terms = products.chain(bias.as_ref().map(|bias| bias[at % n]));
        let (sum, size) =
            terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
        (sum, (32.0 * size + 4.0 * (k as f64).sqrt() * sum.abs()) / f64::from(1 << 24))
    };
    compare_with("logits", logits, wanted)?.into_result()
}

#[test]
fn ragged_shapes_with_x_strided_and_unaligned() {
    let shapes = [(1, 1, 1, F16, F16), (7, 200, 19, BF16, F16), (37, 333, 5, BF16, F32)];
    schedules().into_par_iter().for_each(|(device, pinned)| {
        for (m, k, n, x_dtype, w_dtype) in shapes {
            let x = device.random(x_dtype, &[m, k + 3], 1).unwrap().narrow(1, 1, k).unwrap();
            let (weight, bias) =
                (device.random(w_dtype, &[n, k], 2).unwrap(), device.random(F16, &[n], 3).unwrap());
            let shape = Shape::new(m, k, n).dtypes(x_dtype, w_dtype);
            let router = Router::new(device.target(), shape, &pinned).unwrap();
            logits(&device.queue().dependent(true), &router, &x, &weight, Some(&bias))
                .and_then(|logits| check(&logits, &x, &weight, Some(&bias)))
                .unwrap_or_else(|error| panic!("{device}, {pinned}, {shape:?}: {error}"));
        }
    });
}

#[test]
fn what_is_not_finite_stays_in_its_row() -> Result<()> {
    let mut values = vec![1.0; 3 * 40];
    (values[39], values[2 * 40]) = (f32::NAN, f32::INFINITY);
    for (device, pinned) in schedules() {
        let x = device.upload_as(BF16, &[3, 40], &values)?;
        let weight = device.upload(&[2, 40], &[0.5f32; 80])?;
        let router = Router::new(device.target(), Shape::new(3, 40, 2), &pinned)?;
        let logits = logits(&device.queue(), &router, &x, &weight, None)?.to_vec::<f32>()?;
        assert_eq!(format!("{logits:?}"), "[NaN, NaN, 20.0, 20.0, inf, inf]", "{device}, {pinned}");
        let mut weights = [0.5f32; 80];
        (weights[7], weights[47]) = (f32::NEG_INFINITY, f32::NAN);
        let (x, weight) =
            (device.upload_as(BF16, &[3, 40], &[1.0; 120])?, device.upload(&[2, 40], &weights)?);
        let logits = self::logits(&device.queue(), &router, &x, &weight, None)?.to_vec::<f32>()?;
        assert_eq!(format!("{:?}", &logits[..2]), "[-inf, NaN]", "{device}, {pinned}");
    }
    Ok(())
}

#[test]
fn batch_invariant_rows_have_the_same_bits_at_any_m() -> Result<()> {
    let (open, wide) = (Tunables::new(), Tunables::new().with("elems_per_block", 8));
    // On a GPU the first takes tensor cores and the others split-k. With the long k, m changes how
    // much of it is taken at a time.
    let cases = [
        (sim(90), BF16, 1100, 128, &open),
        (Device::cpu()?, BF16, 24_000, 6, &open),
        (sim(90), F32, 24_000, 8, &wide),
        (sim(80), F32, 1100, 12, &open),
    ];
    for (device, x_dtype, k, n, pinned) in sampled(2, cases) {
        let (x, weight) = (device.random(x_dtype, &[40, k], 1)?, device.random(F32, &[n, k], 2)?);
        let first_row = |m: usize| {
            let shape = Shape::new(m, k, n).dtypes(x_dtype, F32).batch_invariant(true);
            let router = Router::new(device.target(), shape, pinned)?;
            logits(&device.queue(), &router, &x.narrow(0, 0, m)?, &weight, None)?
                .select(0, 0)?
                .to_bytes()
        };
        assert_eq!(first_row(1)?, first_row(13)?, "{device}");
        assert_eq!(first_row(1)?, first_row(40)?, "{device}");
    }
    Ok(())
}

#[test]
fn a_warmed_dynamic_kernel_serves_every_batch() -> Result<()> {
    let device = Device::cpu()?;
    let (shape, queue) = (Shape::new(100, 48, 6), device.queue());
    device.warm_up([&record(&job("router m=100 k=48 n=6"), device.target())])?;
    device.set_miss_policy(MissPolicy::Deny);
    let (router, weight) =
        (Router::new(device.target(), shape, &Tunables::new())?, device.random(F32, &[6, 48], 2)?);
    for m in [0, 1, 33, 100] {
        let x = device.random(BF16, &[m, 48], 1)?;
        check(&logits(&queue, &router, &x, &weight, None)?, &x, &weight, None)?;
    }
    let cold = Router::new(device.target(), Shape::new(2, 48, 6), &Tunables::new())?;
    let missed = logits(&queue, &cold, &device.random(BF16, &[2, 48], 1)?, &weight, None);
    assert!(matches!(missed, Err(Error::Miss { .. })));
    Ok(())
}

#[test]
fn a_tensor_that_does_not_fit_is_named() -> Result<()> {
    let device = Device::cpu()?;
    let router = Router::new(device.target(), Shape::new(2, 48, 6), &Tunables::new())?;
    let (x, weight) = (device.zeros(BF16, &[2, 48])?, device.zeros(F32, &[6, 47])?);
    let error = logits(&device.queue(), &router, &x, &weight, None).err().unwrap();
    assert_eq!(error.to_string(), "`weight` is f32[6, 47], but should be f32[6, 48]");
    let error = logits(&device.queue(), &router, &device.zeros(BF16, &[3, 48])?, &weight, None);
    assert_eq!(error.unwrap_err().to_string(), "`x` has 3 rows, but the plan is for up to 2");
    Ok(())
}

#[test]
fn the_default_schedule_reads_its_inputs_little_more_than_once() -> Result<()> {
    let (device, (m, k, n)) = (sim(90), (32, 6144, 256));
    let (x, weight) = (device.random(BF16, &[m, k], 1)?, device.random(F32, &[n, k], 2)?);
    let router = Router::new(device.target(), Shape::new(m, k, n), &Tunables::new())?;
    check(&logits(&device.queue(), &router, &x, &weight, None)?, &x, &weight, None)?;
    let (loaded, inputs) = (
        device.take_counters().unwrap().1.global_load_bytes,
        x.size_in_bytes() + weight.size_in_bytes(),
    );
    assert!(loaded as f64 <= 2.5 * inputs as f64, "{loaded} bytes loaded of {inputs}");
    Ok(())
}
