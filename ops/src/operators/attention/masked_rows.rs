//! Fully masked rows: with `causal` and more queries than keys, the first queries see no key.
//!
//! Their results are zeros, and their `lse` is −∞. The other kernels never get them.

use kdsl::prelude::*;

use super::Forward;
use crate::op::{Queue, Result, Tensor};

#[kernel]
fn attention_blind(rows: Out<4>, lse: Option<Out<3>>) {
    let [row, lane] = threads([16, 8]);
    let (b, h) = (rows.axis(0).blocks(1), rows.axis(1).blocks(1));
    let (i, d) = (rows.axis(2).blocks(16).over(row), rows.axis(3).over(lane).vector(4));
    rows.store((b, h, i, d), 0.0);
    lse.inspect(|lse| lse.store((b, h, i), f32::NEG_INFINITY));
}

impl Forward {
    /// How many there are.
    pub(super) fn masked_rows(&self) -> usize {
        if self.causal { self.seq.saturating_sub(self.kv_seq) } else { 0 }
    }

    /// The same problem without those queries.
    pub(super) fn without_masked_rows(&self) -> Self {
        Self { seq: self.seq - self.masked_rows(), ..*self }
    }

    /// A view without those queries' rows.
    pub(super) fn skip_masked_rows(&self, by_query: &Tensor) -> Result<Tensor> {
        by_query.narrow(2, self.masked_rows(), self.seq - self.masked_rows())
    }

    pub(super) fn fill_masked_rows(
        &self,
        queue: &Queue,
        rows: &Tensor,
        lse: Option<&Tensor>,
    ) -> Result<()> {
        if self.masked_rows() == 0 {
            return Ok(());
        }
        let first = |tensor: &Tensor| tensor.narrow(2, 0, self.masked_rows());
        queue.launch(AttentionBlind.bind(&first(rows)?, lse.map(first).transpose()?.as_ref()))
    }
}
