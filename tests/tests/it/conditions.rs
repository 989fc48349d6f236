//! `when`, reversed blocks, and memory that is stored a piece at a time.

use kdsl::{Target, TensorSpec, prelude::*};
use kdsl_tests::{cpu, sim};

/// Each piece of four is doubled if it begins before 6, and gets its block's number added.
#[kernel]
fn mark_pieces(x: In<1>, y: Out<1>, by_element: bool) {
    let [lane] = threads([4]);
    let i = x.axis(0).blocks_reversed(4).over(lane);
    let piece = View::zeros(i);
    let position = if by_element { i.index() } else { i.start() };
    when(position.lt(6), || piece.store(x.load(i)));
    y.store(i, piece.load() + x.load(i) + i.block().f32());
}

#[test]
fn only_some_blocks_run_the_body_and_the_first_has_the_last_piece() {
    for device in [cpu(), sim(80)] {
        let x = device.upload(&[10], &[10f32; 10]).unwrap();
        let y = device.poisoned(DType::F32, &[10]).unwrap();
        for x in [x.dynamic(0).unwrap(), x] {
            device.queue().launch(MarkPieces { by_element: false }.bind(&x, &y)).unwrap();
            assert_eq!(y.to_f64().unwrap(), [22., 22., 22., 22., 21., 21., 21., 21., 10., 10.]);
        }
    }
}

#[test]
fn a_condition_that_differs_by_thread_is_refused() {
    let vector = TensorSpec::new(DType::F32, &[10]);
    let call = MarkPieces { by_element: true }.bind(vector, vector);
    let error = kdsl::compile(&call.kernel, &call.args, Target::Cuda(80).into()).unwrap_err();
    assert!(error.to_string().contains("`select` chooses by element"), "{error}");
}
