//! `i64` tensors, Rust's `u32`, and products of 8-bit types.

use itertools::iproduct;
use kdsl::{DType::*, Target, TensorSpec, prelude::*};
use kdsl_runtime::{Device, Tensor};
use kdsl_tests::covering;

use super::{assembled_targets, assembles_for, devices, every_device, on_sim_and_another, sim};

#[kernel]
fn look_up(table: In<1>, ids: In<1>, y: Out<1>, copy: Out<1>, next: Out<1>, vector: usize) {
    let [lane] = threads([2]);
    let i = ids.axis(0).over(lane).vector(vector);
    let id = ids.load(i);
    y.store(i, table.load(id));
    copy.store(i, id);
    next.store(i, id.minimum(9) + 1);
}

#[test]
fn an_i64_index_outside_i32_is_outside_its_tensor() {
    let ids = [2, -100, 1 << 32, (1 << 32) + 1, i64::MIN, i64::MAX, 0, 1 - (1 << 32), 1];
    for (device, vector) in iproduct!(devices(), [1, 4]) {
        let table = device.upload(&[3], &[10f32, 20.0, 30.0]).unwrap();
        let [y, copy, next] = [F32, I64, I64].map(|dtype| device.poisoned(dtype, &[9]).unwrap());
        let given = device.upload(&[9], &ids).unwrap();
        device.queue().launch(LookUp { vector }.bind(&table, &given, &y, &copy, &next)).unwrap();
        assert_eq!(y.to_f64().unwrap(), [30., 0., 0., 0., 0., 0., 10., 0., 20.]);
        assert_eq!(copy.to_vec::<i64>().unwrap(), ids);
        assert_eq!(next.to_vec::<i64>().unwrap(), ids.map(|id| id.clamp(i32::MIN.into(), 9) + 1));
    }
}

#[kernel]
fn unsigned(x: In<1>, y: Out<1>) {
    assert_eq!(
        [full(7u32), select(true, 1, 2u32), full(7), 7u32 + full(1)].map(Tile::dtype),
        [U32, U32, I32, I32]
    );
    let i = x.axis(0).range(0u32, 1u32);
    y.store(0u32, full(7u32) - x.load(i));
}

#[test]
fn a_rust_u32_is_a_u32_unless_it_meets_a_tile_or_is_an_index() {
    for device in devices() {
        let (x, y) = (device.upload(&[1], &[8u32]).unwrap(), device.poisoned(I64, &[1]).unwrap());
        device.queue().launch(Unsigned.bind(&x, &y)).unwrap();
        assert_eq!(y.to_vec::<i64>().unwrap(), [i64::from(u32::MAX)]);
    }
}

#[kernel]
fn matmul(x: In<2>, w: Weights<2>, y: Out<2>, rows: usize, vectors: [usize; 2]) {
    let [warp, row, col] = threads([2, 8, 4]);
    let m = x.axis(0).blocks(rows).over(row);
    let n = w.axis(0).blocks(32).over(warp).over(col).vector(vectors[0]);
    let mut sums = Var::full((m, n), full(0).cast(y.dtype()));
    for k in x.axis(1).steps(64).stages(2).over(col).vector(vectors[1]) {
        let (x, w) = (x.view((m, k)).stage(), w.view((n, k)).stage());
        sums += dot(x.load(), w, k);
    }
    y.store((m, n), sums.get());
}

/// Integers of any size, or floats so few and small that their products add up exactly.
fn operand(device: &Device, dtype: DType, shape: [usize; 2]) -> Tensor {
    let bytes = (0..shape[0] * shape[1]).map(|at| (at * at * 31 + at * 7 + shape[0]) as u8);
    match dtype.is_float() {
        true => {
            let values: Vec<_> = bytes.map(|byte| f32::from(byte % 29) / 4.0 - 3.0).collect();
            device.upload_as(dtype, &shape, &values).unwrap()
        }
        false => device.upload_bytes(dtype, &shape, &bytes.collect::<Vec<_>>()).unwrap(),
    }
}

#[test]
fn products_of_bytes_are_exact_on_every_device() {
    let [m, n, k] = [19, 37, 208];
    let cases = [
        ([I8, I8, I32], 16, [2, 4]),
        ([U8, I8, I32], 8, [2, 16]),
        ([I8, U8, I32], 8, [4, 4]),
        ([E4M3, E4M3, F32], 16, [2, 4]),
        ([E4M3, E5M2, F32], 24, [2, 8]),
        ([BF16, E4M3, F32], 16, [2, 2]),
    ];
    let tensors = |device: &Device, [x, w, y]: [DType; 3]| {
        [
            operand(device, x, [m, k]),
            operand(device, w, [n, k]),
            device.poisoned(y, &[m, n]).unwrap(),
        ]
    };
    for (target, (dtypes, rows, vectors)) in covering(assembled_targets(), cases) {
        let [x, w, y] = tensors(sim(), dtypes);
        assembles_for(target, &Matmul { rows, vectors }.bind(&x, &w, &y));
    }
    for (device, (dtypes, rows, vectors)) in on_sim_and_another(every_device(), cases) {
        let [x, w, y] = tensors(device, dtypes);
        device.queue().launch(Matmul { rows, vectors }.bind(&x, &w, &y)).unwrap();
        let (x, w) = (x.to_f64().unwrap(), w.to_f64().unwrap());
        let wanted = iproduct!(x.chunks(k), w.chunks(k))
            .map(|(x, w)| x.iter().zip(w).map(|(x, w)| x * w).sum::<f64>());
        let what = format!("{dtypes:?} on {}", device.target());
        assert_eq!(y.to_f64().unwrap(), wanted.collect::<Vec<_>>(), "{what}");
    }
}

fn program(dtype: DType, sums: DType, sm: u32, vectors: [usize; 2]) -> kdsl::Program {
    let [x, y] = [dtype, sums].map(|dtype| TensorSpec::new(dtype, &[64, 64]));
    let call = Matmul { rows: 16, vectors }.bind(x, x, y);
    kdsl::compile(&call.kernel, &call.args, Target::Cuda(sm).into()).unwrap()
}

#[test]
fn each_architecture_gets_its_fastest_instruction() {
    for (dtype, sums, sm, instruction) in [
        (I8, I32, 80, "m16n8k32.row.col.s32.s8.s8.s32"),
        (E4M3, F32, 89, "m16n8k32.row.col.f32.e4m3.e4m3.f32"),
        (E4M3, F32, 80, "m16n8k16.row.col.f32.f16.f16.f32"),
    ] {
        let program = program(dtype, sums, sm, [2, 4]);
        assert!([instruction, "ldmatrix"].iter().all(|word| program.source.contains(word)));
        assert_eq!(program.fallbacks, []);
    }
}

#[test]
fn a_narrow_product_that_misses_the_tensor_cores_says_why() {
    let [fallback] = &program(F16, F32, 90, [4, 2]).fallbacks[..] else { panic!("not just one") };
    assert!(fallback.reason.contains("axis `n` must have `.vector(2)`, not `.vector(4)`"));
    let line = include_str!("types.rs").lines().nth(fallback.at.line() as usize - 1);
    assert_eq!(line.map(str::trim), Some("sums += dot(x.load(), w, k);"));
    assert_eq!(program(F32, F32, 90, [4, 2]).fallbacks, []);
}
