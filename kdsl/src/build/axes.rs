//! Making axes, cutting them, and laying them over threads.

use itertools::Itertools;

use super::{Builder, Operand, Result};
use crate::{
    Cut, DType, MAX_DIM, Size,
    ir::{Access, Affine, Atom, Axis, AxisId, Binary, CutId, Digit, gcd},
};

const MAX_THREADS: usize = 1024;
/// The largest cluster that every card with clusters can run.
const MAX_CLUSTER: usize = 8;
const MAX_CUTS: usize = 8;
/// Keeps `origin + local` within 32 bits, past the last valid index too.
const MAX_PIECE: usize = (i32::MAX as usize - MAX_DIM) / 4;
/// The bytes in a sector, the unit in which a GPU moves global memory.
const SECTOR: usize = 32;
/// On a CPU, a shorter row loses more at its two masked ends than it gains by being aligned.
const MIN_SHIFTED_VECTORS: usize = 32;

/// What identifies the result of `rest`: the root, digits and vector of its axis, and whether a
/// cluster shares that.
pub(super) type Rest = (AxisId, Vec<Digit>, usize, bool);

pub(super) fn as_rest(axis: &Axis) -> Option<Rest> {
    Some((axis.rest_of?, axis.digits.clone(), axis.vector, axis.cluster))
}

impl Builder {
    /// Factors the thread index, the last digit varying fastest. `declared` is the thread count of
    /// an earlier call. A CPU runs a block on one thread, so there each digit has size 1.
    pub fn threads(&mut self, sizes: &[usize], declared: Option<usize>) -> Result<Vec<Digit>> {
        let threads = sizes.iter().copied().fold(1, usize::saturating_mul);
        let product = sizes.iter().format(" × ");
        if threads == 0 {
            return self.invalid(format!("a block can't have {product} threads"));
        }
        if threads > MAX_THREADS {
            return self
                .limit(format!("a block of {product} threads is past the limit of {MAX_THREADS}"));
        }
        if let Some(declared) = declared.filter(|&declared| declared != threads) {
            return self.invalid(format!(
                "the block already has {declared} threads, so its sizes can't be {product}"
            ));
        }
        if !self.f.is_cuda() {
            return Ok(vec![Digit { stride: 1, size: 1 }; sizes.len()]);
        }
        self.f.threads = threads;
        let digit =
            |(at, &size): (usize, &usize)| Digit { stride: sizes[at + 1..].iter().product(), size };
        Ok(sizes.iter().enumerate().map(digit).collect())
    }

    pub fn resident_blocks(&mut self, blocks: usize) -> Result<()> {
        let (target, threads) = (self.f.options.target, self.f.threads);
        let most = target.max_resident_blocks(threads);
        if blocks == 0 {
            return self.invalid("`resident_blocks` must be at least 1");
        }
        if target.is_cuda() && blocks > most {
            return self.limit(format!(
                "{blocks} resident blocks of {threads} threads are past the limit of {most} on \
                 {target}"
            ));
        }
        self.f.resident_blocks = Some(blocks);
        Ok(())
    }

    /// A new axis over a whole dimension.
    pub fn axis(&mut self, extent: Size) -> Result<AxisId> {
        let span = match extent {
            Size::Static(0) => return self.invalid("an axis can't have length 0"),
            Size::Static(n) if n > MAX_DIM => {
                return self.limit(format!("a dimension of {n} is past the limit of {MAX_DIM}"));
            }
            Size::Static(n) => Some(n),
            Size::Dim { .. } => None,
        };
        let root = self.f.axes.next_id();
        Ok(self.f.axes.push(Axis {
            name: None,
            root,
            parent: None,
            rest_of: None,
            pairs_of: None,
            extent,
            origin: Affine::default(),
            span,
            end: span.is_none().then(|| extent.into()),
            ragged_in: None,
            is_range: false,
            shifted: false,
            digits: Vec::new(),
            interleave: 1,
            vector: 1,
            cuts: 0,
            cluster: false,
        }))
    }

    /// A new axis that differs from `from` by `change`.
    pub fn derive(&mut self, from: AxisId, change: impl FnOnce(&mut Axis)) -> AxisId {
        let mut axis = self.f.axes[from].clone();
        change(&mut axis);
        (axis.parent, axis.pairs_of) = (Some(from), None);
        axis.is_range &= axis.span == self.f.axes[from].span && !axis.cluster;
        self.f.axes.push(axis)
    }

    pub fn require_piece(&self, elements: usize) -> Result<()> {
        match elements {
            0 => self.invalid("a piece can't have 0 elements"),
            1..=MAX_PIECE => Ok(()),
            _ => self.limit(format!("a piece of {elements} is past the limit of {MAX_PIECE}")),
        }
    }

    pub(super) fn require_whole(&self, id: AxisId, method: &str) -> Result<()> {
        let axis = &self.f.axes[id];
        let whole = match axis.extent {
            Size::Static(n) => axis.span == Some(n) && axis.end.is_none(),
            extent => axis.span.is_none() && axis.end == Some(extent.into()),
        };
        if whole && axis.origin == Affine::default() && axis.rest_of.is_none() {
            return Ok(());
        }
        let axis = self.describe(id);
        self.invalid(format!(
            "`{method}` takes a whole dimension, and {axis} is cut; call it first"
        ))
    }

    pub fn span(&self, axis: AxisId, method: &str) -> Result<usize> {
        let Some(span) = self.f.axes[axis].span else {
            return self.invalid(format!(
                "`{method}` needs the length of {}, which is dynamic; use a static dimension, or \
                 a piece from `blocks` or `steps`",
                self.describe(axis)
            ));
        };
        Ok(span)
    }

    pub fn blocks(&mut self, id: AxisId, piece: usize) -> Result<AxisId> {
        self.require_piece(piece)?;
        let old = self.f.axes[id].clone();
        if !old.is_range {
            self.require_whole(id, "blocks")?;
        }
        if self.open.len() > 1 {
            return self.invalid("call `blocks` outside `steps`, `when` and `last_block`");
        }
        if self.f.grid.len() == MAX_CUTS {
            return self.limit(format!("the limit is {MAX_CUTS} axes cut into blocks"));
        }
        let extent = old.span.map_or(old.extent, Size::Static);
        let cut = self.f.grid.push((Cut { extent, piece }, None));
        let single = matches!(extent, Size::Static(n) if n <= piece);
        let exact = old.span.map_or(piece == 1 && !old.is_range, |span| span.is_multiple_of(piece));
        let (end, mut before) = (self.end(id)?, Affine::from(Atom::Block(cut)));
        // The blocks past the end of a range have nothing to do, and their origins must not wrap.
        if !self.f.fits(&(old.origin.clone() + before.clone() + piece)) {
            let room = Affine::from(MAX_DIM) - old.origin.clone();
            before = self.uniform(Binary::Min, before, room)?;
        }
        Ok(self.derive(id, |axis| {
            (axis.span, axis.end, axis.is_range) = (Some(piece), (!exact).then_some(end), false);
            if !single {
                axis.origin = old.origin + before;
                axis.cuts |= cut.bit();
            }
        }))
    }

    /// Whether `blocks` has cut the axis. The pieces of a grid-stride loop count as steps.
    pub fn is_cut(&self, axis: AxisId) -> bool {
        self.f.axes[axis].cuts & !self.f.strided.map_or(0, CutId::bit) != 0
    }

    pub fn blocks_reversed(&mut self, id: AxisId, piece: usize) -> Result<AxisId> {
        self.require_whole(id, "blocks_reversed")?;
        let forwards = self.blocks(id, piece)?;
        let last_index = Affine::from(self.f.axes[id].extent) - 1i64;
        let last = self.uniform(Binary::Div, last_index, piece.into())? * piece as i64;
        Ok(self.derive(forwards, |axis| axis.origin = last - axis.origin.clone()))
    }

    pub fn blocks_grouped(&mut self, id: AxisId, piece: usize, group: usize) -> Result<AxisId> {
        self.require_piece(group)?;
        if self.f.grouped.is_some() {
            return self.invalid("only one axis of a kernel can have its blocks grouped");
        }
        self.f.grouped = Some((self.f.grid.next_id(), group));
        self.blocks(id, piece)
    }

    /// The position of this block among those that `axis` was cut for.
    pub fn block_number(&mut self, axis: AxisId) -> Result<Affine> {
        let cuts = self.f.axes[axis].cuts;
        let cut = self.f.grid.iter().find(|(id, _)| cuts & id.bit() != 0);
        match cut {
            Some((id, &(cut, _))) => {
                self.uniform(Binary::Div, Atom::Block(id).into(), cut.piece.into())
            }
            None => Ok(Affine::default()),
        }
    }

    pub fn cluster(&mut self, id: AxisId, blocks: usize) -> Result<AxisId> {
        self.require_piece(blocks)?;
        let (span, target) = (self.span(id, "cluster")?, self.f.options.target);
        if blocks == 1 || !target.is_cuda() {
            return Ok(self.derive(id, |_| {}));
        }
        if !target.has_clusters() {
            return self.limit(format!("clusters need sm_90 or later, not {target}"));
        }
        if blocks > MAX_CLUSTER {
            return self.limit(format!("a cluster of {blocks} is past the limit of {MAX_CLUSTER}"));
        }
        if self.f.axes[id].cluster || ![1, blocks].contains(&self.f.cluster) {
            let has = self.f.cluster;
            return self.invalid(format!(
                "the kernel's cluster has {has} blocks already; each `cluster` must have that size, \
                 and an axis can have only one"
            ));
        }
        self.f.cluster = blocks;
        // Long shares begin at a multiple of 8, so that vectors stay aligned.
        let share = span.div_ceil(blocks);
        let share = if share > 16 { share.next_multiple_of(8) } else { share };
        let end =
            if share * blocks == span { self.f.axes[id].end.clone() } else { Some(self.end(id)?) };
        Ok(self.derive(id, |axis| {
            axis.origin = axis.origin.clone() + Affine::from(Atom::Rank) * share as i64;
            (axis.span, axis.end, axis.ragged_in, axis.cluster) = (Some(share), end, None, true);
        }))
    }

    /// The first index past the piece's valid ones.
    pub fn end(&mut self, id: AxisId) -> Result<Affine> {
        let axis = self.f.axes[id].clone();
        let past = axis.span.map(|span| axis.origin + span);
        Ok(match (axis.end, past) {
            (Some(end), Some(past)) => self.uniform(Binary::Min, end, past)?,
            (end, past) => end.or(past).expect("an axis has a span or an end"),
        })
    }

    pub fn over(&mut self, id: AxisId, digit: Digit) -> Result<AxisId> {
        let added = Some(digit).filter(|digit| digit.size > 1);
        let new = self.derive(id, |axis| axis.digits.extend(added));
        if self.f.idle_digits(&[new]).is_none() {
            let axis = self.describe(id);
            return self.invalid(format!("{axis} is already laid over those threads; use others"));
        }
        Ok(new)
    }

    /// As `over`, but with an `interleave` of 2 between this digit and the one before.
    pub fn interleaved(&mut self, id: AxisId, digit: Digit) -> Result<AxisId> {
        let new = self.over(id, digit)?;
        let axis = &mut self.f.axes[new];
        axis.interleave = axis.digits.len().clamp(1, 2);
        Ok(new)
    }

    pub fn vector(&mut self, id: AxisId, elements: usize) -> Result<AxisId> {
        if !elements.is_power_of_two() || elements > 64 {
            return self.invalid(format!("a vector has 1, 2, 4, … or 64 elements, not {elements}"));
        }
        let elements = if self.f.is_cuda() || elements == 1 { elements } else { self.f.lanes() };
        Ok(self.derive(id, |axis| axis.vector = elements))
    }

    /// The same piece, lengthened with invalid elements to a multiple of `multiple`.
    pub fn padded(&mut self, id: AxisId, multiple: usize) -> Result<AxisId> {
        self.require_piece(multiple)?;
        let span = self.span(id, "padded")?;
        if span.is_multiple_of(multiple) {
            return Ok(self.derive(id, |_| {}));
        }
        let end = self.end(id)?;
        Ok(self.derive(id, |axis| {
            (axis.span, axis.end) = (Some(span.next_multiple_of(multiple)), Some(end));
            axis.ragged_in = None;
        }))
    }

    pub fn split(&mut self, id: AxisId, inner: usize) -> Result<(AxisId, AxisId)> {
        self.require_piece(inner)?;
        self.require_whole(id, "split")?;
        let span = self.span(id, "split")?;
        if !span.is_multiple_of(inner) {
            let axis = self.describe(id);
            return self.invalid(format!(
                "{axis} has {span} elements, which {inner} doesn't divide; `blocks` and `steps` \
                 take any size"
            ));
        }
        Ok((self.axis(Size::Static(span / inner))?, self.axis(Size::Static(inner))?))
    }

    pub fn range(&mut self, id: AxisId, start: Operand, end: Operand) -> Result<AxisId> {
        self.require_whole(id, "range")?;
        let (start, end) = (self.block_uniform(start)?, self.block_uniform(end)?);
        let extent = Affine::from(self.f.axes[id].extent);
        let start = self.uniform(Binary::Max, start, Affine::default())?;
        let start = self.uniform(Binary::Min, start, MAX_DIM.into())?;
        let end = self.uniform(Binary::Max, end, Affine::default())?;
        let end = self.uniform(Binary::Min, end, extent)?;
        let span = (end.clone() - start.clone()).as_constant().filter(|&len| len > 0);
        self.name_uniform(&start, "start");
        let range = self.derive(id, |axis| {
            (axis.origin, axis.span) = (start, span.map(|len| len as usize));
            axis.end = span.is_none().then_some(end);
        });
        self.f.axes[range].is_range = true;
        Ok(range)
    }

    fn block_uniform(&mut self, bound: Operand) -> Result<Affine> {
        let bound = self.tile(bound.signed(), None)?;
        let bound = self.widen(bound)?;
        if self.dtype(bound) != DType::I32 || !self.f.values[bound].axes.is_empty() {
            return self.invalid(
                "a `range` is bounded by single i32 values, the same for the whole block, such \
                 as `i.start()` or an axis cut by `blocks(1)`",
            );
        }
        // Nothing can be proved from the terms of a sum that may wrap, so it stays opaque.
        let affine = self.f.affine(bound);
        Ok(if self.f.fits(&affine) { affine } else { Atom::Value(bound).into() })
    }

    /// Moves the origin back to the start of the sector (on a CPU, the vector) in which `row`
    /// begins, if that allows wider accesses.
    pub fn aligned_to(&mut self, id: AxisId, row: &Access) -> Result<AxisId> {
        self.require_whole(id, "aligned_to")?;
        let buffer = &self.f.buffers[row.buffer];
        let (size, aligned, lanes) = (buffer.dtype.size(), buffer.align == 16, self.f.lanes());
        let (modulus, vector, shortest) = match self.f.is_cuda() {
            true => (SECTOR / size, 16 / size, 1),
            false => (lanes, lanes, MIN_SHIFTED_VECTORS * lanes),
        };
        let (offset, dynamic) = self.f.offset(row);
        let known = gcd(self.f.multiple(&offset), modulus as u64) as usize;
        let helps = |&span: &usize| aligned && dynamic == 0 && known < vector && span >= shortest;
        let Some(span) = self.f.axes[id].span.filter(helps) else {
            return Ok(self.derive(id, |_| {}));
        };
        let offset = self.affine(offset.map(|n| n.rem_euclid(modulus as i64)), &[])?;
        let shift = self.binary(Binary::And, offset.into(), Operand::Int(modulus as i64 - 1))?;
        self.f.values[shift].name = Some("shift");
        Ok(self.derive(id, |axis| {
            axis.origin = Affine::from(Atom::Value(shift)) * -1;
            (axis.span, axis.end) = (Some(span + modulus - known), Some(span.into()));
            axis.shifted = true;
        }))
    }

    /// What remains of an axis once each thread has combined its own elements.
    pub fn rest(&mut self, id: AxisId) -> Result<AxisId> {
        let of = self.f.axes[id].clone();
        let vector = if self.f.is_cuda() { 1 } else { of.vector };
        let root = of.rest_of.unwrap_or(of.root);
        let key = (root, of.digits.clone(), vector, of.cluster);
        let lasts = |id: &AxisId| self.f.axes.get(*id).and_then(as_rest).as_ref() == Some(&key);
        if let Some(rest) = self.rests.get(&key).copied().filter(lasts) {
            return Ok(rest);
        }
        let rest = self.axis(Size::Static(of.threads() * vector))?;
        self.rests.insert(key, rest);
        let axis = &mut self.f.axes[rest];
        (axis.name, axis.rest_of) = (of.name, Some(root));
        (axis.digits, axis.vector, axis.cluster) = (of.digits, vector, of.cluster);
        Ok(rest)
    }

    /// The same pieces laid over all of the block's threads: the last axis has vectors of `vector`
    /// elements and neighbouring threads.
    pub fn spread(&mut self, axes: &[AxisId], vector: usize) -> Result<Vec<AxisId>> {
        let (mut stride, mut spread) = (1, Vec::new());
        for &id in axes.iter().rev() {
            self.require_unshifted(id)?;
            let piece = self.derive(id, |axis| *axis = axis.piece());
            let piece = self.vector(piece, if spread.is_empty() { vector } else { 1 })?;
            let wanted = self.span(id, "spread")?.div_ceil(self.f.axes[piece].vector);
            let left = self.f.threads / stride;
            let size = (wanted..left).find(|&size| left.is_multiple_of(size)).unwrap_or(left);
            spread.insert(0, self.over(piece, Digit { stride, size })?);
            stride *= size;
        }
        Ok(spread)
    }

    pub fn require_unshifted(&self, axis: AxisId) -> Result<()> {
        if self.f.axes[axis].shifted {
            let axis = self.describe(axis);
            return self.invalid(format!("{axis} is `aligned_to` a row, so lay out another axis"));
        }
        Ok(())
    }
}
