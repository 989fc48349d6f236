//! The gradients of a dense linear layer.

mod kernels;

use itertools::izip;
use kdsl::{Extent, MAX_DIM};

use self::kernels::{BiasGradient, COLUMNS};
use super::{
    common::exact::{Matrix, roundoff},
    linear::{
        Activation,
        gemm::Fused,
        product::{Blocks, Product},
        reference::activated,
    },
};
use crate::op::*;

/// A dense linear layer's gradients, summed in a fixed order.
///
/// With an activation it takes the sums that the forward pass `saved`.
#[operator("linear-backward")]
#[rustfmt::skip]
pub struct Backward {
    #[up_to] #[range(1..)] m: usize,
    k: usize,
    n: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(dtype)] w_dtype: DType,
    #[default(Activation::None)] activation: Activation,
    /// Multiplies `dweight` and `dbias`, and not `dx`: the inverse of a loss scale.
    #[default(1.0)] parameter_scale: f32,

    #[tensor(dtype[..m, k])] x: Input,
    #[tensor(w_dtype[n, k])] #[values(Values::normal((self.n as f64).powf(-0.5)))] weight: Input,
    #[tensor(dtype[..m, n], when(activation in [Activation::Gelu, Activation::GeluTanh]))] saved: Input,
    #[tensor(dtype[..m, n])] dy: Input,
    #[tensor(dtype[..m, k], usual)] dx: Option<Output>,
    #[tensor(f32[n, k])] dweight: Output,
    #[tensor(f32[n], usual)] dbias: Option<Output>,

    #[tune] dx_block_m: usize, #[tune] dx_block_n: usize, #[tune] dx_block_k: usize,
    #[tune] dw_block_m: usize, #[tune] dw_block_n: usize, #[tune] dw_block_k: usize,
}

#[derive(Clone, Debug)]
pub struct Cut {
    dx: Product,
    dweight: Product,
    /// The activation's derivative, and the gradient of its argument.
    slope: Formula,
    dsums: Option<Buffer<2>>,
    /// The blocks' partial sums of `dbias`, and a count of finished blocks for each tile of
    /// columns.
    parts: Buffer<2>,
    arrived: Buffer<1>,
}

fn blocks(t: &BackwardTunables) -> [Blocks<'_>; 2] {
    [[&t.dx_block_m, &t.dx_block_n, &t.dx_block_k], [&t.dw_block_m, &t.dw_block_n, &t.dw_block_k]]
}

impl Op for Backward {
    type Cut = Cut;

    fn cut(&self, t: &BackwardTunables, workspace: &mut Workspace) -> Result<Cut> {
        let (Self { m, k, n, dtype, w_dtype, activation, .. }, [dx, dw]) = (*self, blocks(t));
        // Rounding m up gives plans for similar m the same kernels, so an export serves them with
        // one case.
        let m = m.next_power_of_two().min(MAX_DIM);
        Ok(Cut {
            arrived: workspace.counter(DType::I32, [n.div_ceil(COLUMNS)]),
            dx: Product::new(t.target, [m, n, k], [dtype, w_dtype], dx, workspace)?,
            dweight: Product::for_weights(t.target, [n, m, k], [dtype; 2], dw, workspace)?,
            parts: workspace.scratch(DType::F32, [m.div_ceil(128).min(64), n]),
            slope: activation.formula().derivative(Formula::X),
            dsums: (activation != Activation::None).then(|| workspace.scratch(dtype, [m, n])),
        })
    }

    fn launch(&self, cut: &Cut, queue: &Queue, args: BackwardArgs) -> Result<()> {
        let BackwardArgs { x, weight, saved, dy, dx, dweight, dbias, workspace } = args;
        let like_dy = |all: Buffer<2>| {
            let own = all.shortened(0, dy.shape()[0]).of(workspace)?;
            if matches!(dy.spec().dims()[0], Extent::Static(_)) { Ok(own) } else { own.dynamic(0) }
        };
        let (dsums, scale) = (cut.dsums.map(like_dy).transpose()?, self.parameter_scale);
        if dsums.is_some() || dbias.is_some() {
            let (parts, arrived) = (&cut.parts.of(workspace)?, &cut.arrived.of(workspace)?);
            let kernel = BiasGradient { slope: cut.slope };
            queue.launch(kernel.bind(dy, saved, dsums.as_ref(), dbias, parts, arrived, scale))?;
        }
        let (dsums, plain) = (dsums.as_ref().unwrap_or(dy), Fused::default());
        let operands = [&dsums.transpose(0, 1)?, &x.transpose(0, 1)?, dweight];
        cut.dweight.launch(queue, operands, Fused { scale: Some(scale), ..plain }, workspace)?;
        let Some(dx) = dx else { return Ok(()) };
        cut.dx.launch(queue, [dsums, &weight.transpose(0, 1)?, dx], plain, workspace)
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [x, weight, mut dsums] = ["x", "weight", "dy"].map(|name| inputs[name].to_f64());
        // The error of the derivative in f32, and that plus the error of rounding to `dtype`.
        let (mut of_slope, mut slack) = (vec![0.0; dsums.len()], vec![0.0; dsums.len()]);
        let saved = inputs.get("saved").map_or(Vec::new(), HostTensor::to_f64);
        for (dy, of_slope, slack, saved) in izip!(&mut dsums, &mut of_slope, &mut slack, saved) {
            *of_slope = 1e-6 * dy.abs();
            *dy *= activated(self.activation, saved).1;
            *slack = *of_slope + roundoff(self.dtype) * dy.abs();
        }
        let (dsums, scale) = (Matrix::new(&dsums, self.n), self.parameter_scale.into());
        let all = [
            ("dx", dsums.bounded_times(&slack, Matrix::new(&weight, self.k), 1.0)),
            ("dweight", dsums.transposed().bounded_times(&slack, Matrix::new(&x, self.k), scale)),
            ("dbias", dsums.transposed().bounded_sums(&of_slope, scale)),
        ];
        all.map(|(name, (want, bound))| Expect::bounded(name, want, bound)).into()
    }

    /// Whole tiles of rows then need no masks.
    fn specialises(&self, is_as_planned: bool) -> bool {
        is_as_planned && self.m.is_multiple_of(128)
    }

    fn candidates(&self, t: &BackwardTunables) -> Vec<Tunables> {
        Product::candidates(t.target, &blocks(t))
    }

    /// Both products, though a first layer may leave `dx` out.
    fn flops(&self) -> Option<f64> {
        Some(4.0 * self.m as f64 * self.k as f64 * self.n as f64)
    }
}
