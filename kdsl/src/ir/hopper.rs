//! What Hopper adds: copies by the Tensor Memory Accelerator (TMA), a producer thread that issues
//! them, and asynchronous matrix products by a warpgroup (`wgmma`).
//!
//! TMA and `wgmma` agree on one layout of shared memory. A tile of 64 × 128 `f16` is two *panels*
//! of 64 rows by 128 bytes, one after the other, and each has its 16-byte chunks swizzled:
//!
//! ```text
//! offset = column / 64 · (64 · 64) + row · 64 + column % 64        place = offset ^ (offset >> 3 & 56)
//! ```

use super::{
    Access, Affine, AxisId, Buffer, BufferId, Digit, Function, Home, Kind, LoopId, RingId, Stmt,
    Stride, Sync, ValueId, VarId, WARP, contains,
};
use crate::{DType, Size, Target};

/// Threads in a warpgroup.
pub const WARPGROUP: usize = 4 * WARP;
/// The rows of a product that one warp holds at a time.
pub const WARP_ROWS: usize = 16;
/// The widest panel, and what any buffer of panels is aligned to, in bytes.
pub const PANEL_BYTES: usize = 128;
pub const PANEL_ALIGN: usize = 8 * PANEL_BYTES;

/// A ring buffer of pipeline stages, or slots, which the producer fills and the consumers read.
/// Each slot has a "full" and an "empty" `mbarrier`. An access to one of its buffers implicitly
/// goes to the current slot.
#[derive(Clone, Debug, PartialEq)]
pub struct Ring {
    pub slots: usize,
    /// Each slot holds one copy of each of these.
    pub buffers: Vec<BufferId>,
    pub barriers: BufferId,
    /// Whether the other blocks of the cluster write into it too.
    pub multicast: bool,
}

/// An operation on a ring. The producer and the consumers each have their own current slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingOp {
    /// The producer waits until the slot is free, and says how many bytes will fill it.
    Claim,
    /// The consumers wait until the slot is full.
    Await,
    /// The consumers mark the slot as free.
    Release,
    /// The same for the slot before the current one.
    ReleasePrevious,
    /// Either side moves on to the next slot.
    Next,
    /// The producer waits until all are free, after which no peer touches the barriers.
    Drain,
}

/// A load by TMA.
#[derive(Clone, Debug, PartialEq)]
pub struct TmaLoad {
    pub to: BufferId,
    /// The tile's first element.
    pub from: Access,
    /// A position in [`Function::maps`].
    pub map: usize,
    pub slots: usize,
    /// Whether each block of the cluster loads a share of the rows, for all of them.
    pub multicast: bool,
}

/// A store by TMA. Each warp sends its own rows, a panel at a time, through its part of the shared
/// buffer `staging`.
#[derive(Clone, Debug, PartialEq)]
pub struct TmaStore {
    /// Its axes are the rows, and then the columns.
    pub to: Access,
    pub value: ValueId,
    pub map: usize,
    pub staging: BufferId,
}

/// Starts `var += a · b`, or `var = a · b`, as one `wgmma` group. The variable's axes are the rows
/// and the columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Wgmma {
    pub var: VarId,
    pub a: OperandA,
    pub b: SharedMatrix,
    pub accumulates: bool,
}

/// Where a `wgmma` finds its first operand.
#[derive(Clone, Debug, PartialEq)]
pub enum OperandA {
    /// A variable over the rows and k.
    Registers(VarId),
    Shared(SharedMatrix),
}

/// An operand of a `wgmma` that is a whole buffer in shared memory.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedMatrix {
    /// Its first element.
    pub start: Access,
    /// Whether k runs down its rows, and not along them.
    pub transposed: bool,
}

impl Wgmma {
    pub fn matrices(&self) -> impl Iterator<Item = &SharedMatrix> {
        let a = if let OperandA::Shared(a) = &self.a { Some(a) } else { None };
        a.into_iter().chain([&self.b])
    }

    /// The variables that nothing else may touch until it has been waited for.
    pub fn vars(&self) -> impl Iterator<Item = VarId> + use<> {
        let a = if let OperandA::Registers(a) = self.a { Some(a) } else { None };
        [self.var].into_iter().chain(a)
    }
}

/// The elements in a row of the widest panel that divides rows of this length.
pub fn panel_for(columns: usize, dtype: DType) -> Option<usize> {
    let widths = [1, 2, 4].map(|parts| PANEL_BYTES / parts / dtype.size());
    widths.into_iter().find(|&width| columns.is_multiple_of(width))
}

impl Buffer {
    /// The rows and columns of a two-dimensional shared buffer, not counting its slots.
    pub fn matrix(&self) -> Option<[usize; 2]> {
        match (self.shared()?.axes.len(), &self.dims[..]) {
            (2, &[.., Size::Static(rows), Size::Static(columns)]) => Some([rows, columns]),
            _ => None,
        }
    }

    /// The width of its panels, if it can be laid out in panels.
    pub fn possible_panel(&self) -> Option<usize> {
        let [rows, columns] = self.matrix()?;
        panel_for(columns, self.dtype).filter(|_| rows.is_multiple_of(8))
    }

    pub fn lay_out_in_panels(&mut self) {
        let panel = self.possible_panel().expect("the caller has asked");
        let row = self.strides.len() - 2;
        self.strides[row] = Stride::Static(panel);
        if let Home::Shared(shared) = &mut self.home {
            (shared.panel, shared.swizzle) =
                (Some(panel), Some((3, panel - 16 / self.dtype.size())));
        }
    }
}

impl Function {
    /// Whether the kernel asks for warpgroups, and the target has their instructions.
    pub fn is_hopper(&self) -> bool {
        self.has_warpgroups && self.options.target == Target::Cuda(90)
    }

    /// Whether a tile over just these axes has the layout of a `wgmma`'s accumulator.
    pub fn is_warpgroup_tile(&self, rows: AxisId, columns: AxisId) -> bool {
        let (rows, columns) = (&self.axes[rows], &self.axes[columns]);
        let warps = Digit { stride: WARP, size: self.threads / WARP };
        (&rows.digits[..], rows.vector, rows.interleave) == (&[warps, Digit::FRAGMENT_ROW], 1, 2)
            && (&columns.digits[..], columns.vector) == (&[Digit::FRAGMENT_COLUMN], 2)
            && [rows, columns].iter().all(|axis| !axis.overhangs() && !axis.shifted)
    }

    /// `body`, under the condition that the loop runs at least once.
    pub fn if_any_trip(&self, id: LoopId, body: Vec<Stmt>) -> Vec<Stmt> {
        let len = &self.loops[id].len;
        match body.first() {
            Some(&Stmt { at, .. }) if self.range(len).low <= 0 => {
                vec![Stmt { kind: Kind::IfLess(Affine::default(), len.clone(), body), at }]
            }
            _ => body,
        }
    }

    pub fn waits_for_cluster(&self) -> bool {
        let waits = |kind: &Kind| matches!(kind, Kind::Sync(Sync::Cluster | Sync::AwaitPeers));
        self.body.iter().any(|stmt| contains(stmt, &waits))
    }

    /// The threads of a block, the producer's included.
    pub fn launched_threads(&self) -> usize {
        self.threads + if self.producer.is_empty() { 0 } else { WARPGROUP }
    }

    /// The producer as a function of its own. It shares the tiles that both sides compute.
    pub fn as_producer(&self) -> Self {
        let mut f = Self { body: self.producer.clone(), producer: Vec::new(), ..self.clone() };
        f.loops.iter_mut().for_each(|this| this.peeled = false);
        f
    }

    pub fn ring_of(&self, buffer: BufferId) -> Option<RingId> {
        self.rings.iter().find(|(_, ring)| ring.buffers.contains(&buffer)).map(|(id, _)| id)
    }
}
