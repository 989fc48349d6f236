//! Streaming stores, which may change nothing but speed.

use kdsl::{Isa, Target, prelude::*};
use kdsl_runtime::{Recording, Result, Tensor};
use kdsl_tests::cpu;

use super::SM_90;

#[kernel]
fn copy_rows(x: In<2>, y: Out<2>, bytes: usize) {
    let row = x.axis(0).blocks(2);
    let column = x.axis(1).aligned_to(y.view((row, 0))).vector(4);
    y.streaming(bytes).store((row, column), x.load((row, column)));
}

#[test]
fn a_streamed_row_is_written_to_its_ends_and_no_further() -> Result<()> {
    let device = cpu();
    // Rows begin at every place in a cache line, from bases that are and aren't a vector's start.
    for (dtype, start, len) in [(DType::F32, 0, 290), (DType::F32, 4, 77), (DType::BF16, 8, 283)] {
        let (x, wide) = (device.random(dtype, &[33, len], 1)?, device.zeros(dtype, &[33, 301])?);
        device.queue().launch(CopyRows { bytes: 0 }.bind(&x, &wide.narrow(1, start, len)?))?;
        let want = device.zeros(dtype, &[33, 301])?;
        want.narrow(1, start, len)?.write_bytes(&x.to_bytes()?)?;
        assert!(wide.to_bytes()? == want.to_bytes()?);
    }
    Ok(())
}

#[test]
fn only_a_large_tensor_streams_and_a_fence_follows() -> Result<()> {
    let source = |target: Target, rows: usize, dynamic: bool| {
        let [x, y] = [(); 2].map(|()| {
            let tensor = Tensor::phantom(DType::F32, &[rows, 256]).unwrap();
            if dynamic { tensor.dynamic(0).unwrap() } else { tensor }
        });
        let call = CopyRows { bytes: 8 << 10 }.bind(&x, &y);
        let recording = Recording::of(target, |queue| queue.launch(call)).unwrap();
        cpu().cache().warm([&recording]).unwrap();
        recording.launches().next().unwrap().source().to_owned()
    };
    let streams = |source: String| ["vmovnt", "sfence"].map(|word| source.contains(word));
    let avx2 = Target::Cpu(Isa::Avx2);
    assert_eq!(streams(source(avx2, 8, false)), [true; 2]);
    for (target, rows) in [(avx2, 7), (Target::Cpu(Isa::Generic), 8), (SM_90, 8)] {
        assert_eq!(streams(source(target, rows, false)), [false; 2]);
    }
    assert!(source(Target::Cpu(Isa::Avx512), 1, true).contains("if (y_dim0 >= 8) {"));
    Ok(())
}
