//! The bounds that the language gives for its functions and conversions, on every device.

use half::{bf16, f16};
use kdsl::{interpreter::Number, prelude::*};
use kdsl_runtime::{Device, E4M3, E5M2, Element, Tensor};
use kdsl_tests::covering;

use super::{devices, every_device};

/// A function, the same in f64, its arguments' range, and its absolute and relative error.
type Function = (&'static str, fn(Tile) -> Tile, fn(f64) -> f64, [f64; 2], [f64; 2]);

const ULP: f64 = f32::EPSILON as f64;
const FUNCTIONS: [Function; 16] = [
    ("exp", Tile::exp, f64::exp, [-110.0, 88.7], [4e-38, 2.0 * ULP]),
    ("exp2", Tile::exp2, f64::exp2, [-160.0, 127.9], [4e-38, 2.0 * ULP]),
    ("ln", Tile::ln, f64::ln, [1e-3, 100.0], [0.0, 2.0 * ULP]),
    ("ln_1p", Tile::ln_1p, f64::ln_1p, [-0.01, 0.01], [0.0, 2.0 * ULP]),
    ("rsqrt", Tile::rsqrt, |x| 1.0 / x.sqrt(), [1e-3, 100.0], [0.0, 2.0 * ULP]),
    ("round", Tile::round, f64::round_ties_even, [-1024.0, 1024.0], [0.0, 0.0]),
    ("recip", Tile::recip, f64::recip, [0.01, 1e4], [0.0, 2.0 * ULP]),
    ("sigmoid", Tile::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), [-80.0, 80.0], [0.0, 4.0 * ULP]),
    ("sin", Tile::sin, |x| angle(x).sin(), [-7.0, 7.0], [2e-7, 0.0]),
    ("cos", Tile::cos, |x| angle(x).cos(), [-7.0, 7.0], [2e-7, 0.0]),
    ("far sin", Tile::sin, |x| angle(x).sin(), [-2e5, 2e5], [2e-7, 0.0]),
    ("far cos", Tile::cos, |x| angle(x).cos(), [-2e5, 2e5], [2e-7, 0.0]),
    ("farthest sin", Tile::sin, |x| angle(x).sin(), [-1.7e7, 1.69e7], [2e-7, 0.0]),
    ("farthest cos", Tile::cos, |x| angle(x).cos(), [-1.69e7, 1.7e7], [2e-7, 0.0]),
    ("tanh", Tile::tanh, f64::tanh, [-10.0, 10.0], [2e-7, 0.0]),
    ("erf", Tile::erf, libm::erf, [-4.0, 4.0], [6e-7, 0.0]),
];

fn angle(x: f64) -> f64 {
    if x.abs() <= 2f64.powi(24) { x } else { f64::NAN }
}

fn elements(x: In<2>, vector: usize) -> Axis {
    let [lane] = threads([32]);
    x.axis(1).blocks(32 * vector).over(lane).vector(vector)
}

#[kernel]
fn functions(x: In<2>, y: Out<2>, vector: usize) {
    let i = elements(x, vector);
    for (row, (_, function, ..)) in FUNCTIONS.into_iter().enumerate() {
        y.store((row, i), function(x.load((row, i))));
    }
}

#[test]
fn functions_keep_their_bounds() {
    let (steps, extremes) =
        (1 << 14, [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, 1e30, -1e30]);
    let row = |&(.., [low, high], _): &Function| {
        (0..steps)
            .map(move |at| (low + (high - low) * at as f64 / steps as f64) as f32)
            .chain(extremes)
    };
    let arguments: Vec<f32> = FUNCTIONS.iter().flat_map(row).collect();
    let shape = [FUNCTIONS.len(), steps + extremes.len()];
    for (device, vector) in covering(devices(), [4, 1]) {
        let x = device.upload(&shape, &arguments).unwrap();
        let y = device.poisoned(DType::F32, &shape).unwrap();
        device.queue().launch(Functions { vector }.bind(&x, &y)).unwrap();
        for (at, (&x, got)) in arguments.iter().zip(y.to_f64().unwrap()).enumerate() {
            let (name, _, exact, _, [absolute, relative]) = FUNCTIONS[at / shape[1]];
            let wanted = exact(x.into());
            let close =
                wanted.is_finite() && (got - wanted).abs() <= absolute + relative * wanted.abs();
            let same = got == f64::from(wanted as f32) || (got.is_nan() && wanted.is_nan());
            assert!(close || same, "{name}({x}) on {} is {got}, not {wanted}", device.target());
        }
    }
}

#[kernel]
fn convert(x: In<2>, y: Out<2>, vector: usize) {
    let i = elements(x, vector);
    y.store((0, i), x.load((0, i)));
}

fn converted<T: Element>(device: &Device, values: &[T], to: DType, vector: usize) -> Tensor {
    let x = device.upload(&[1, values.len()], values).unwrap();
    let y = device.poisoned(to, x.shape()).unwrap();
    device.queue().launch(Convert { vector }.bind(&x, &y)).unwrap();
    y
}

/// Widens every value, and narrows those at and on each side of every tie.
fn check_half<T: Element>(
    dtype: DType,
    of_bits: fn(u16) -> T,
    of: fn(f32) -> T,
    wide: fn(T) -> f32,
) {
    let all: Vec<T> = (0..=u16::MAX).map(of_bits).collect();
    let around_tie = |&half: &T| {
        let bits = wide(half).to_bits();
        let tie = match dtype {
            DType::BF16 => bits | 0x8000,
            // An f16 below 2⁻¹⁴ has steps of 2⁻²⁴.
            _ if wide(half).abs() < 6.1e-5 => (wide(half) + 2f32.powi(-25)).to_bits(),
            _ => bits | 0x1000,
        };
        [tie - 1, tie, tie + 1].map(f32::from_bits)
    };
    let ties: Vec<f32> = all.iter().flat_map(around_tie).chain([1e30, -1e-30]).collect();
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    for (device, vector) in covering(devices(), [4, 1]) {
        let target = device.target();
        let widened = converted(device, &all, DType::F32, vector).to_vec::<f32>().unwrap();
        for (&half, got) in all.iter().zip(widened) {
            assert!(same(got, wide(half)), "{dtype} {} widens to {got} on {target}", wide(half));
        }
        let narrowed = converted(device, &ties, dtype, vector).to_vec::<T>().unwrap();
        for (&x, got) in ties.iter().zip(narrowed) {
            assert!(
                same(wide(got), wide(of(x))),
                "{x} rounds to {dtype} {} on {target}",
                wide(got)
            );
        }
    }
}

#[test]
fn halves_widen_exactly_and_round_to_the_nearest_even() {
    check_half(DType::F16, f16::from_bits, f16::from_f32, f16::to_f32);
    check_half(DType::BF16, bf16::from_bits, bf16::from_f32, bf16::to_f32);
}

/// Widens every value, and narrows those at and on each side of every tie. The interpreter, which
/// searches for the nearest, is the reference for the devices and for the host's types.
fn check_fp8<T: Element>(of: fn(f32) -> T, largest: f32) {
    let wide = |bits: u8| Number::from_bits(bits.into(), T::DTYPE).value as f32;
    let narrow = |x: f32| wide(Number { value: x.into(), slack: 0.0 }.to_bits(T::DTYPE) as u8);
    let all: Vec<u8> = (0..=255).collect();
    let ties = all.windows(2).map(|pair| ((wide(pair[0]) + wide(pair[1])) / 2.0).to_bits());
    let ties = ties.flat_map(|tie| [tie - 1, tie, tie + 1].map(f32::from_bits));
    let xs: Vec<_> = ties.chain([1e30, -1e-30, f32::NEG_INFINITY, 1.1 * largest]).collect();
    assert_eq!([narrow(1e30), narrow(f32::NEG_INFINITY)], [largest, -largest]);
    let require = |got: Tensor, wanted: Vec<f32>, device: &Device| {
        for (at, (got, wanted)) in got.to_f64().unwrap().into_iter().zip(wanted).enumerate() {
            let same = (got as f32).to_bits() == wanted.to_bits();
            let what = format!("{} {at} on {}", T::DTYPE, device.target());
            assert!(same || (got.is_nan() && wanted.is_nan()), "{what} is {got}, not {wanted}");
        }
    };
    for (device, vector) in covering(every_device(), [4, 1]) {
        let x = device.upload_bytes(T::DTYPE, &[256], &all).unwrap();
        let widened = converted(device, &x.to_vec::<T>().unwrap(), DType::F32, vector);
        let on_host = device.upload(&[xs.len()], &xs.iter().map(|&x| of(x)).collect::<Vec<_>>());
        for got in [x, widened] {
            require(got, all.iter().map(|&bits| wide(bits)).collect(), device);
        }
        for got in [on_host.unwrap(), converted(device, &xs, T::DTYPE, vector)] {
            require(got, xs.iter().map(|&x| narrow(x)).collect(), device);
        }
    }
}

#[test]
fn eight_bit_floats_widen_exactly_round_to_the_nearest_even_and_saturate() {
    check_fp8(E4M3::from_f32, 448.0);
    check_fp8(E5M2::from_f32, 57_344.0);
}
