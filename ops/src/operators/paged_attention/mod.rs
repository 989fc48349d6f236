//! Causal attention over a paged KV cache.

mod kernels;
mod reference;

use self::kernels::{PagedAttention, Tiling};
use super::common::{QUIET, paged::Paging, residency::Residency};
use crate::op::*;

/// The rows of a tensor-core fragment.
const FRAGMENT: usize = 16;
/// Decoding splits the context until there are this many one-warp blocks on a GPU, or on a CPU.
const GPU_BLOCKS: usize = 1024;
const CPU_BLOCKS: usize = 8;
const MAX_SPLITS: usize = 64;

/// Causal attention of new tokens over a paged KV cache, for decoding and for a ragged prefill.
///
/// Each new token sees its sequence up to itself, which `rope` has written already. The lengths are
/// read on the device, so one captured launch serves every step.
#[operator("paged-attention")]
#[rustfmt::skip]
pub struct Forward {
    batch: usize,
    heads: usize,
    #[range(..=256)] head_dim: usize,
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
    /// Multiplies the scores, besides 1/√head_dim.
    #[default(1.0)] factor: f32,

    #[tensor(dtype[tokens, heads, head_dim])] #[values(Values::normal(1.0).quiet_rows(QUIET))] q: Input,
    #[tensor(dtype[pages, kv_heads, page_size, head_dim])] k_cache: Input,
    #[tensor(dtype[pages, kv_heads, page_size, head_dim])] v_cache: Input,
    #[tensor(i32[batch, seq_pages])] #[values(Values::distinct(self.paging().pages()))] table: Input,
    #[tensor(i32[batch])] #[values(self.paging().lengths())] lengths: Input,
    #[tensor(i32[1], when(ragged in [true]))] #[values(self.paging().starts())] starts: Input,
    #[tensor(dtype[tokens, heads, head_dim])] out: Output,

    #[tune] warps: usize, #[tune] rows: usize, #[tune] columns: usize, #[tune] stages: usize,
    #[tune] splits: usize, #[tune] blocks_per_sm: usize,
}

impl Forward {
    fn paging(&self) -> Paging {
        let Self { batch, tokens, ragged, seq_pages, page_size, pages, .. } = *self;
        Paging { batch, tokens, ragged, seq_pages, page_size, pages }
    }

    fn tiling(&self, t: &ForwardTunables) -> Result<Tiling> {
        let group = self.heads / self.kv_heads;
        if !t.target.is_cuda() {
            let rows = if self.ragged { t.rows.or(48)? } else { group.min(8) };
            let columns =
                t.columns.or(if self.ragged { 64 } else { self.page_size.clamp(8, 32) })?;
            return Ok(Tiling {
                warps: 1,
                rows,
                columns,
                stages: 1,
                blocks_per_sm: Residency::default(),
            });
        }
        let bytes = self.head_dim * self.dtype.size();
        let (warps, rows) = match self.ragged {
            true => {
                let warps = t.warps.or(if bytes > 512 { 2 } else { 4 })?;
                (warps, t.rows.multiple(warps * FRAGMENT, warps * FRAGMENT)?)
            }
            false => (1, group.next_multiple_of(8).min(FRAGMENT)),
        };
        // In decoding a block is one warp, which keeps more keys in flight with more and smaller
        // stages.
        let step_bytes = if self.ragged { 16 << 10 } else { 4 << 10 };
        let columns =
            t.columns.multiple((step_bytes / bytes.next_power_of_two()).clamp(16, 64), FRAGMENT)?;
        let stages = t.stages.or(match bytes {
            513.. => 1,
            _ if self.ragged => 2,
            257.. => 3,
            _ => 4,
        })?;
        Ok(Tiling { warps, rows, columns, stages, blocks_per_sm: Residency::of(&t.blocks_per_sm)? })
    }
}

impl Op for Forward {
    /// The kernel, and if the context is split, its `parts` and `finished`.
    type Cut = (PagedAttention, Option<(Buffer<4>, Buffer<3>)>);

    fn cut(&self, t: &ForwardTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        let (Self { batch, heads, kv_heads, head_dim, .. }, tiling) = (*self, self.tiling(t)?);
        let tiles = (heads / kv_heads).div_ceil(tiling.rows);
        let enough = if t.target.is_cuda() { GPU_BLOCKS } else { CPU_BLOCKS };
        let wanted = enough.div_ceil(batch * kv_heads * tiles);
        let steps = (self.seq_pages * self.page_size).div_ceil(tiling.columns);
        let usual = wanted.min(steps.div_ceil(4)).min(MAX_SPLITS / 2);
        let splits =
            if self.ragged { 1 } else { t.splits.at_most(usual, steps.min(MAX_SPLITS))? };
        let parts = (splits > 1).then(|| {
            let finished = workspace.counter(DType::I32, [batch, kv_heads, tiles]);
            (
                workspace
                    .scratch(DType::F32, [splits, batch, heads, head_dim.next_multiple_of(4) + 4]),
                finished,
            )
        });
        Ok((PagedAttention { tiling }, parts))
    }

    fn launch(&self, (kernel, parts): &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { q, k_cache, v_cache, table, lengths, starts, out, workspace } = args;
        self.paging().check_rows(q)?;
        let parts =
            parts.map(|parts| Ok::<_, Error>((parts.0.of(workspace)?, parts.1.of(workspace)?)));
        let (parts, finished) = parts.transpose()?.unzip();
        let scale = (std::f64::consts::LOG2_E * f64::from(self.factor)
            / (self.head_dim as f64).sqrt()) as f32;
        let (parts, finished) = (parts.as_ref(), finished.as_ref());
        queue.launch(
            kernel
                .clone()
                .bind(q, k_cache, v_cache, table, lengths, starts, out, parts, finished, scale),
        )
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [want, bound, spread] = reference::out(self, inputs);
        vec![Expect::in_norm("out", want, bound, spread)]
    }

    fn validate(&self) -> Result<()> {
        self.paging().validate(self.heads, self.kv_heads)
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        let (columns, stages) = (t.columns.among(&[16, 32, 64]), t.stages.among(&[2, 3, 4]));
        Tunables::new().product(&match (self.ragged, t.target.is_cuda()) {
            (true, true) => vec![columns, stages, t.warps.among(&[2, 4, 8])],
            (true, false) => vec![t.columns.among(&[32, 64, 128]), t.rows.among(&[24, 48, 96])],
            (false, true) => vec![columns, stages, t.splits.among(&[1, 4, 16, 64])],
            (false, false) => vec![columns, t.splits.among(&[1, 2, 8])],
        })
    }

    /// For the lengths that a check generates.
    fn flops(&self) -> Option<f64> {
        let seen = |(new, length)| new as f64 * (length as f64 - (new as f64 - 1.0) / 2.0);
        Some(
            4.0 * (self.heads * self.head_dim) as f64
                * self.paging().generated().map(seen).sum::<f64>(),
        )
    }

    fn bytes_moved(&self) -> Option<f64> {
        let cached = self.paging().generated().map(|(_, length)| length as f64).sum::<f64>();
        let heads = cached * self.kv_heads as f64 + self.tokens as f64 * self.heads as f64;
        Some(2.0 * heads * (self.head_dim * self.dtype.size()) as f64)
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        self.paging().adjust(tensor, shape);
        Ok(())
    }
}
