//! Drawing each sequence's next token.

mod kernels;
mod reference;

use crate::op::*;

/// Draws each row's token from its logits, with a temperature, top-k and then top-p.
///
/// The random number is a function of `seed`, the row and its `positions`, which a launch then
/// increments. So each replay of a captured launch gets new ones, and every device gets the same.
#[operator("sample")]
#[rustfmt::skip]
pub struct Forward {
    #[dynamic] batch: usize,
    #[range(..=1 << 22)] vocab: usize,
    #[default(DType::F32)] dtype: DType,
    /// 0 takes the largest logit, and the first of several equal ones.
    #[dynamic] #[default(1.0)] #[range(0.0..)] temperature: f32,
    /// Keeps this many of the likeliest tokens, and any that tie with the last. 0 keeps all.
    #[dynamic] #[default(0)] #[range(0..)] top_k: i32,
    /// Of those, keeps the fewest that have this share of their probability.
    #[dynamic] #[default(1.0)] #[range(0.0..=1.0)] top_p: f32,
    #[dynamic] #[default(0)] seed: i32,
    /// The columns of `history`.
    #[default(1)] context: usize,

    #[tensor(dtype[batch, vocab])] #[values(Values::normal(2.0))] logits: Input,
    #[tensor(i32[batch])] #[values(Values::uniform(0.0, self.context.max(2) as f64))] positions: State,
    /// Receives each token at its position too, for a host that reads several steps' at once.
    #[tensor(i32[batch, context])] #[values(Values::uniform(1.0, 99.0))] history: Option<State>,
    #[tensor(i32[batch])] tokens: Output,

    #[tune(gpu = [256, 512, 1024])] block: usize,
}

impl Op for Forward {
    type Cut = kernels::Sample;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        let block = if t.target.is_cuda() {
            t.block.multiple(if self.vocab > 8192 { 1024 } else { 256 }, 128)?
        } else {
            1
        };
        Ok(kernels::Sample { block })
    }

    fn launch(&self, kernel: &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { logits, positions, history, tokens, .. } = args;
        let Self { temperature, top_k, top_p, seed, .. } = *self;
        queue.launch(kernel.clone().bind(
            logits,
            positions,
            history,
            tokens,
            temperature,
            top_k,
            top_p,
            seed,
        ))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (op, positions) = (*self, inputs["positions"].to_f64());
        let next = Expect::each("positions", move |row| (positions[row] + 1.0, 0.0));
        let drawn = Expect::custom(["tokens", "history"], move |[tokens, history]| {
            reference::judge(&op, inputs, &tokens, &history).map(|()| 0.0)
        });
        vec![next, drawn]
    }
}
