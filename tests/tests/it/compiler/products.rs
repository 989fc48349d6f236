//! A CPU's tiles of registers, on shapes that leave every kind of remainder.

use itertools::{Itertools, iproduct};
use kdsl::{Isa, Target, TensorSpec, prelude::*};
use kdsl_tests::covering;

use super::devices;

/// Which axis has the vector, and whether it is a `dot` or a sum of products.
type Form = (&'static str, bool);

const FORMS: [Form; 6] =
    [("k", true), ("k", false), ("n", true), ("n", false), ("m", true), ("n k", true)];

#[kernel]
fn product(x: In<2>, w: In<2>, y: Out<2>, form: Form, step: usize) {
    let lay = |axis: Axis, name| if form.0.contains(name) { axis.vector(2) } else { axis };
    let (m, n) = (lay(x.axis(0).blocks(13), 'm'), lay(w.axis(0).blocks(27), 'n'));
    let mut sums = Var::zeros((m, n));
    for k in lay(x.axis(1), 'k').steps(step) {
        let x = x.load((m, k)) + 1;
        sums += if form.1 { dot(x, w.view((n, k)), k) } else { (x * w.load((n, k))).sum(k) };
    }
    y.store((m, n), sums.get());
}

#[test]
fn every_form_is_exact_at_every_edge() {
    let [m, n, k] = [17, 35, 1003];
    let numbers = |len: usize| (0..len).map(|at| (at * at % 103 % 9) as f32 - 4.0).collect_vec();
    let (xs, ws) = (numbers(m * k), numbers(n * k));
    let wanted = iproduct!(xs.chunks(k), ws.chunks(k))
        .map(|(x, w)| x.iter().zip(w).map(|(x, w)| (x + 1.0) * w).sum::<f32>())
        .collect_vec();
    let transposed = iproduct!(0..k, 0..n).map(|(i, j)| ws[j * k + i]).collect_vec();
    for ((device, is_odd), form) in covering(iproduct!(&devices()[1..], [false, true]), FORMS) {
        let x = device.upload_as(DType::BF16, &[m, k], &xs).unwrap();
        let (x, w, step) = match is_odd {
            false => (x, device.upload_as(DType::F16, &[n, k], &ws).unwrap(), k),
            true => {
                let w =
                    device.upload(&[k, n], &transposed).unwrap().as_strided(&[n, k], &[1, n], 0);
                (x.dynamic(0).unwrap().dynamic(1).unwrap(), w.unwrap(), 900)
            }
        };
        let y = device.poisoned(DType::F32, &[m, n]).unwrap();
        device.queue().launch(Product { form, step }.bind(&x, &w, &y)).unwrap();
        assert_eq!(y.to_vec::<f32>().unwrap(), wanted, "{form:?}, {is_odd} on {}", device.target());
    }
}

#[test]
fn every_form_sums_a_tile_of_registers_at_a_time() {
    let [x, w, y] =
        [[13, 512], [27, 512], [13, 27]].map(|shape| TensorSpec::new(DType::F32, &shape));
    for (form, isa) in iproduct!(FORMS, [Isa::Generic, Isa::Avx2, Isa::Avx512]) {
        let call = Product { form, step: 512 }.bind(x, w, y);
        let source =
            kdsl::compile(&call.kernel, &call.args, Target::Cpu(isa).into()).unwrap().source;
        assert!(source.contains("vf32 tile["), "{source}");
        if (form.0, isa) == ("n k", Isa::Avx2) {
            insta::assert_snapshot!(source[source.find("static inline void product").unwrap()..]);
        }
    }
}

#[kernel]
fn byte_sums(x: In<2>, y: Out<2>) {
    let (m, n, k) = (x.axis(0), x.axis(0).vector(2), x.axis(1).vector(2));
    y.store((m, n), dot(x.load((m, k)), x.view((n, k)), k));
}

/// The tiles are of `f32`, which holds no odd sum this large.
#[test]
fn long_products_of_bytes_stay_exact() {
    for device in &devices()[1..] {
        let x = device.upload(&[3, 1001], &[255u8; 3003]).unwrap();
        let y = device.poisoned(DType::I32, &[3, 3]).unwrap();
        device.queue().launch(ByteSums.bind(&x, &y)).unwrap();
        assert_eq!(y.to_vec::<i32>().unwrap(), [255 * 255 * 1001; 9]);
    }
}

/// GCC takes five seconds over the first of these if all its loops are unrolled.
#[test]
fn a_large_kernel_is_unrolled_less() {
    let job = kdsl_tests::job("linear m=16 k=4096 n=4096 w_dtype=q6_k");
    let unrolls = |isa| {
        let recording = kdsl_tests::record(&job, Target::Cpu(isa));
        let loops = |source: &str| source.matches("#pragma GCC unroll 4").count();
        recording.launches().map(|launch| loops(launch.source())).sum::<usize>() >= 16
    };
    assert_eq!([Isa::Generic, Isa::Avx2].map(unrolls), [false, true]);
}
