//! No index reaches outside its tensor, even one whose arithmetic overflows.

use kdsl::prelude::*;
use kdsl_runtime::{Device, Tensor};

use super::devices;

const MARGIN: usize = 64;

/// `len` ones between two margins of NaN, and the whole of that.
fn ones(device: &Device, len: usize) -> (Tensor, Tensor) {
    let values = [vec![f32::NAN; MARGIN], vec![1.0; len], vec![f32::NAN; MARGIN]].concat();
    let whole = device.upload(&[values.len()], &values).unwrap();
    (whole.narrow(0, MARGIN, len).unwrap(), whole)
}

const INDICES: [fn(Tile, Tile, Axis) -> Tile; 10] = [
    |a, _, i| a + i,
    |a, b, i| a + b + i,
    |a, b, i| a * 4 - b * 4 - i,
    |a, b, i| a * b + i,
    |a, _, i| a + i + i.start() * (1 << 28),
    |a, _, _| a * a,
    |a, _, i| (a * a + i).shared().load(),
    |a, _, _| (a * a).maximum(0).minimum(3),
    |a, _, _| (a * a) & i32::MAX,
    |a, b, i| (a.f32() * b.f32()).i32() + i,
];

#[kernel]
fn wild(x: In<1>, y: Out<2>, z: Out<1>, a: Scalar<i32>, b: Scalar<i32>) {
    let [lane] = threads([4]);
    for i in y.axis(1).steps(16).over(lane).vector(4) {
        for (row, index) in INDICES.into_iter().enumerate() {
            let index = index(full(a), full(b), i);
            y.store((row, i), x.load(index));
            z.store(index, 1.0);
        }
    }
    for i in z.axis(0).range(full(a).maximum(0) * 4, 9).steps(16).over(lane).vector(4) {
        z.store(i, x.load(i));
    }
}

#[test]
fn an_index_that_overflows_stays_inside() {
    let extremes = [i32::MIN, -(1 << 30), -3, 0, 46_341, 1 << 16, 1 << 29, (1 << 30) - 1, i32::MAX];
    for device in devices() {
        let ((x, _), (z, around_z)) = (ones(device, 21), ones(device, 21));
        let y = device.poisoned(DType::F32, &[INDICES.len(), 32]).unwrap();
        for (a, b) in itertools::iproduct!(extremes, extremes) {
            let case = format!("a = {a} and b = {b} on {}", device.target());
            device.queue().launch(Wild.bind(&x, &y, &z, a, b)).expect(&case);
            let loaded = y.to_vec::<f32>().unwrap();
            assert!(loaded.iter().all(|&y| y == 0.0 || y == 1.0), "{case}: {loaded:?}");
            let inside = |i: i64| f32::from((0..21).contains(&(i64::from(a) + i)));
            assert_eq!(loaded[..32], (0..32).map(inside).collect::<Vec<_>>(), "{case}");
            let around = around_z.to_vec::<f32>().unwrap();
            assert_eq!(around.iter().filter(|z| z.is_nan()).count(), 2 * MARGIN, "{case}");
        }
    }
}

#[kernel]
fn scaled_rows(x: In<2>, scale: In<1>, y: Out<2>) {
    let row = x.axis(0).blocks(1);
    let k = x.axis(1).aligned_to(x.view((row, 0)));
    let weight = scale.load(k);
    y.store((row, k), x.load((row, k)) * weight);
}

/// A stray load whose result is masked changes nothing, so only the source can show it.
#[test]
fn a_shifted_axis_without_a_vector_is_guarded_at_its_start() {
    let spec = |shape: &[usize]| kdsl::TensorSpec::new(DType::F32, shape);
    let call = ScaledRows.bind(spec(&[3, 301]), spec(&[301]), spec(&[3, 301]));
    let target = kdsl::Target::Cpu(kdsl::Isa::Avx2);
    let source = kdsl::compile(&call.kernel, &call.args, target.into()).unwrap().source;
    assert!(source.contains("at >= 0 && at < 301 ? scale[at] : 0.0f"), "{source}");
}
