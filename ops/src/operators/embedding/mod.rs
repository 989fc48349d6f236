//! The rows of a table, which may be quantised.

mod backward;
mod kernels;

pub use self::backward::{Backward, BackwardArgs, BackwardTunables};
use super::linear::{Format, inputs, reference::weights};
use crate::op::*;

/// Each token's row of a dense or quantised table.
///
/// `y = table[ids]·scale`. An id outside the table gives zeros. A quantised table is packed just as
/// `linear` packs a weight, so a model's head can share it.
#[operator("embedding", backward = Backward)]
#[rustfmt::skip]
pub struct Forward {
    #[dynamic] tokens: usize,
    vocab: usize,
    hidden: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(dtype)] w_dtype: Format,
    #[default(DType::I32)] #[one_of(i32, i64)] id_dtype: DType,
    #[default(1.0)] scale: f32,

    #[tensor(id_dtype[..tokens])] #[values(Values::distinct(self.vocab))] ids: Input,
    #[tensor(w_dtype[vocab, hidden], packed)] #[values(inputs::weights(self.w_dtype, self.hidden))] table: Input,
    #[tensor(dtype[..tokens, hidden])] y: Output,

    #[tune(gpu = [1, 2, 4], cpu = [1, 8, 32])] rows_per_block: usize,
}

impl Op for Forward {
    /// The target, and the tokens of a block.
    type Cut = (Target, usize);

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        Ok((t.target, t.rows_per_block.or(if t.target.is_cuda() { 1 } else { 8 })?))
    }

    fn launch(&self, &(target, rows): &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { ids, table, y, .. } = args;
        match self.w_dtype.packing(self.hidden) {
            None => queue.launch(kernels::Embedding { rows }.bind(ids, table, y, self.scale)),
            Some(packing) => {
                let words = &packing.words(target, [1, self.vocab], table)?;
                queue.launch(
                    kernels::EmbeddingBlocks { packing, rows }.bind(ids, words, y, self.scale),
                )
            }
        }
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (op, ids) = (*self, inputs["ids"].to_f64());
        let row = move |token: usize, want: &mut [f64], bound: &mut [f64]| {
            let Some(id) = Some(ids[token]).filter(|id| (0.0..op.vocab as f64).contains(id)) else {
                return;
            };
            let row = weights(op.w_dtype, &inputs["table"], id as usize..id as usize + 1);
            // A block's scale and its minimum may cancel.
            let largest = row.iter().fold(0.0, |top: f64, weight| top.max(weight.abs()));
            bound.fill(
                op.w_dtype.quant().map_or(0.0, |_| 1e-6 * largest * f64::from(op.scale.abs())),
            );
            want.iter_mut()
                .zip(row)
                .for_each(|(want, weight)| *want = weight * f64::from(op.scale));
        };
        vec![Expect::rows("y", op.hidden, row)]
    }

    fn validate(&self) -> Result<()> {
        self.w_dtype.check_rows("table", "hidden", self.hidden)
    }

    fn bytes_moved(&self) -> Option<f64> {
        let stored = match self.w_dtype {
            Format::Dense(dtype) => self.hidden * dtype.size(),
            Format::Blocks(quant) => quant.row_bytes(self.hidden).ok()?,
        };
        Some(self.tokens as f64 * (stored + self.hidden * self.dtype.size()) as f64)
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        if tensor == "table" { self.w_dtype.adjust(shape) } else { Ok(()) }
    }

    fn packed_bytes(&self, &(target, _): &Self::Cut, _: &str) -> usize {
        self.w_dtype.packing(self.hidden).map_or(0, |packing| packing.bytes(target, self.vocab))
    }

    fn pack(
        &self,
        _: &Self::Cut,
        queue: &Queue,
        _: &str,
        table: &Tensor,
        packed: &Tensor,
    ) -> Result<()> {
        self.w_dtype
            .packing(self.hidden)
            .map_or(Ok(()), |packing| packing.pack(queue, table, packed))
    }
}
