//! A 2-D convolution in NHWC, as an implicit GEMM on tensor cores.
//!
//! `cargo run --release --example conv2d -- check all --device sim`

use kdsl::prelude::*;
use kdsl_ops::{command::Command, op::*};

/// The channels that one iteration sums over.
const STEP: usize = 32;

/// M is an image's output pixels, N the filters, and K the filter's taps times the channels.
#[kernel]
pub fn conv2d(x: In<4>, w: Weights<4>, y: Out<4>, stride: usize, pad: usize) {
    let [warp_m, warp_n, row, col] = threads([2, 2, 8, 4]);
    let (side, channels, width) = (w.dim(1), w.dim(3), y.dim(2));
    let image = x.axis(0).blocks(1);
    let pixel = axis(y.dim(1) * width).blocks(64).over(warp_m).over(row);
    let filter = w.axis(0).blocks(64).over(warp_n).over(col).vector(2);
    let (oy, ox) = (pixel / width, pixel % width);
    let mut sums = Var::zeros((image, pixel, filter));
    for k in axis(side * side * channels).steps(STEP).stages(3).over(col).vector(2) {
        // `STEP` divides `channels`, so a step's channels are consecutive and are copied whole.
        let (tap, channel) = (k / channels, k % channels);
        let (ky, kx) = (tap / side, tap % side);
        // Pixels outside the image load as zeros, which is the padding.
        let patch =
            x.view((image, oy * stride + ky - pad, ox * stride + kx - pad, channel)).stage();
        sums += dot(patch.load(), w.view((filter, ky, kx, channel)).stage(), k);
    }
    y.store((image, oy, ox, filter), sums.get());
}

/// Convolves square images with square filters.
#[operator("conv2d")]
#[rustfmt::skip]
pub struct Convolution {
    #[dynamic] #[example(1, 2)] batch: usize,
    #[default(9)] size: usize,
    #[default(64)] channels: usize,
    #[default(24)] filters: usize,
    #[default(3)] side: usize,
    #[default(2)] stride: usize,
    #[default(1)] #[range(0..=16)] pad: usize,
    #[tensor(f16[batch, size, size, channels])] x: Input,
    #[tensor(f16[filters, side, side, channels])] weight: Input,
    // `adjust` gives its real height and width.
    #[tensor(f16[batch, size, size, filters])] y: Output,
}

impl Convolution {
    fn output_size(&self) -> usize {
        (self.size + 2 * self.pad).saturating_sub(self.side) / self.stride + 1
    }
}

impl Op for Convolution {
    type Cut = Conv2d;

    fn validate(&self) -> Result<()> {
        if self.side > self.size + 2 * self.pad || !self.channels.is_multiple_of(STEP) {
            let wanted = format!("`side` must fit the padded image, and {STEP} divide `channels`");
            return Err(Error::Invalid(wanted));
        }
        Ok(())
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        if tensor == "y" {
            shape[1..3].fill(self.output_size());
        }
        Ok(())
    }

    fn cut(&self, _: &ConvolutionTunables, _: &mut Workspace) -> Result<Conv2d> {
        Ok(Conv2d { stride: self.stride, pad: self.pad })
    }

    fn launch(&self, kernel: &Conv2d, queue: &Queue, args: ConvolutionArgs) -> Result<()> {
        queue.launch(kernel.clone().bind(args.x, args.weight, args.y))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (x, weight) = (inputs["x"].to_f64(), inputs["weight"].to_f64());
        let (Self { size, channels, filters, side, stride, pad, .. }, out) =
            (*self, self.output_size());
        let input =
            move |at: usize, tap: usize| (at * stride + tap).checked_sub(pad).filter(|&i| i < size);
        vec![Expect::each("y", move |at| {
            let (filter, pixel) = (at % filters, at / filters);
            let (image, oy, ox) = (pixel / out / out, pixel / out % out, pixel % out);
            let (mut sum, mut magnitude) = (0.0, 0.0);
            for tap in 0..side * side {
                let Some((iy, ix)) = input(oy, tap / side).zip(input(ox, tap % side)) else {
                    continue;
                };
                let x = &x[((image * size + iy) * size + ix) * channels..][..channels];
                let weight = &weight[(filter * side * side + tap) * channels..][..channels];
                for term in x.iter().zip(weight).map(|(x, weight)| x * weight) {
                    (sum, magnitude) = (sum + term, magnitude + term.abs());
                }
            }
            (sum, 2e-6 * magnitude)
        })]
    }
}

fn main() -> std::process::ExitCode {
    Command::new().operator::<Convolution>().run()
}
