//! A model's layers, as calls on a tape. Activations are [tokens, channels].

use kdsl::MAX_DIM;

use super::tape::Tape;
use crate::{
    op::*,
    operators::{
        attention, cross_entropy, embedding, grkan, hyper, layernorm,
        linear::{self, Activation, Format},
    },
};

/// The most channels of a head that a default chooses.
const USUAL_HEAD_DIM: usize = 128;

pub struct Layers {
    pub tape: Tape,
    batch: usize,
    seq: usize,
    /// The type of the GEMMs' operands.
    dtype: DType,
    /// Whether activations and residual adds are fused into the neighbouring kernel.
    fuse: bool,
}

/// `preferred` where that suits the width, and otherwise the fewest heads of up to 64 channels.
pub fn usual_heads(width: usize, preferred: usize) -> usize {
    if width.is_multiple_of(preferred) && width <= preferred * USUAL_HEAD_DIM {
        return preferred;
    }
    width / (1..=64).rev().find(|&channels| width.is_multiple_of(channels)).unwrap_or(1)
}

pub fn check_heads(width: usize, heads: usize) -> Result<()> {
    if width.is_multiple_of(heads) && width / heads <= attention::MAX_HEAD_DIM {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "`heads` is {heads}, but should divide the width, {width}, into heads of up to {} channels",
        attention::MAX_HEAD_DIM
    )))
}

/// Refuses a batch whose tokens don't fit one dimension of a tensor.
pub fn check_tokens(tokens: usize) -> Result<()> {
    match tokens {
        ..=MAX_DIM => Ok(()),
        _ => Err(Error::Limit(format!("`batch*seq` is {tokens}, past the limit of {MAX_DIM}"))),
    }
}

impl Layers {
    pub fn new([batch, seq]: [usize; 2], dtype: DType, fuse: bool) -> Result<Self> {
        check_tokens(batch.saturating_mul(seq))?;
        Ok(Self { tape: Tape::new()?, batch, seq, dtype, fuse })
    }

    pub fn tokens(&self) -> usize {
        self.batch * self.seq
    }

    fn activation(&mut self, dtype: DType, channels: usize) -> Result<Tensor> {
        self.tape.buffer(dtype, &[self.tokens(), channels])
    }

    /// In f32.
    pub fn embedding(&mut self, ids: &Tensor, table: &Tensor) -> Result<Tensor> {
        let (vocab, width) = (table.shape()[0], table.shape()[1]);
        let y = self.activation(DType::F32, width)?;
        self.tape.call(
            embedding::Forward::new(self.tokens(), vocab, width, Format::Dense(DType::F32)),
            embedding::ForwardArgs::new(ids, table, &y),
        );
        Ok(y)
    }

    pub fn add(&mut self, a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
        self.tape.map(Formula::X + Slot::A.each(), a, Some(b), dtype)
    }

    pub fn linear(
        &mut self,
        x: &Tensor,
        [weight, bias]: [&Tensor; 2],
        activation: Activation,
    ) -> Result<Tensor> {
        if !self.fuse && activation != Activation::None {
            let sums = self.linear(x, [weight, bias], Activation::None)?;
            return self.tape.map(activation.formula(), &sums, None, self.dtype);
        }
        let (n, k) = (weight.shape()[0], weight.shape()[1]);
        let (y, saved) = (self.activation(self.dtype, n)?, self.activation(self.dtype, n)?);
        let op = linear::Forward::new(self.tokens(), k, n, Format::Dense(self.dtype))
            .dtype(self.dtype)
            .activation(activation);
        let saved = (activation != Activation::None).then_some(&saved);
        self.tape.call(op, linear::ForwardArgs::new(x, weight, &y).bias(bias).saved(saved));
        Ok(y)
    }

    /// LayerNorm of `x + skip`, and that sum in f32.
    pub fn norm(
        &mut self,
        x: &Tensor,
        skip: Option<&Tensor>,
        [gamma, beta]: [&Tensor; 2],
        epsilon: f32,
    ) -> Result<[Tensor; 2]> {
        if let Some(skip) = skip.filter(|_| !self.fuse) {
            let sum = self.add(x, skip, DType::F32)?;
            let [y, _] = self.norm(&sum, None, [gamma, beta], epsilon)?;
            return Ok([y, sum]);
        }
        let (y, sum) =
            (self.activation(self.dtype, gamma.len())?, self.activation(DType::F32, gamma.len())?);
        let op =
            layernorm::Forward::new(self.tokens(), gamma.len()).dtype(self.dtype).epsilon(epsilon);
        self.tape.call(
            op,
            layernorm::ForwardArgs::new(x, gamma, &y).skip(skip).beta(beta).residual(&sum),
        );
        Ok([y, sum])
    }

    /// GR-KAN, in the type of `x`.
    pub fn rational(&mut self, x: &Tensor, [a, b]: [&Tensor; 2]) -> Result<Tensor> {
        let y = self.activation(x.dtype(), x.shape()[1])?;
        let op =
            grkan::Forward::new(self.tokens(), x.shape()[1]).groups(b.shape()[0]).dtype(x.dtype());
        self.tape.call(op, grkan::ForwardArgs::new(x, a, b, &y));
        Ok(y)
    }

    /// Attention over a fused QKV projection [tokens, 3·width], which it reads in place.
    pub fn attention(&mut self, qkv: &Tensor, heads: usize, causal: bool) -> Result<Tensor> {
        let Self { batch, seq, dtype, .. } = *self;
        let width = qkv.shape()[1] / 3;
        let by_head = |all: &Tensor, part: usize| {
            all.narrow(1, part * width, width)?
                .reshape(&[batch, seq, heads, width / heads])?
                .transpose(1, 2)
        };
        let (y, lse) =
            (self.activation(dtype, width)?, self.tape.buffer(DType::F32, &[batch, heads, seq])?);
        let [q, k, v, out] =
            &[by_head(qkv, 0)?, by_head(qkv, 1)?, by_head(qkv, 2)?, by_head(&y, 0)?];
        let op =
            attention::Forward::new(batch, heads, seq, width / heads).dtype(dtype).causal(causal);
        self.tape.call(op, attention::ForwardArgs::new(q, k, v, out).lse(&lse));
        Ok(y)
    }

    /// The streams `x` after a sublayer, by a hyper-connection with this φ, α and b.
    pub fn hyper(
        &mut self,
        x: &Tensor,
        [phi, alpha, bias]: [&Tensor; 3],
        constrained: bool,
        sublayer: impl FnOnce(&mut Self, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (tokens, streams, width) = (self.tokens(), x.shape()[1], x.shape()[2]);
        let (input, maps) = (
            self.activation(DType::F32, width)?,
            self.tape.buffer(DType::F32, &[tokens, streams + 2, streams])?,
        );
        let read = hyper::Read::new(tokens, width).streams(streams).constrained(constrained);
        self.tape.call(read, hyper::ReadArgs::new(x, phi, alpha, bias, &input, &maps));
        let (branch, y) = (sublayer(self, &input)?, self.tape.buffer(DType::F32, x.shape())?);
        let write = hyper::Write::new(tokens, width, branch.dtype()).streams(streams);
        self.tape.call(write, hyper::WriteArgs::new(x, &maps, &branch, &y));
        Ok(y)
    }

    /// The mean cross-entropy of a head's logits.
    pub fn loss(
        &mut self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        targets: &Tensor,
    ) -> Result<Tensor> {
        let op = cross_entropy::Forward::new(self.tokens(), weight.shape()[1], weight.shape()[0])
            .dtype(self.dtype);
        let loss = self.tape.buffer(DType::F32, &[1])?;
        self.tape.call(op, cross_entropy::ForwardArgs::new(x, weight, targets, &loss).bias(bias));
        Ok(loss)
    }
}
