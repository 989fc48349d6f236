//! `when`, reversed blocks, and memory that is stored a piece at a time.

use kdsl::prelude::*;

use super::devices;

/// Each piece of four is doubled if it begins before 6, and gets its block's number added.
#[kernel]
fn mark_pieces(x: In<1>, y: Out<1>) {
    let [lane] = threads([4]);
    let i = x.axis(0).blocks_reversed(4).over(lane);
    let piece = View::zeros(i);
    when(i.start().lt(6), || piece.store(x.load(i)));
    y.store(i, piece.load() + x.load(i) + i.block().f32());
}

#[test]
fn only_some_blocks_run_the_body_and_the_first_has_the_last_piece() {
    for device in devices() {
        let x = device.upload(&[10], &[10f32; 10]).unwrap();
        let y = device.poisoned(DType::F32, &[10]).unwrap();
        for x in [x.dynamic(0).unwrap(), x] {
            device.queue().launch(MarkPieces.bind(&x, &y)).unwrap();
            assert_eq!(y.to_f64().unwrap(), [22., 22., 22., 22., 21., 21., 21., 21., 10., 10.]);
        }
    }
}
