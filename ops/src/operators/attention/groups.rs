//! Which keys a query sees, with grouped-query attention and with `kv_seq` unequal to `seq`.

use kdsl::prelude::*;

use super::Forward;
use crate::op::{Result, Tensor};

#[derive(Clone, Copy)]
pub(super) struct Pairing {
    /// The query heads that share a head of keys.
    pub group: usize,
    /// If attention is causal, query i sees the keys up to i plus this.
    pub ahead: Option<usize>,
}

impl Pairing {
    pub fn of(q: In<4>, k: In<4>, causal: bool) -> Self {
        Self { group: q.dim(1) / k.dim(1), ahead: causal.then(|| k.dim(2) - q.dim(2)) }
    }

    /// The keys of `k` that the queries before `end` see.
    pub fn seen(self, k: In<4>, end: Tile) -> Axis {
        self.ahead.map_or_else(|| k.axis(2), |ahead| k.axis(2).range(0, end + ahead))
    }

    /// The queries of `q` that see a key from `first` on.
    pub fn seeing(self, q: In<4>, first: Tile) -> Axis {
        match self.ahead {
            Some(0) => q.axis(2).range(first, q.dim(2)),
            Some(ahead) => q.axis(2).range((first - ahead).maximum(0), q.dim(2)),
            None => q.axis(2),
        }
    }

    /// Runs `body` for each query head that shares this head of keys.
    pub fn each_head(self, shared: Axis, mut body: impl FnMut(Tile)) {
        for member in axis(self.group).steps(1) {
            body(shared * self.group + member);
        }
    }
}

impl Forward {
    fn folds(&self) -> bool {
        self.seq == 1 && self.kv_heads < self.heads
    }

    /// When decoding, a group's queries become the rows of one head, which reads its keys once.
    pub(super) fn folded(self) -> Self {
        let seq = self.heads / self.kv_heads;
        if self.folds() { Self { heads: self.kv_heads, seq, causal: false, ..self } } else { self }
    }

    /// Reshapes `q`, `out` or `lse` to match [`folded`](Self::folded).
    pub(super) fn fold(&self, tensor: Tensor) -> Result<Tensor> {
        let shape = [self.batch, self.kv_heads, self.heads / self.kv_heads, self.head_dim];
        if self.without_masked_rows().folds() {
            tensor.reshape(&shape[..tensor.rank()])
        } else {
            Ok(tensor)
        }
    }
}
