//! A language model's head with its loss, and their gradients. Both take the tokens a chunk at a
//! time, and hold only that chunk's logits.

mod kernels;
pub(crate) mod reference;

use self::kernels::{HeadBiasGradient, PerTarget, SoftmaxLoss, UNIT};
use super::{
    common::pieces::even_piece,
    linear::{
        gemm::Fused,
        product::{Blocks, Product},
    },
};
use crate::op::*;

/// A linear head and its mean cross-entropy, without ever holding all the logits.
///
/// `loss = mean(−ln softmax(x·weightᵀ + bias)[target])`. A target outside the vocabulary, such as −100,
/// is left out, and with none left the loss is 0.
#[operator("cross-entropy", backward = Backward)]
#[rustfmt::skip]
pub struct Forward {
    tokens: usize,
    hidden: usize,
    vocab: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(DType::I32)] #[one_of(i32, i64)] id_dtype: DType,

    #[tensor(dtype[..tokens, hidden])] x: Input,
    #[tensor(dtype[vocab, hidden])] #[values(Values::normal(2.0 / (self.hidden as f64).sqrt()))] weight: Input,
    #[tensor(dtype[vocab], any_float)] bias: Option<Input>,
    #[tensor(id_dtype[..tokens])] #[values(reference::targets(self.vocab))] targets: Input,
    #[tensor(f32[1])] loss: Output,

    #[tune] chunk: usize, #[tune] block: usize,
    #[tune] block_m: usize, #[tune] block_n: usize, #[tune] block_k: usize,
}

/// Cross-entropy's gradients, and the loss too, in three products.
///
/// It computes the logits itself, so a training step needs no forward pass beside it.
#[operator("cross-entropy-backward")]
#[rustfmt::skip]
pub struct Backward {
    #[shares] forward: Forward,
    /// Multiplies `dweight` and `dbias`, and not `dx`: the inverse of a loss scale.
    #[default(1.0)] parameter_scale: f32,

    #[tensor(dtype[..tokens, hidden])] x: Input,
    #[tensor(dtype[vocab, hidden])] #[values(self.forward.values("weight"))] weight: Input,
    #[tensor(dtype[vocab], any_float)] bias: Option<Input>,
    #[tensor(id_dtype[..tokens])] #[values(self.forward.values("targets"))] targets: Input,
    /// The loss scale.
    #[tensor(f32[1])] #[values(Values::uniform(64.0, 128.0))] dloss: Input,
    #[tensor(f32[1], usual)] loss: Option<Output>,
    #[tensor(dtype[..tokens, hidden])] dx: Output,
    #[tensor(f32[vocab, hidden])] dweight: Output,
    #[tensor(f32[vocab])] dbias: Option<Output>,

    #[tune] dx_block_m: usize, #[tune] dx_block_n: usize, #[tune] dx_block_k: usize,
    #[tune] dw_block_m: usize, #[tune] dw_block_n: usize, #[tune] dw_block_k: usize,
}

/// How both passes go from `x` to each token's loss.
#[derive(Clone, Debug)]
pub struct Head {
    chunk: usize,
    product: Product,
    softmax: SoftmaxLoss,
    logits: Buffer<2>,
    losses: Buffer<1>,
}

#[derive(Clone, Debug)]
pub struct Cut {
    head: Head,
    dx: Product,
    dweight: Product,
    /// In f32 this is the logits' buffer, which they overwrite.
    dlogits: Buffer<2>,
    /// The scalar that turns a GEMM of `dlogits` into a gradient, and the epilogue that applies it.
    factor: Buffer<2>,
    epilogue: Formula,
}

impl Head {
    /// For each chunk, computes the logits and the losses. With `dlogits`, it then calls
    /// `then(first_token, x, dlogits)`.
    fn launch(
        &self,
        queue: &Queue,
        [x, weight, targets]: [&Tensor; 3],
        [bias, workspace]: [Option<&Tensor>; 2],
        dlogits: Option<Buffer<2>>,
        then: impl Fn(usize, &Tensor, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let (tokens, losses) = (targets.len(), self.losses.of(workspace)?);
        for first in (0..tokens).step_by(self.chunk) {
            let len = self.chunk.min(tokens - first);
            let own = |all: &Tensor| all.narrow(0, first, len);
            let (x, logits) = (&own(x)?, &self.logits.shortened(0, len).of(workspace)?);
            let dlogits = dlogits.map(|all| all.shortened(0, len).of(workspace)).transpose()?;
            self.product.launch(
                queue,
                [x, weight, logits],
                Fused { bias, ..Fused::default() },
                workspace,
            )?;
            queue.launch(self.softmax.clone().bind(
                logits,
                &own(targets)?,
                &own(&losses)?,
                dlogits.as_ref(),
            ))?;
            dlogits.iter().try_for_each(|dlogits| then(first, x, dlogits))?;
        }
        Ok(())
    }
}

impl Forward {
    fn products(&self, count: f64) -> Option<f64> {
        Some(2.0 * count * self.tokens as f64 * self.hidden as f64 * self.vocab as f64)
    }
}

fn blocks(t: &ForwardTunables) -> Blocks<'_> {
    [&t.block_m, &t.block_n, &t.block_k]
}

fn all_blocks(t: &BackwardTunables) -> [Blocks<'_>; 3] {
    [
        blocks(t),
        [&t.dx_block_m, &t.dx_block_n, &t.dx_block_k],
        [&t.dw_block_m, &t.dw_block_n, &t.dw_block_k],
    ]
}

impl Op for Forward {
    type Cut = Head;

    fn cut(&self, t: &ForwardTunables, workspace: &mut Workspace) -> Result<Head> {
        let Self { tokens, hidden, vocab, dtype, .. } = *self;
        // A chunk has enough tokens for a GEMM to reach its peak, and at most half of all tokens.
        let (most, block) = match t.target.is_cuda() {
            true => (4096, t.block.multiple(vocab.div_ceil(16).next_multiple_of(32).min(512), 32)?),
            false => (256, 32),
        };
        let chunk = t.chunk.at_most(even_piece(tokens, tokens.div_ceil(2).min(most)), tokens)?;
        Ok(Head {
            chunk,
            product: Product::new(
                t.target,
                [chunk, hidden, vocab],
                [dtype; 2],
                blocks(t),
                workspace,
            )?,
            softmax: SoftmaxLoss { block },
            logits: workspace.scratch(DType::F32, [chunk, vocab]),
            losses: workspace.scratch(DType::F32, [tokens]),
        })
    }

    fn launch(&self, head: &Head, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, weight, bias, targets, loss, workspace } = args;
        head.launch(queue, [x, weight, targets], [bias, workspace], None, |_, _, _| Ok(()))?;
        queue.launch(PerTarget { vocab: self.vocab }.bind(
            &head.losses.of(workspace)?,
            targets,
            loss,
            1.0,
        ))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        vec![reference::Logits::of(self, inputs).loss()]
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        Product::candidates(t.target, &[blocks(t)])
    }

    fn flops(&self) -> Option<f64> {
        self.products(1.0)
    }

    fn working_bytes(&self) -> usize {
        self.tokens.saturating_add(self.hidden).saturating_mul(self.vocab).saturating_mul(32)
    }
}

impl Op for Backward {
    type Cut = Cut;

    fn cut(&self, t: &BackwardTunables, workspace: &mut Workspace) -> Result<Cut> {
        let (Forward { hidden, vocab, dtype, .. }, [_, dx, dw]) = (self.forward, all_blocks(t));
        let head = self.forward.cut(t, workspace)?;
        Ok(Cut {
            dx: Product::new(t.target, [head.chunk, vocab, hidden], [dtype; 2], dx, workspace)?,
            dweight: Product::for_weights(
                t.target,
                [vocab, head.chunk, hidden],
                [dtype; 2],
                dw,
                workspace,
            )?,
            dlogits: if dtype == DType::F32 {
                head.logits
            } else {
                workspace.scratch(dtype, [head.chunk, vocab])
            },
            factor: workspace.scratch(DType::F32, [1, 1]),
            epilogue: Formula::X * Slot::A.scalar(),
            head,
        })
    }

    fn launch(&self, cut: &Cut, queue: &Queue, args: BackwardArgs) -> Result<()> {
        let BackwardArgs { x, weight, bias, targets, dloss, loss, dx, dweight, dbias, workspace } =
            args;
        let (factor, scale) = (&cut.factor.of(workspace)?, self.parameter_scale);
        let per_target = PerTarget { vocab: self.vocab };
        queue.launch(per_target.clone().bind(
            dloss,
            targets,
            &factor.select(0, 0)?,
            UNIT.recip(),
        ))?;
        let gradients = |first: usize, x: &Tensor, dlogits: &Tensor| {
            let scaled = Fused {
                epilogue: cut.epilogue,
                operands: [Some(factor), None, None, None],
                ..Fused::default()
            };
            let dx = &dx.narrow(0, first, x.shape()[0])?;
            cut.dx.launch(queue, [dlogits, &weight.transpose(0, 1)?, dx], scaled, workspace)?;
            let added = Fused { scale: Some(scale), accumulate: first > 0, ..scaled };
            let operands = [&dlogits.transpose(0, 1)?, &x.transpose(0, 1)?, dweight];
            cut.dweight.launch(queue, operands, added, workspace)?;
            let Some(dbias) = dbias else { return Ok(()) };
            queue.launch(HeadBiasGradient { adds: first > 0 }.bind(dlogits, factor, dbias, scale))
        };
        cut.head.launch(
            queue,
            [x, weight, targets],
            [bias, workspace],
            Some(cut.dlogits),
            gradients,
        )?;
        let Some(loss) = loss else { return Ok(()) };
        queue.launch(per_target.bind(&cut.head.losses.of(workspace)?, targets, loss, 1.0))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        reference::Logits::of(self, inputs).gradients(self, inputs)
    }

    fn candidates(&self, t: &BackwardTunables) -> Vec<Tunables> {
        Product::candidates(t.target, &all_blocks(t))
    }

    fn flops(&self) -> Option<f64> {
        self.products(3.0)
    }

    fn working_bytes(&self) -> usize {
        self.forward.working_bytes().saturating_mul(2)
    }
}
