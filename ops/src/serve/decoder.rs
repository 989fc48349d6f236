//! The model's forward pass, as a sequence of operators.

use kdsl::DType;
use kdsl_runtime::Tensor;

use super::{
    config::{Config, Mlp},
    pass::Pass,
    weights::{Layer, Matrix, Weights},
};
use crate::{
    harness::{Formula, Result, Tunables},
    operators::{
        embedding, experts, linear, paged_attention, rope, router, router_topk, skip_rmsnorm,
    },
};

/// The tokens of a page of the cache.
pub const PAGE: usize = 32;

/// The KV cache, and the other tensors that every pass reads, apart from the weights.
pub struct Cache {
    /// `[pages, layers·2, kv_heads, PAGE, head_dim]`: each layer's keys, and its values.
    pub pages: Tensor,
    pub table: Tensor,
    pub lengths: Tensor,
    pub frequencies: Tensor,
    /// The first layer's residual update, so that its norm is the same kernel as the others'.
    pub zeros: Tensor,
}

/// The new tokens of one pass.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub tokens: &'a Tensor,
    /// Each sequence's first row. Without it each has one.
    pub starts: Option<&'a Tensor>,
    /// The most tokens that such a pass has.
    pub most: usize,
}

pub struct Decoder<'a, 'p> {
    pub pass: &'a mut Pass<'p>,
    pub weights: &'a Weights,
    pub cache: &'a Cache,
    pub batch: Batch<'a>,
}

impl Decoder<'_, '_> {
    /// Adds the tokens to the cache, and writes their `logits` if those are wanted.
    pub fn forward(&mut self, logits: Option<&Tensor>) -> Result<()> {
        let (weights, Batch { tokens, most, .. }) = (self.weights, self.batch);
        let (config, table) = (&weights.config, &weights.table);
        let residual = self.buffer(DType::F32, &[config.hidden])?;
        let op = embedding::Forward::new(most, config.vocab, config.hidden, table.format);
        self.pass.run(
            op.scale(config.embedding_scale),
            embedding::ForwardArgs::new(tokens, &table.data, &residual),
        )?;

        let mut update = self.cache.zeros.narrow(0, 0, tokens.len())?;
        for (at, (layer, &mlp)) in weights.layers.iter().zip(&config.layers).enumerate() {
            let x = self.norm(&update, &residual, &layer.norms[0])?;
            let caches =
                [self.cache.pages.select(1, 2 * at)?, self.cache.pages.select(1, 2 * at + 1)?];
            let q = self.rotate(&x, layer, &caches)?;
            if logits.is_none() && at + 1 == weights.layers.len() {
                return Ok(());
            }
            update = self.attend(&q, layer, &caches)?;
            let x = self.norm(&update, &residual, &layer.norms[1])?;
            update = self.mlp(&x, layer, mlp)?;
        }
        let x = self.norm(&update, &residual, &weights.norm)?;
        let divided = if config.logit_divisor == 1.0 {
            Formula::X
        } else {
            Formula::X / config.logit_divisor
        };
        logits.map_or(Ok(()), |logits| self.linear(&x, weights.head(), divided, logits))
    }

    fn dtype(&self) -> DType {
        self.cache.pages.dtype()
    }

    /// A row of this shape for each token.
    fn buffer(&mut self, dtype: DType, row: &[usize]) -> Result<Tensor> {
        self.pass.buffer(dtype, &[&[self.batch.tokens.len()], row].concat())
    }

    /// Adds `update` to the residual stream, which stays in f32, and normalises that.
    fn norm(&mut self, update: &Tensor, residual: &Tensor, gamma: &Tensor) -> Result<Tensor> {
        let Config { hidden, epsilon, residual_scale, .. } = self.weights.config;
        let scaled = if residual_scale == 1.0 { Formula::X } else { Formula::X * residual_scale };
        let op = skip_rmsnorm::Forward::new(self.batch.most, hidden).dtype(self.dtype());
        let x = self.buffer(self.dtype(), &[hidden])?;
        let args = skip_rmsnorm::ForwardArgs::new(update, residual, gamma, &x).residual(residual);
        self.pass.run(op.epsilon(epsilon).prologue(scaled), args).map(|()| x)
    }

    fn linear(&mut self, x: &Tensor, w: &Matrix, epilogue: Formula, y: &Tensor) -> Result<()> {
        let (most, mut usual) = (self.batch.most, Tunables::new());
        // On a GPU, quantising a few rows again in each block costs less than a launch to do it
        // once.
        if self.pass.queue.target().is_cuda() && w.format.quant().is_some() && most <= 4 {
            usual.set("schedule", "fused-gemv");
        }
        let op = linear::Forward::new(most, x.shape()[1], w.n, w.format).dtype(self.dtype());
        self.pass.run_with(
            op.epilogue(epilogue),
            linear::ForwardArgs::new(x, &w.data, y).bias(w.bias.as_ref()),
            &usual,
        )
    }

    /// Projects `x`, and writes its keys and values into the caches. It gives the queries.
    fn rotate(
        &mut self,
        x: &Tensor,
        layer: &Layer,
        [k_cache, v_cache]: &[Tensor; 2],
    ) -> Result<Tensor> {
        let Config { heads, kv_heads, head_dim, interleaved, epsilon, .. } = self.weights.config;
        let qkv = self.buffer(self.dtype(), &[(heads + 2 * kv_heads) * head_dim])?;
        let mut first = 0;
        for w in &layer.qkv {
            self.linear(x, w, Formula::X, &qkv.narrow(1, first, w.n)?)?;
            first += w.n;
        }
        let part = |first, heads| {
            qkv.reshape(&[x.shape()[0], qkv.shape()[1] / head_dim, head_dim])?
                .narrow(1, first, heads)
        };
        let (q, k, v) =
            (part(0, heads)?, part(heads, kv_heads)?, part(heads + kv_heads, kv_heads)?);
        let (Cache { table, lengths, frequencies, .. }, Batch { starts, most, .. }) =
            (self.cache, self.batch);
        let rotated = self.buffer(self.dtype(), &[heads, head_dim])?;
        let op =
            rope::Forward::new(lengths.len(), heads, head_dim, table.shape()[1]).kv_heads(kv_heads);
        let op = op.ragged(starts.is_some()).tokens(most).page_size(PAGE).dtype(self.dtype());
        let [q_norm, k_norm] =
            [0, 1].map(|which| layer.head_norms.as_ref().map(|norms| &norms[which]));
        let args = rope::ForwardArgs::new(
            &q,
            &k,
            &v,
            frequencies,
            table,
            lengths,
            k_cache,
            v_cache,
            &rotated,
        );
        self.pass.run(
            op.interleaved(interleaved).epsilon(epsilon),
            args.starts(starts).q_norm(q_norm).k_norm(k_norm),
        )?;
        Ok(rotated)
    }

    fn attend(
        &mut self,
        q: &Tensor,
        layer: &Layer,
        [k_cache, v_cache]: &[Tensor; 2],
    ) -> Result<Tensor> {
        let Config { hidden, heads, kv_heads, head_dim, score_scale, .. } = self.weights.config;
        let (Cache { table, lengths, .. }, Batch { starts, most, .. }) = (self.cache, self.batch);
        let op = paged_attention::Forward::new(lengths.len(), heads, head_dim, table.shape()[1])
            .kv_heads(kv_heads);
        let op = op.ragged(starts.is_some()).tokens(most).page_size(PAGE).dtype(self.dtype());
        let factor = score_scale.map_or(1.0, |scale| scale * (head_dim as f32).sqrt());
        let mixed = self.buffer(self.dtype(), &[heads, head_dim])?;
        let args = paged_attention::ForwardArgs::new(q, k_cache, v_cache, table, lengths, &mixed);
        self.pass.run(op.factor(factor), args.starts(starts))?;
        let y = self.buffer(self.dtype(), &[hidden])?;
        self.linear(&mixed.reshape(&[q.shape()[0], heads * head_dim])?, &layer.out, Formula::X, &y)
            .map(|()| y)
    }

    fn mlp(&mut self, x: &Tensor, layer: &Layer, Mlp { width, routing }: Mlp) -> Result<Tensor> {
        let (Config { hidden, activation, .. }, most) = (&self.weights.config, self.batch.most);
        let Layer { gate_up, down, .. } = layer;
        let op = experts::Forward::new(most, *hidden, width, gate_up.format, down.format);
        let op = op.dtype(self.dtype()).activation(*activation);
        let y = self.buffer(self.dtype(), &[*hidden])?;
        let args = experts::ForwardArgs::new(x, &gate_up.data, &down.data, &y);
        let args = args.gate_up_bias(gate_up.bias.as_ref()).down_bias(down.bias.as_ref());
        let Some((routing, weight)) = routing.zip(layer.router.as_ref()) else {
            return self.pass.run(op.routed(false), args).map(|()| y);
        };
        let logits = self.buffer(DType::F32, &[routing.experts])?;
        let (ids, shares) = (
            self.buffer(DType::I32, &[routing.top_k])?,
            self.buffer(DType::F32, &[routing.top_k])?,
        );
        let router = router::Forward::new(most, *hidden, routing.experts)
            .x_dtype(self.dtype())
            .w_dtype(weight.dtype());
        let router =
            router_topk::Forward::new(router, routing.top_k).score(router_topk::Score::Softmax);
        self.pass.run(
            router.renormalize(routing.renormalize),
            router_topk::ForwardArgs::new(x, weight, &logits, &ids, &shares),
        )?;
        self.pass.run(
            op.experts(routing.experts).top_k(routing.top_k),
            args.ids(&ids).weights(&shares),
        )?;
        Ok(y)
    }
}
