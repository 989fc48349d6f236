//! A CPU's non-temporal ("streaming") stores, and its prefetches.

use super::{Lower, fusion::Nest};
use crate::{
    DType, Size,
    ir::{self, Access, Affine, AxisId, Binary, BufferId},
    thread::{Expr, Intrinsic, Kind},
};

impl<'a> Lower<'a> {
    /// Lowers a nest with streaming stores or plain ones, according to its tensors' sizes. If those
    /// are dynamic it gets both versions, so that the test is outside its loops.
    pub(super) fn by_size(&mut self, nest: &Nest<'a>, lower: impl Fn(&mut Self)) {
        let mut sizes = Vec::new();
        for stmt in &nest.stmts {
            if let ir::Kind::Store(access, _) = &stmt.kind
                && let Some(bytes) = self.f.buffers[access.buffer].streams_from
            {
                sizes.push(self.reaches(access.buffer, bytes));
            }
        }
        let version = |this: &mut Self, streaming: Option<bool>| {
            this.streaming = streaming;
            lower(this);
            this.streaming = None;
        };
        match sizes.into_iter().reduce(|a, b| Some(a?.and(b?))) {
            None => version(self, None),
            Some(None) => version(self, Some(false)),
            Some(Some(large)) if large.is_true() => version(self, Some(true)),
            Some(Some(large)) => {
                let [streamed, plain] =
                    [true, false].map(|on| self.scope(|this| version(this, Some(on))));
                self.emit(Kind::If(large, streamed, plain));
            }
        }
    }

    /// The test that the tensor has at least `bytes`, or `None` if it never does.
    fn reaches(&mut self, id: BufferId, bytes: usize) -> Option<Expr> {
        let buffer = &self.f.buffers[id];
        let (mut least, mut dynamic) = (bytes.div_ceil(buffer.dtype.size()), Vec::new());
        for &dim in &buffer.dims {
            match dim {
                Size::Static(len) => least = least.div_ceil(len),
                Size::Dim { .. } => dynamic.push(dim),
            }
        }
        if least <= 1 {
            return Some(Expr::truth());
        }
        let dims = dynamic.into_iter().map(|dim| self.affine(&dim.into()));
        let count = dims.reduce(|count, dim| count.cast(DType::I64) * dim)?;
        Some(count.binary(Binary::Ge, least.min(i64::MAX as usize).into()))
    }

    /// Whether this store of whole vectors streams. No instruction streams a vector of bytes, or one
    /// of `i64`.
    pub(super) fn streams(&self, access: &Access) -> bool {
        let buffer = &self.f.buffers[access.buffer];
        self.streaming == Some(true)
            && buffer.streams_from.is_some()
            && matches!(buffer.dtype.size(), 2 | 4)
    }

    /// The helper is given the edges of the whole row, to tell which cache lines the row fills.
    pub(super) fn stream(&mut self, access: &Access, axis: AxisId, value: Expr) {
        let (f, buffer) = (self.f, &self.f.buffers[access.buffer]);
        let mut edges = self.edges(&f.guards(access, self.full), Some(axis));
        if let Some(at) = access.index.iter().position(|index| f.slope(index, axis) == Some(1)) {
            let (index, len) = (access.index[at].clone(), Affine::from(buffer.dims[at]));
            edges.before.get_or_insert_with(|| self.affine(&index));
            edges.after.get_or_insert_with(|| self.affine(&(len - index)));
        }
        let ([before, after], to) = (edges.bounds(f.lanes()), self.pointer(access));
        self.has_streamed = true;
        self.call(Intrinsic::Stream(buffer.dtype), [to, value, before, after]);
    }

    pub(super) fn prefetch(&mut self, access: &Access) {
        // If the outputs are too small to stream, the inputs are likely in cache too.
        if self.streaming != Some(false) {
            let from = self.at_lane(0.into(), |this| this.pointer(access));
            self.call(Intrinsic::Prefetch, [from]);
        }
    }
}
