//! Rotary position embedding, with the write into a paged KV cache.

mod kernels;
mod reference;

use super::common::{QUIET, paged::Paging};
use crate::op::*;

/// Rotates queries and keys by their positions, and writes the keys and values into a paged cache.
///
/// With `q_norm` and `k_norm`, each head is RMS-normalised first. `q`, `k` and `v` may be slices of
/// one projection.
#[operator("rope")]
#[rustfmt::skip]
pub struct Forward {
    batch: usize,
    heads: usize,
    head_dim: usize,
    /// The most pages of a sequence.
    seq_pages: usize,
    #[follows(heads)] kv_heads: usize,
    /// Whether `starts` says which rows each sequence has. Otherwise each has one.
    #[default(false)] ragged: bool,
    #[dynamic] #[follows(batch)] tokens: usize,
    #[default(16)] page_size: usize,
    /// The pages of the cache. 0 stands for `batch·seq_pages`.
    #[default(0)] #[range(0..)] pages: usize,
    #[default(DType::F16)] dtype: DType,
    /// Whether the two elements that rotate together are adjacent, and not half a head apart.
    #[default(false)] interleaved: bool,
    #[default(1e-6)] #[range(0.0..)] epsilon: f32,

    #[tensor(dtype[tokens, heads, head_dim])] #[values(Values::normal(1.0).quiet_rows(QUIET))] q: Input,
    #[tensor(dtype[tokens, kv_heads, head_dim])] k: Input,
    #[tensor(dtype[tokens, kv_heads, head_dim])] v: Input,
    /// Each pair's rotation, in radians per position.
    #[tensor(f32[head_dim])] #[values(reference::frequencies(self.head_dim))] frequencies: Input,
    #[tensor(dtype[head_dim], any_float)] #[values(Values::uniform(0.5, 1.5))] q_norm: Option<Input>,
    #[tensor(dtype[head_dim], any_float)] #[values(Values::uniform(0.5, 1.5))] k_norm: Option<Input>,
    #[tensor(i32[batch, seq_pages])] #[values(Values::distinct(self.paging().pages()))] table: Input,
    #[tensor(i32[batch])] #[values(self.paging().lengths())] lengths: Input,
    #[tensor(i32[1], when(ragged in [true]))] #[values(self.paging().starts())] starts: Input,
    #[tensor(dtype[pages, kv_heads, page_size, head_dim])] k_cache: State,
    #[tensor(dtype[pages, kv_heads, page_size, head_dim])] v_cache: State,
    #[tensor(dtype[tokens, heads, head_dim], in_place = q)] rotated: Output,

    #[tune(gpu = [64, 128, 256])] block: usize,
    #[tune(cpu = [4, 16, 64])] rows_per_block: usize,
}

impl Forward {
    fn paging(&self) -> Paging {
        let Self { batch, tokens, ragged, seq_pages, page_size, pages, .. } = *self;
        Paging { batch, tokens, ragged, seq_pages, page_size, pages }
    }
}

impl Op for Forward {
    type Cut = kernels::Rope;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        let (block, rows) = match t.target.is_cuda() {
            true => (t.block.multiple(128, 32)?, 1),
            false => (1, t.rows_per_block.or(16)?),
        };
        Ok(kernels::Rope { interleaved: self.interleaved, block, rows })
    }

    fn launch(&self, kernel: &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { q, k, v, frequencies, q_norm, k_norm, table, lengths, starts, .. } = args;
        self.paging().check_rows(q)?;
        queue.launch(kernel.clone().bind(
            q,
            k,
            v,
            frequencies,
            q_norm,
            k_norm,
            table,
            lengths,
            starts,
            args.k_cache,
            args.v_cache,
            args.rotated,
            self.epsilon,
        ))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let each =
            ["rotated", "k_cache", "v_cache"].into_iter().zip(reference::outputs(self, inputs));
        each.map(|(name, [want, bound])| Expect::bounded(name, want, bound)).collect()
    }

    fn validate(&self) -> Result<()> {
        if !self.head_dim.is_multiple_of(2) || self.head_dim > 1024 {
            return Err(Error::Invalid(format!(
                "`head_dim` is {}, but should be even, and at most 1024",
                self.head_dim
            )));
        }
        self.paging().validate(self.heads, self.kv_heads)
    }

    fn bytes_moved(&self) -> Option<f64> {
        let token = (self.heads + 2 * self.kv_heads) * self.head_dim * self.dtype.size();
        Some(2.0 * self.tokens as f64 * token as f64)
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        match tensor {
            "frequencies" => shape[0] = self.head_dim / 2,
            _ => self.paging().adjust(tensor, shape),
        }
        Ok(())
    }
}
