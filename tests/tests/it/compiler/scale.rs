//! Very large tensors, and very long kernels.

use kdsl::{Isa, Target, TensorSpec, prelude::*};
use kdsl_runtime::{Handwritten, Language, RawArg, Tensor};
use kdsl_tests::{Work, covering};

use super::devices;

#[kernel]
fn copy_row(x: In<2>, y: Out<1>, row: Scalar<i32>) {
    let [lane] = threads([4]);
    let k = y.axis(0).over(lane).vector(4);
    y.store(k, x.load((row, k)));
}

/// The kernel is compiled for a phantom of 64 GiB, which is then placed so that its last row is a
/// real tensor.
#[test]
fn offsets_past_32_bits_reach_their_element() {
    let (rows, values): (usize, Vec<i32>) = (1 << 30, (0..16).collect());
    let phantom = Tensor::phantom(DType::I32, &[rows, 16]).unwrap();
    for device in devices() {
        let (queue, last) = (device.queue(), device.upload(&[16], &values).unwrap());
        let y = device.poisoned(DType::I32, &[16]).unwrap();
        let call = CopyRow.bind(phantom.spec(), y.spec(), 0);
        let program = kdsl::compile(&call.kernel, &call.args, queue.options()).unwrap();
        let language = if device.target().is_cuda() { Language::Cuda } else { Language::C };
        let kernel = Handwritten::new(language, program.source, &program.entry);
        let first = last.address().wrapping_sub(64 * (rows as u64 - 1));
        let args = [RawArg::U64(first), RawArg::Out("y", &y), RawArg::I32(rows as i32 - 1)];
        let grid = kdsl_runtime::Grid::new(1, program.threads as u32);
        // SAFETY: the kernel reads only the last row, which is `last`.
        unsafe { queue.launch_raw(&kernel, grid, &args) }.unwrap();
        assert_eq!(y.to_vec::<i32>().unwrap(), values);
    }
}

#[test]
fn offsets_that_fit_stay_32_bit() {
    let wide = |rows: usize| {
        let spec = |shape: &[usize]| TensorSpec::new(DType::I32, shape);
        let call = CopyRow.bind(spec(&[rows, 16]), spec(&[16]), 0);
        let program = kdsl::compile(&call.kernel, &call.args, Target::Cuda(90).into()).unwrap();
        program.source.contains("long long")
    };
    assert_eq!([1 << 26, 1 << 27].map(wide), [false, true]);
}

#[kernel]
fn many_arrays(x: In<1>, y: Out<1>) {
    let i = x.axis(0);
    let rows: Vec<Tile> = (0..100).map(|at: usize| x.load(i) + at).collect();
    y.store(0, rows.iter().fold(full(0.0), |sum, &row| sum + (row - row.max(i)).sum(i)));
}

#[test]
fn a_processors_stack_holds_only_so_many_tiles() {
    let spec = |len| TensorSpec::new(DType::F32, &[len]);
    let call = ManyArrays.bind(spec(1024), spec(1));
    let program = kdsl::compile(&call.kernel, &call.args, Target::Cpu(Isa::Avx2).into()).unwrap();
    assert!(program.shared_bytes >= (400 - 256) << 10, "{}", program.shared_bytes);
}

#[test]
fn a_long_kernel_of_any_kind_compiles() {
    for (work, target) in covering(Work::ALL, [Target::Cuda(90), Target::Cpu(Isa::Avx2)]) {
        let source = work.compile(500, target).unwrap().source;
        assert!(source.len() > work.compile(50, target).unwrap().source.len());
    }
}
