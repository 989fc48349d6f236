//! WavLM's gated relative position bias: its declaration, and which kernel runs.

mod kernels;
mod reference;
mod rival;

use either::{Either, Left, Right, for_both};

use self::kernels::{GatedRelPosBias, GatedRelPosBiasSimd};
use super::common::{
    QUIET,
    pieces::even_piece,
    teams::{NEVER_STREAM, STREAM_KB, Teams, WORD_BYTES, row_words},
};
use crate::op::*;

/// About this many rows at once keep a GPU busy.
const BUSY_ROWS: usize = 2048;

/// A relative position bias, with each row gated by its query.
///
/// ```text
/// p      = (query_layer + query_bias) · weight + bias, for each head of each token
/// u, r   = the sigmoids of the sums of p's two halves
/// output = (u · (r · eco_a − 1) + 2) · rel_pos
/// ```
///
/// The planned `batch` and `seq` get a specialised kernel. A launch may have any others, which
/// share one kernel for each alignment of a row: four at most. Plan for the largest.
#[operator("gated-rel-pos-bias", onnx = "com.microsoft.GatedRelativePositionBias", refuses(token_offset =
    "the packed form is not supported; pad `query_layer` to [batch, seq, num_heads*head_size]"))]
#[rustfmt::skip]
pub struct Forward {
    #[dynamic] batch: usize,
    #[dynamic] seq: usize,
    num_heads: usize,
    head_size: usize,
    d: usize,
    #[default(DType::F32)] dtype: DType,

    // The sigmoids' arguments have about unit variance: saturated ones would pass a swap of the two.
    #[tensor(dtype[batch, seq, num_heads * head_size])] query_layer: Input,
    #[tensor(dtype[num_heads * head_size], any_float)] #[values(Values::normal(0.25))] query_bias: Input,
    #[tensor(dtype[1, num_heads, seq, seq])] #[values(Values::normal(1.0).quiet_rows(QUIET))] rel_pos: Input,
    #[tensor(dtype[head_size, d])]
    #[values(Values::normal((self.head_size as f64 * (self.d / 2) as f64).sqrt().recip()))] weight: Input,
    #[tensor(dtype[d], any_float)] #[values(Values::normal(0.5 / ((self.d / 2) as f64).sqrt()))] bias: Input,
    #[tensor(dtype[1, num_heads, 1, 1])] eco_a: Input,
    #[tensor(dtype[batch, num_heads, seq, seq])] output: Output,

    #[tune] schedule: Kind,
    #[tune(gpu = [64, 128, 256, 512])] block: usize,
    #[tune(gpu = [2, 4, 8])] lane_words: usize,
    #[tune] sequences: usize,
    #[tune(cpu = [16, 64, 256])] rows_per_block: usize,
    #[tune(cpu = [1, NEVER_STREAM])] stream_kb: usize,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Teams,
    Simd,
}

impl Op for Forward {
    type Cut = Either<GatedRelPosBias, GatedRelPosBiasSimd>;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        let Self { batch, seq, num_heads, head_size, dtype, .. } = *self;
        if t.schedule.by_device(Kind::Teams, Kind::Simd)? == Kind::Simd {
            let bytes =
                [batch, num_heads, seq, seq].into_iter().fold(dtype.size(), usize::saturating_mul);
            let stream = bytes >= t.stream_kb.or(STREAM_KB)? << 10;
            // A block sums `weight` once for all of its rows. A small case needs more blocks, to keep
            // the threads even.
            let rows = t.rows_per_block.or(even_piece(seq, if stream { 128 } else { 32 }))?;
            let sequences = t.sequences.or(batch.clamp(1, 4))?;
            return Ok(Right(GatedRelPosBiasSimd { rows, sequences, stream, any_seq: false }));
        }
        let (words, word) = (row_words(seq.max(1), dtype), WORD_BYTES / dtype.size());
        let Teams { rows, lanes, lane_words } =
            Teams::choose([&t.block, &t.lane_words], words, head_size / 2, 8)?;
        // Sequences share each load of `rel_pos` if their output rows have the same alignment, and
        // enough blocks remain.
        let all_rows = num_heads * seq;
        let suits = |&share: &usize| {
            batch.is_multiple_of(share)
                && all_rows.saturating_mul(batch / share) >= BUSY_ROWS
                && (seq.is_multiple_of(word)
                    || all_rows.saturating_mul(seq).is_multiple_of(2 * word))
        };
        let sequences = t.sequences.or([4, 3, 2].into_iter().find(suits).unwrap_or(1))?;
        let step = lanes * lane_words.min(words.div_ceil(lanes)) * word;
        Ok(Left(GatedRelPosBias { rows, lanes, step, sequences }))
    }

    fn launch(&self, cut: &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs {
            query_layer: query,
            query_bias,
            rel_pos,
            weight,
            bias,
            eco_a,
            output,
            ..
        } = args;
        let any_seq = matches!(query.spec().dims()[1], kdsl::Extent::Dynamic(_));
        let cut = cut.clone().map_right(|kernel| GatedRelPosBiasSimd { any_seq, ..kernel });
        for_both!(cut, kernel => queue.launch(kernel.bind(query, query_bias, rel_pos, weight, bias, eco_a, output)))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let reference = reference::Reference::new(*self, inputs);
        vec![Expect::rows("output", self.seq, move |row, want, bound| {
            reference.output(row, want, bound)
        })]
    }

    fn validate(&self) -> Result<()> {
        let Self { head_size, d, .. } = *self;
        let odd = || {
            format!(
                "`weight` is [{head_size}, {d}], but its `d` should be even: each gate sums a half"
            )
        };
        d.is_multiple_of(2).then_some(()).ok_or_else(|| Error::Invalid(odd()))
    }

    fn rivals(rivals: &mut Rivals<Self>) {
        rivals.push(rival::HANDWRITTEN);
    }

    fn specialises(&self, is_as_planned: bool) -> bool {
        is_as_planned
    }
}
