//! Attention's backward pass: by itself, and together with the forward pass that it needs.

use super::{
    Forward, ForwardArgs, cpu, expect, gpu, range,
    schedule::{self, Tiling},
};
use crate::op::*;

/// Attention's gradients, from the `out` and `lse` that its forward pass left.
///
/// It recomputes the scores, a tile at a time.
#[operator("attention-gradients")]
#[rustfmt::skip]
pub struct Backward {
    #[shares] forward: Forward,

    #[tensor(dtype[batch, heads, seq, head_dim])] #[values(self.forward.values("q"))] q: Input,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] k: Input,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] v: Input,
    #[tensor(dtype[batch, heads, seq, head_dim])] #[values(expect::saved_out(self.forward))] out: Input,
    #[tensor(f32[batch, heads, seq])] #[values(expect::saved_lse(self.forward))] lse: Input,
    #[tensor(dtype[batch, heads, seq, head_dim])] #[values(self.forward.values("q"))] dout: Input,
    #[tensor(dtype[batch, heads, seq, head_dim])] dq: Output,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] dk: Output,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] dv: Output,

    #[tune] parts: usize,
}

#[derive(Clone, Debug)]
pub struct Cut {
    tiling: Tiling,
    /// Σ dout·out of each query.
    delta: Buffer<3>,
    /// Subtracted from the exponents of each query's probabilities, so that they add up to 1.
    excess: Buffer<3>,
    /// On a CPU, each part's share of `dq`, padded to whole panels in both dimensions. Empty on a
    /// GPU.
    partial: Buffer<5>,
    /// The largest squared norms of rows of `v` and `dout`, by which a GPU scales gradients to fit
    /// f16.
    peaks: Option<Buffer<4>>,
}

impl Op for Backward {
    type Cut = Cut;

    fn cut(&self, t: &BackwardTunables, workspace: &mut Workspace) -> Result<Cut> {
        let Forward { batch, heads, seq, head_dim, dtype, kv_heads, kv_seq, .. } =
            self.without_masked_rows();
        let tiling = schedule::backward(&self.without_masked_rows(), t, &t.parts)?;
        let partial = match tiling {
            Tiling::Warps(_) => [0; 5],
            Tiling::Panels { tiling, parts } => [
                batch,
                heads,
                parts,
                seq.next_multiple_of(tiling.width),
                head_dim.next_multiple_of(tiling.width),
            ],
        };
        let [delta, excess] = [(); 2].map(|()| workspace.scratch(DType::F32, [batch, heads, seq]));
        let (partial, is_scaled) =
            (workspace.scratch(DType::F32, partial), t.target.is_cuda() && dtype == DType::F16);
        let peaks = is_scaled.then(|| {
            workspace.scratch(DType::F32, [batch, kv_heads, 2, range::parts(seq.max(kv_seq))])
        });
        Ok(Cut { tiling, delta, excess, partial, peaks })
    }

    fn launch(&self, cut: &Cut, queue: &Queue, args: BackwardArgs) -> Result<()> {
        if self.batch == 0 {
            return Ok(());
        }
        let (BackwardArgs { q, k, v, out, lse, dout, dq, dk, dv, workspace }, causal) =
            (args, self.causal);
        self.fill_masked_rows(queue, dq, None)?;
        let of = |by_query| self.skip_masked_rows(by_query);
        let [q, out, lse, dout, dq] = &[of(q)?, of(out)?, of(lse)?, of(dout)?, of(dq)?];
        let (delta, excess) = (&cut.delta.of(workspace)?, &cut.excess.of(workspace)?);
        match cut.tiling {
            Tiling::Warps(tiling) => {
                let peaks = cut.peaks.map(|peaks| peaks.of(workspace)).transpose()?;
                let peaks = peaks.as_ref();
                peaks.map_or(Ok(()), |peaks| {
                    queue.launch(range::AttentionPeaks.bind(v, dout, peaks))
                })?;
                let by_query = gpu::AttentionDq { causal, tiling };
                queue.launch(by_query.bind(q, k, v, out, lse, dout, peaks, dq, excess, delta))?;
                let by_key = |dk, dv| {
                    let kernel = gpu::AttentionDkv { causal, tiling };
                    queue.launch(kernel.bind(q, k, v, lse, excess, delta, dout, peaks, dk, dv))
                };
                match self.head_dim {
                    ..=128 => by_key(Some(dk), Some(dv)),
                    _ => by_key(Some(dk), None).and_then(|()| by_key(None, Some(dv))),
                }
            }
            Tiling::Panels { tiling, .. } => {
                let (partial, by_query) =
                    (&cut.partial.of(workspace)?, cpu::AttentionDelta { causal, tiling });
                queue.launch(by_query.bind(q, k, out, lse, dout, delta, excess))?;
                let gradients = cpu::AttentionGradients { causal, tiling };
                queue.launch(gradients.bind(q, k, v, lse, excess, delta, dout, partial, dk, dv))?;
                queue.launch(cpu::AttentionSumParts { rows: tiling.rows }.bind(partial, dq))
            }
        }
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        expect::by_head(self, inputs, ["dq", "dk", "dv"], |bounds, dout| bounds.gradients(dout))
    }

    fn validate(&self) -> Result<()> {
        self.forward.validate()
    }

    fn candidates(&self, t: &BackwardTunables) -> Vec<Tunables> {
        schedule::candidates(&self.without_masked_rows(), t, true)
    }

    /// The five matrix products that any backward pass needs.
    fn flops(&self) -> Option<f64> {
        Some(2.5 * self.forward.flops()?)
    }
}

/// Attention's gradients, with the forward pass that they need.
#[operator("attention-backward")]
#[rustfmt::skip]
pub struct BothPasses {
    #[shares] backward: Backward,

    #[tensor(dtype[batch, heads, seq, head_dim])] #[values(self.forward.values("q"))] q: Input,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] k: Input,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] v: Input,
    #[tensor(dtype[batch, heads, seq, head_dim])] #[values(self.forward.values("q"))] dout: Input,
    #[tensor(dtype[batch, heads, seq, head_dim])] dq: Output,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] dk: Output,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] dv: Output,
}

impl Op for BothPasses {
    /// The forward plan, the backward plan, `out` and `lse`. Pinned tunables apply to the backward
    /// pass.
    type Cut = (Planned<Forward>, Cut, Buffer<4>, Buffer<3>);

    fn cut(&self, t: &BothPassesTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        let Forward { batch, heads, seq, head_dim, dtype, .. } = self.forward;
        let (backward, forward) =
            (self.backward.cut(t, workspace)?, self.forward.plan(t.target, &Tunables::new())?);
        let out = workspace.scratch(dtype, [batch, heads, seq, head_dim]);
        Ok((forward, backward, out, workspace.scratch(DType::F32, [batch, heads, seq])))
    }

    fn launch(
        &self,
        (forward, backward, out, lse): &Self::Cut,
        queue: &Queue,
        args: BothPassesArgs,
    ) -> Result<()> {
        let BothPassesArgs { q, k, v, dout, dq, dk, dv, workspace } = args;
        let (out, lse) = (&out.of(workspace)?, &lse.of(workspace)?);
        forward.launch(queue, ForwardArgs::new(q, k, v, out).lse(lse))?;
        self.backward.launch(
            backward,
            queue,
            BackwardArgs { q, k, v, out, lse, dout, dq, dk, dv, workspace },
        )
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        self.backward.reference(inputs)
    }

    fn validate(&self) -> Result<()> {
        self.forward.validate()
    }

    fn candidates(&self, t: &BothPassesTunables) -> Vec<Tunables> {
        self.backward.candidates(t)
    }

    fn flops(&self) -> Option<f64> {
        Some(3.5 * self.forward.flops()?)
    }
}
