//! Skip-RMSNorm: its declaration, and which kernel runs. No choice depends on the number of rows.

mod kernels;
pub(super) mod reference;
mod rival;
#[cfg(test)]
mod tests;

use either::{Either, Left, Right, for_both};

use self::kernels::{SkipRmsnorm, SkipRmsnormTwoPass};
use super::common::{
    norm::{self, Form},
    teams::*,
};
use crate::op::*;

/// The threads of a block for a long row. Each then gets 128 registers.
const LONG_BLOCK: usize = 512;
/// The most floats of a row that a thread holds without spilling.
const MOST_HELD: usize = 48;
/// The floats that it holds of a short row: enough loads in flight to hide their latency.
const USUAL_HELD: usize = 16;
const ONLY: &str = "it gives only `output` and `residual`";

/// A residual add and RMSNorm, in one pass.
///
/// `residual = prologue(input) + skip + bias`; `output = epilogue(residual / √(mean(residual²) + epsilon) · gamma)`.
#[operator("skip-rmsnorm", onnx = "com.microsoft.SkipSimplifiedLayerNormalization",
    backward = super::skip_rmsnorm_backward::Backward,
    refuses(beta = "RMSNorm has no shift, which is SkipLayerNormalization's", mean = ONLY, inv_std_var = ONLY))]
#[rustfmt::skip]
pub struct Forward {
    #[dynamic] rows: usize,
    hidden: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(1e-12)] #[range(0.0..)] epsilon: f32,
    #[follows(dtype)] gamma_dtype: AnyFloat,
    #[follows(dtype)] #[one_of(dtype, f32)] skip_dtype: AnyFloat,
    #[follows(skip_dtype)] #[one_of(dtype, f32)] residual_dtype: AnyFloat,
    #[added] #[default(Formula::X)] prologue: Formula,
    #[added] #[default(Formula::X)] epilogue: Formula,

    #[tensor(dtype[..rows, hidden])] #[values(norm::quiet(self.rows, self.epsilon, 1.0))] input: Input,
    #[tensor(skip_dtype[..rows, hidden], broadcast)] #[values(norm::quiet(self.rows, self.epsilon, 0.0))] skip: Input,
    #[tensor(gamma_dtype[hidden])] #[values(Values::uniform(0.5, 1.5))] gamma: Input,
    #[tensor(dtype[hidden], any_float)] #[values(Values::normal(0.25))] bias: Option<Input>,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] a: Input,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] b: Input,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] c: Input,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] d: Input,
    #[tensor(dtype[..rows, hidden], in_place = input)] output: Output,
    #[tensor(residual_dtype[..rows, hidden], in_place = skip, usual)] residual: Option<Output>,

    #[tune] schedule: Passes,
    #[tune(gpu = [128, 256, 512, 1024])] block: usize,
    #[tune(gpu = [1, 2, 4])] lane_words: usize,
    #[tune] cluster: usize,
    #[tune(cpu = [1, 4, 16])] rows_per_block: usize,
    #[tune(cpu = [1, NEVER_STREAM])] stream_kb: usize,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Passes {
    OnePass,
    TwoPass,
}

impl Op for Forward {
    type Cut = Either<SkipRmsnorm, SkipRmsnormTwoPass>;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        let (words, word) = (row_words(self.hidden, self.dtype), WORD_BYTES / self.dtype.size());
        let block = t.block.pinned().unwrap_or(LONG_BLOCK).clamp(1, MAX_BLOCK);
        let blocks = words.div_ceil(block.min(LONG_BLOCK) * (MOST_HELD / word)).next_power_of_two();
        let (most_blocks, on_gpu) =
            (if t.target.has_clusters() { 8 } else { 1 }, t.target.is_cuda());
        let own = [&t.block, &t.lane_words, &t.cluster, &t.rows_per_block, &t.stream_kb];
        let one_pass = Schedule::new(Passes::OnePass, &own)
            .needs("a row that fits in registers", !on_gpu || blocks <= most_blocks)
            .needs("a row that fits in cache", on_gpu || self.hidden <= 1 << 22);
        let two_pass = Schedule::new(Passes::TwoPass, &own[..2]);
        let form = Form { prologue: self.prologue, epilogue: self.epilogue, repeat_skip: false };
        let one = SkipRmsnorm { rows: 1, lanes: 1, cluster: 1, stream_bytes: 0, form };
        let two = |lanes, step| Right(SkipRmsnormTwoPass { lanes, step, form });
        Ok(match (t.schedule.choose(&[one_pass, two_pass], Passes::OnePass)?, on_gpu) {
            (Passes::OnePass, true) => {
                let cluster = t.cluster.or(blocks)?;
                let words = words.div_ceil(cluster);
                let usual = words.div_ceil(block).max(USUAL_HELD / word);
                let Teams { rows, lanes, .. } =
                    Teams::choose([&t.block, &t.lane_words], words, 1, usual)?;
                Left(SkipRmsnorm { rows, lanes, cluster, ..one })
            }
            // Short rows share a CPU's block, where the latency of one's sum hides behind the others.
            (Passes::OnePass, false) => {
                let rows = t.rows_per_block.or((1024 / self.hidden).clamp(1, 8))?;
                Left(SkipRmsnorm { rows, stream_bytes: t.stream_kb.or(STREAM_KB)? << 10, ..one })
            }
            (Passes::TwoPass, true) => {
                let lanes = t.block.or(words.next_multiple_of(32).min(MAX_BLOCK))?;
                two(lanes, lanes * t.lane_words.at_most(8 / word, words.div_ceil(lanes))? * word)
            }
            (Passes::TwoPass, false) => two(1, t.target.vector_bytes()),
        })
    }

    fn launch(&self, cut: &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { input, skip, gamma, bias, a, b, c, d, output, residual, .. } = args;
        let (mut cut, operands) = (cut.clone(), Operands::new([a, b, c, d])?);
        for_both!(&mut cut, kernel => kernel.form.repeat_skip = skip.shape() != input.shape());
        for_both!(cut, kernel => queue.launch(kernel.bind(input, skip, gamma, bias, operands.get(), output, residual, self.epsilon)))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let residual = Expect::rows("residual", self.hidden, norm::sum(self.prologue, inputs));
        vec![Expect::rows("output", self.hidden, reference::output(*self, inputs)), residual]
    }

    fn validate(&self) -> Result<()> {
        self.prologue.check_apart(self.epilogue)
    }

    fn rivals(rivals: &mut Rivals<Self>) {
        rivals.push(rival::HANDWRITTEN);
    }
}
