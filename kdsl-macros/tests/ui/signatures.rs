use kdsl_macros::kernel;

#[kernel]
fn returns(x: In<1>) -> Tile {}

#[kernel]
fn generic<T>(x: In<1>) {}

#[kernel]
fn method(&self) {}

#[kernel]
fn pattern((a, b): (usize, usize)) {}

#[kernel]
fn no_rank(x: In) {}

#[kernel]
fn float(eps: f32) {}

#[kernel]
fn wide_scalar(eps: Scalar<f64>) {}

#[kernel]
fn tuned_flag(#[tune(true, false)] fast: bool) {}

#[kernel]
fn nothing_to_try(#[tune()] block: usize) {}

#[kernel]
fn misspelt_shape(x: In<1>, #[tune(|y| 1..y[0])] block: usize) {}

#[kernel]
fn in_place_input(#[in_place(y)] x: In<1>, y: Out<1>) {}

#[kernel]
fn in_place_weights(w: Weights<1>, #[in_place(w)] y: Out<1>) {}

#[kernel(block = 128)]
fn arguments() {}

#[kernel]
fn _2d() {}

#[kernel]
fn borrowed(y: &mut Out<2>) {}

#[kernel]
fn typed(x: In<f32>) {}

fn main() {}
