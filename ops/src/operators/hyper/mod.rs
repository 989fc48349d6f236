//! Hyper-connections, which take the place of a residual add. A token has several streams: `Read`
//! mixes them into a sublayer's input, and `Write` mixes them with its output.

mod kernels;
pub(crate) mod reference;

use self::{
    kernels::{HyperRead, HyperReadBackward, HyperWrite, HyperWriteBackward},
    reference::{Mixer, Shape},
};
use super::{
    common::{exact::near, sums::SumParts},
    linear::{gemm::Fused, product::Product},
};
use crate::op::*;

/// Limited by registers, since each thread holds all of a token's maps.
pub(crate) const MAX_STREAMS: usize = 8;
const ROUNDS: usize = 20;
/// The error allowed, relative to an element's magnitude plus its row's RMS.
const SHARE: f64 = 5e-5;

/// A hyper-connection's three maps for each token, and the input of its sublayer.
///
/// With z the RMS normalisation of a token's streams together, `maps = alpha·tanh(z·phi) + bias`. Its rows are
/// pre, post and then those of res, and `y = preᵀ·x`. It is one launch.
#[operator("hyper-read", backward = ReadBackward)]
#[rustfmt::skip]
pub struct Read {
    tokens: usize,
    width: usize,
    #[default(2)] #[range(..=MAX_STREAMS)] streams: usize,
    /// Drops the tanh. Then pre is σ(pre), post is 2σ(post), and res is 20 Sinkhorn rounds on exp(res).
    #[default(false)] constrained: bool,
    #[default(DType::F32)] dtype: DType,
    #[default(1e-6)] #[range(0.0..)] epsilon: f32,

    #[tensor(dtype[..tokens, streams, width])] #[values(self.activations())] x: Input,
    #[tensor(f32[(streams + 2), streams, streams * width])] #[values(Values::normal(((self.streams * self.width) as f64).powf(-0.5)))] phi: Input,
    #[tensor(f32[3])] #[values(Values::uniform(0.5, 1.5))] alpha: Input,
    #[tensor(f32[(streams + 2), streams])] bias: Input,
    #[tensor(dtype[..tokens, width])] y: Output,
    #[tensor(f32[..tokens, (streams + 2), streams])] maps: Output,

    #[tune(gpu = [32, 64, 128, 256])] block: usize,
}

/// The gradients of a hyper-connection's read, summed in a fixed order.
#[operator("hyper-read-backward")]
#[rustfmt::skip]
pub struct ReadBackward {
    #[shares] forward: Read,
    /// Multiplies `dphi`, `dalpha` and `dbias`, which are contiguous: the inverse of a loss scale.
    #[default(1.0)] parameter_scale: f32,

    #[tensor(dtype[..tokens, streams, width])] #[values(self.forward.values("x"))] x: Input,
    #[tensor(f32[(streams + 2), streams, streams * width])] #[values(self.forward.values("phi"))] phi: Input,
    #[tensor(f32[3])] #[values(self.forward.values("alpha"))] alpha: Input,
    #[tensor(f32[(streams + 2), streams])] bias: Input,
    #[tensor(dtype[..tokens, width])] dy: Input,
    #[tensor(f32[..tokens, (streams + 2), streams])] #[values(Values::normal((self.width as f64).sqrt()))] dmaps: Input,
    /// What to add to, such as the write's own gradient of `x`.
    #[tensor(dtype[..tokens, streams, width])] dx_start: Option<Input>,
    #[tensor(dtype[..tokens, streams, width], in_place = dx_start)] dx: Output,
    #[tensor(f32[(streams + 2), streams, streams * width])] dphi: Output,
    #[tensor(f32[3])] dalpha: Output,
    #[tensor(f32[(streams + 2), streams])] dbias: Output,

    #[tune] dphi_block_m: usize, #[tune] dphi_block_n: usize, #[tune] dphi_block_k: usize,
}

/// A hyper-connection's streams after its sublayer.
///
/// `y = res·x + post ⊗ branch`, with the `maps` of the read and the sublayer's output as `branch`.
#[operator("hyper-write", backward = WriteBackward)]
#[rustfmt::skip]
pub struct Write {
    tokens: usize,
    width: usize,
    #[default(2)] #[range(..=MAX_STREAMS)] streams: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(dtype)] branch_dtype: DType,

    #[tensor(dtype[..tokens, streams, width])] x: Input,
    #[tensor(f32[..tokens, (streams + 2), streams])] maps: Input,
    #[tensor(branch_dtype[..tokens, width])] branch: Input,
    #[tensor(dtype[..tokens, streams, width])] y: Output,

    #[tune(gpu = [32, 64, 128, 256])] block: usize,
}

/// The gradients of a hyper-connection's write.
#[operator("hyper-write-backward")]
#[rustfmt::skip]
pub struct WriteBackward {
    #[shares] forward: Write,

    #[tensor(dtype[..tokens, streams, width])] x: Input,
    #[tensor(f32[..tokens, (streams + 2), streams])] maps: Input,
    #[tensor(branch_dtype[..tokens, width])] branch: Input,
    #[tensor(dtype[..tokens, streams, width])] dy: Input,
    #[tensor(dtype[..tokens, streams, width])] dx: Output,
    #[tensor(f32[..tokens, (streams + 2), streams])] dmaps: Output,
    #[tensor(branch_dtype[..tokens, width])] dbranch: Output,
}

/// The threads for one token. Each computes all the maps, so more threads repeat more work.
fn block(knob: &Knob, target: Target, width: usize) -> Result<usize> {
    if target.is_cuda() {
        knob.multiple(width.div_ceil(16).next_multiple_of(32).min(256), 32)
    } else {
        Ok(32)
    }
}

impl Read {
    /// The third token is small enough for epsilon to matter.
    fn activations(&self) -> Values {
        let Self { tokens, streams, epsilon, .. } = *self;
        let (rows, small) = (
            streams * tokens.min(2)..streams * tokens.min(3),
            f64::from(epsilon).sqrt().clamp(1e-3, 1.0),
        );
        Values::normal(1.0)
            .amended(move |_, drawn| drawn.edited(rows.clone(), |_, _, value| value * small))
    }

    fn mixer<T>(&self, inputs: &HostTensors, then: impl FnOnce(Mixer, &[f64]) -> T) -> T {
        let [x, phi, alpha, bias] =
            &["x", "phi", "alpha", "bias"].map(|name| inputs[name].to_f64());
        let Self { streams, width, constrained, epsilon, .. } = *self;
        then(
            Mixer {
                shape: Shape { streams, width },
                constrained,
                epsilon: epsilon.into(),
                phi,
                alpha,
                bias,
            },
            x,
        )
    }

    /// `phi` with its last dimension split into `[streams, width]`.
    fn by_stream(&self, phi: &Tensor) -> Result<Tensor> {
        phi.reshape(&[self.streams + 2, self.streams, self.streams, self.width])
    }
}

impl Op for Read {
    type Cut = HyperRead;

    fn cut(&self, t: &ReadTunables, _: &mut Workspace) -> Result<HyperRead> {
        Ok(HyperRead {
            constrained: self.constrained,
            block: block(&t.block, t.target, self.width)?,
        })
    }

    fn launch(&self, kernel: &HyperRead, queue: &Queue, args: ReadArgs) -> Result<()> {
        let ReadArgs { x, phi, alpha, bias, y, maps, .. } = args;
        queue.launch(kernel.clone().bind(
            x,
            &self.by_stream(phi)?,
            alpha,
            bias,
            y,
            maps,
            self.epsilon,
        ))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (n, [y, maps]) = (self.streams, self.mixer(inputs, |mixer, x| mixer.read(x)));
        vec![near("y", y, self.width, SHARE), near("maps", maps, n * (n + 2), SHARE)]
    }
}

impl Op for ReadBackward {
    /// The kernel, the product for `dphi`, and the tokens' terms of each parameter.
    type Cut = (HyperReadBackward, Product, [Buffer<2>; 3]);

    fn cut(&self, t: &ReadBackwardTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        let Read { tokens, width, streams: n, constrained, dtype, .. } = self.forward;
        let kernel = HyperReadBackward { constrained, block: block(&t.block, t.target, width)? };
        let blocks = [&t.dphi_block_m, &t.dphi_block_n, &t.dphi_block_k];
        let product = Product::new(
            t.target,
            [n * (n + 2), tokens, n * width],
            [DType::F32, dtype],
            blocks,
            workspace,
        )?;
        let terms =
            [n * (n + 2), 3, n * (n + 2)].map(|len| workspace.scratch(DType::F32, [tokens, len]));
        Ok((kernel, product, terms))
    }

    fn launch(
        &self,
        (kernel, product, terms): &Self::Cut,
        queue: &Queue,
        args: ReadBackwardArgs,
    ) -> Result<()> {
        let ReadBackwardArgs {
            x,
            phi,
            alpha,
            bias,
            dy,
            dmaps,
            dx_start,
            dx,
            dphi,
            dalpha,
            dbias,
            workspace,
        } = args;
        let (Read { tokens, width, streams: n, epsilon, .. }, scale) =
            (self.forward, self.parameter_scale);
        let [of_phi, of_alpha, of_bias] = terms.map(|terms| terms.of(workspace));
        let (of_phi, of_alpha, of_bias, phi) =
            (&of_phi?, &of_alpha?, &of_bias?, &self.by_stream(phi)?);
        let (as_phi, as_bias) = (&of_phi.reshape(dmaps.shape())?, &of_bias.reshape(dmaps.shape())?);
        queue.launch(kernel.clone().bind(
            x, phi, alpha, bias, dy, dmaps, dx_start, dx, as_phi, of_alpha, as_bias, epsilon,
        ))?;
        let (x, dphi) =
            (x.reshape(&[tokens, n * width])?, &dphi.reshape(&[n * (n + 2), n * width])?);
        let scaled = Fused { scale: Some(scale), ..Fused::default() };
        product.launch(
            queue,
            [&of_phi.transpose(0, 1)?, &x.transpose(0, 1)?, dphi],
            scaled,
            workspace,
        )?;
        queue.launch(SumParts.bind(of_alpha, None, dalpha, None, scale))?;
        queue.launch(SumParts.bind(of_bias, None, &dbias.reshape(&[dbias.len()])?, None, scale))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [dy, dmaps] = ["dy", "dmaps"].map(|name| inputs[name].to_f64());
        let [mut dx, parameters @ ..] =
            self.mixer(inputs, |mixer, x| mixer.read_backward(x, &dy, &dmaps));
        let start = inputs.get("dx_start").map_or(Vec::new(), HostTensor::to_f64);
        dx.iter_mut().zip(start).for_each(|(dx, start)| *dx += start);
        let scaled = ["dphi", "dalpha", "dbias"].into_iter().zip(parameters).map(|(name, all)| {
            near(
                name,
                all.iter().map(|one| one * f64::from(self.parameter_scale)).collect(),
                all.len(),
                SHARE,
            )
        });
        scaled.chain([near("dx", dx, self.streams * self.width, SHARE)]).collect()
    }
}

impl Op for Write {
    type Cut = usize;

    fn cut(&self, t: &WriteTunables, _: &mut Workspace) -> Result<usize> {
        block(&t.block, t.target, self.width)
    }

    fn launch(&self, &block: &usize, queue: &Queue, args: WriteArgs) -> Result<()> {
        queue.launch(HyperWrite { block }.bind(args.x, args.maps, args.branch, args.y))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [x, maps, branch] = &["x", "maps", "branch"].map(|name| inputs[name].to_f64());
        let Self { streams, width, .. } = *self;
        vec![near("y", Shape { streams, width }.write([x, maps, branch]), streams * width, SHARE)]
    }
}

impl Op for WriteBackward {
    type Cut = usize;

    fn cut(&self, t: &WriteBackwardTunables, workspace: &mut Workspace) -> Result<usize> {
        self.forward.cut(t, workspace)
    }

    fn launch(&self, &block: &usize, queue: &Queue, args: WriteBackwardArgs) -> Result<()> {
        let WriteBackwardArgs { x, maps, branch, dy, dx, dmaps, dbranch, .. } = args;
        queue.launch(HyperWriteBackward { block }.bind(x, maps, branch, dy, dx, dmaps, dbranch))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [x, maps, branch, dy] =
            &["x", "maps", "branch", "dy"].map(|name| inputs[name].to_f64());
        let Write { streams: n, width, .. } = self.forward;
        let [dx, dmaps, dbranch] =
            Shape { streams: n, width }.write_backward([x, maps, branch], dy);
        vec![
            near("dx", dx, n * width, SHARE),
            near("dmaps", dmaps, n * (n + 2), SHARE),
            near("dbranch", dbranch, width, SHARE),
        ]
    }
}
