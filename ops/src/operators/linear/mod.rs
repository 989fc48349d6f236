//! A linear layer, with a dense or a quantised weight.

pub(crate) mod blocks;
mod dense_cpu;
mod dense_gpu;
pub(super) mod epilogue;
pub(super) mod gemm;
pub(super) mod inputs;
pub(super) mod packed;
pub(super) mod product;
mod quant;
mod quantised;
pub(crate) mod reference;
mod rival;
pub(super) mod rounded;
mod schedule;
pub(super) mod wgmma;

pub(super) use self::dense_gpu::Tiling;
pub use self::{
    epilogue::Activation,
    quant::{Format, Quant},
};
use self::{gemm::Fused, schedule::Kernels};
use super::common::handwritten::cublas::Cublas;
use crate::op::*;

/// Each power of two of rows up to this one gets a schedule of its own.
const LAST_BUCKET: usize = 512;
/// Far above any memory, and low enough that the sizes of buffers can't overflow.
const MAX_ELEMENTS: usize = 1 << 40;

/// A linear layer with its bias and activation, on dense or quantised weights.
///
/// `y = epilogue(activation(prologue(x)·weightᵀ + bias))`. A launch picks its schedule by its
/// number of rows, so a layer compiles at most one for each power of two. Pinned tunables apply to
/// them all, and the plan reports the tunables for `m` rows. A quantised weight is
/// [packed](Planned::pack) first.
#[operator("linear", backward = super::linear_backward::Backward)]
#[rustfmt::skip]
pub struct Forward {
    #[up_to] m: usize,
    k: usize,
    n: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(dtype)] w_dtype: Format,
    #[default(Activation::None)] activation: Activation,
    /// With a quantised weight, whether `x` must not be rounded to int8 or bf16.
    #[default(false)] exact: bool,
    /// Applied to `x`, whose type its result is rounded to.
    #[added] #[default(Formula::X)] prologue: Formula,
    /// Applied last.
    #[added] #[default(Formula::X)] epilogue: Formula,

    #[tensor(dtype[..m, k])] #[values(inputs::activations(*self))] x: Input,
    #[tensor(w_dtype[n, k], packed)] #[values(inputs::weights(self.w_dtype, self.k))] weight: Input,
    #[tensor(dtype[n], any_float)] #[values(Values::normal(0.25))] bias: Option<Input>,
    #[tensor(dtype[..m, k], any_float, of = prologue)] #[tensor(dtype[..m, n], any_float, of = epilogue)] a: Input,
    #[tensor(dtype[..m, k], any_float, of = prologue)] #[tensor(dtype[..m, n], any_float, of = epilogue)] b: Input,
    #[tensor(dtype[..m, k], any_float, of = prologue)] #[tensor(dtype[..m, n], any_float, of = epilogue)] c: Input,
    #[tensor(dtype[..m, k], any_float, of = prologue)] #[tensor(dtype[..m, n], any_float, of = epilogue)] d: Input,
    #[tensor(dtype[..m, n])] y: Output,
    /// For a backward pass: the sums and the bias, before the activation and the epilogue.
    #[tensor(dtype[..m, n])] saved: Option<Output>,

    #[tune] schedule: schedule::Kind,
    #[tune] block_m: usize, #[tune] block_n: usize, #[tune] block_k: usize, #[tune] tokens: usize,
    #[tune] rows: usize, #[tune] warps: usize, #[tune] stages: usize, #[tune] splits: usize,
    #[tune] loads: usize, #[tune] blocks_per_sm: usize, #[tune] cluster: usize,
}

#[derive(Clone, Debug)]
pub struct Cut {
    /// The kernels for each range of row counts, with the most rows that they serve, in rising
    /// order.
    buckets: Vec<(usize, Kernels)>,
    target: Target,
    /// The activation, followed by the layer's own epilogue.
    epilogue: Formula,
}

impl Op for Forward {
    type Cut = Cut;

    fn cut(&self, t: &ForwardTunables, workspace: &mut Workspace) -> Result<Cut> {
        let Self { m, k, n, .. } = *self;
        if (k * n).max(m * k.max(n)) > MAX_ELEMENTS {
            return Err(Error::Limit(format!("a layer of {m} × {k} × {n} is too large")));
        }
        let fewer = (0..=LAST_BUCKET.ilog2()).map(|power| 1 << power).take_while(|&rows| rows < m);
        let unreported = Self::knobs(&t.schedule.unreported());
        let buckets = fewer.map(|rows| (rows, &unreported)).chain([(m.max(1), t)]);
        let buckets = buckets.map(|(m, t)| Ok((m, Kernels::choose(Self { m, ..*self }, t)?)));
        let buckets = buckets.collect::<Result<Vec<_>>>()?;
        // The buckets share one workspace, in which only dense schedules keep counters.
        let bytes = buckets.iter().map(|(_, kernels)| kernels.workspace_bytes()).max().unwrap_or(0);
        let quant = self.w_dtype.quant();
        let counters = if quant.is_none() { bytes.min(gemm::COUNTER_BYTES) } else { 0 };
        workspace.counter(DType::U8, [counters]);
        workspace.scratch(DType::U8, [bytes - counters]);
        Ok(Cut {
            buckets,
            epilogue: self.activation.formula().then(self.epilogue),
            target: t.target,
        })
    }

    fn launch(&self, cut: &Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, weight, bias, a, b, c, d, y, saved, workspace } = args;
        let words =
            self.w_dtype.packing(self.k).map(|of| of.words(cut.target, [1, self.n], weight));
        let (m, words) = (x.shape()[0], words.transpose()?);
        let (_, kernels) = &cut.buckets[cut.buckets.partition_point(|&(most, _)| most < m)];
        let (operands, Self { prologue, .. }) = (Operands::new([a, b, c, d])?, *self);
        let fused = Fused {
            prologue,
            scale: None,
            bias,
            saved,
            epilogue: cut.epilogue,
            operands: operands.get(),
            accumulate: false,
        };
        match m {
            0 => Ok(()),
            _ => kernels.launch(queue, [x, words.as_ref().unwrap_or(weight), y], fused, workspace),
        }
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (sums, slack) = reference::sums(self, inputs);
        let (want, bound) = reference::finished(self, inputs, (sums.clone(), slack.clone()));
        vec![Expect::bounded("y", want, bound), Expect::bounded("saved", sums, slack)]
    }

    fn validate(&self) -> Result<()> {
        self.prologue.check_apart(self.epilogue)?;
        self.adjust("weight", &mut [self.n, self.k])
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        schedule::candidates(*self, t)
    }

    fn rivals(rivals: &mut Rivals<Self>) {
        rivals.push(rival::HANDWRITTEN);
        Cublas::BOTH.into_iter().for_each(|rival| rivals.push(rival));
    }

    fn flops(&self) -> Option<f64> {
        Some(2.0 * self.m as f64 * self.k as f64 * self.n as f64)
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        if tensor == "weight" { self.w_dtype.adjust(shape) } else { Ok(()) }
    }

    fn packed_bytes(&self, cut: &Cut, _: &str) -> usize {
        self.w_dtype.packing(self.k).map_or(0, |packing| packing.bytes(cut.target, self.n))
    }

    fn pack(
        &self,
        _: &Cut,
        queue: &Queue,
        _: &str,
        weight: &Tensor,
        packed: &Tensor,
    ) -> Result<()> {
        self.w_dtype.packing(self.k).map_or(Ok(()), |packing| packing.pack(queue, weight, packed))
    }
}
