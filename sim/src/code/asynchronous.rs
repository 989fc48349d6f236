//! The instructions that start, track and await asynchronous work: `mbarrier`, TMA and `wgmma`.

use smallvec::SmallVec;

use super::{Address, Reg, Regs, ScalarFn, Slot};
use crate::types::Type;

pub(crate) struct Mbarrier {
    pub address: Address,
    pub action: MbarrierAction,
    /// `.relaxed`: an arrival releases, or a wait acquires, only with the help of a fence.
    pub relaxed: bool,
}

pub(crate) enum MbarrierAction {
    Init {
        count: Reg,
    },
    Invalidate,
    ExpectBytes(Reg),
    CompleteBytes(Reg),
    Arrive(Arrive),
    /// Arrives once the thread's earlier `cp.async` copies have landed. `counts` is `.noinc`.
    /// Without it the pending count is raised first, so the arrival doesn't count.
    ArriveAfterCopies {
        counts: bool,
    },
    /// Whether the phase that has the parity of `phase` is over.
    Test {
        phase: Reg,
        result: Reg,
    },
}

pub(crate) struct Arrive {
    pub count: Reg,
    /// `.expect_tx`: the bytes that are added to the transaction count before the arrival.
    pub bytes: Reg,
    /// `arrive_drop`: later phases expect this many fewer arrivals.
    pub drops: bool,
    pub may_complete: bool,
    /// Gets the phase in its low word, and the arrivals that were pending in its high word.
    pub state: Reg,
}

/// `cp.async.bulk` and `cp.reduce.async.bulk`.
pub(crate) struct BulkCopy {
    pub to: Address,
    pub from: Address,
    pub extent: Extent,
    /// Counts the bytes as they land. Without one, the copy joins its thread's bulk group.
    pub mbarrier: Option<Address>,
    /// A bit for each block of the cluster that gets the bytes.
    pub multicast: Option<Reg>,
    pub reduction: Option<BulkReduction>,
}

pub(crate) enum Extent {
    Bytes(Reg),
    /// The coordinates of a box, innermost first. The global address is that of a tensor map.
    Box(SmallVec<[Reg; 5]>),
}

/// The update for each type of element that the copy may meet. A tensor map says which it is.
pub(crate) struct BulkReduction(pub Vec<(Type, ScalarFn)>);

/// A fence that makes ordinary stores visible to the async proxy or to the tensor-map proxy.
#[derive(Clone, Copy)]
pub(crate) enum ProxyFence {
    /// `fence.proxy.async`, for one state space or both.
    Async {
        shared: bool,
        global: bool,
    },
    ReleaseMap,
    AcquireMap(Address),
}

/// An instruction for four warps, each of which executes it with all its lanes.
pub(crate) enum Warpgroup {
    Fence,
    Multiply(Box<Wgmma>),
    Commit,
    /// Waits until at most this many groups are in flight.
    Wait(u32),
    /// `setmaxnreg`
    SetRegisters {
        count: u32,
        increases: bool,
    },
}

/// D = A·B + D, where D has 64 rows and the k extent is 32 bytes.
pub(crate) struct Wgmma {
    pub columns: usize,
    pub a: OperandA,
    pub b: SharedOperand,
    pub a_type: Type,
    pub b_type: Type,
    pub d_type: Type,
    pub d: Regs,
    /// A predicate: whether D's old value is added.
    pub accumulates: Reg,
    pub negates: bool,
    pub saturate: bool,
}

pub(crate) enum OperandA {
    Registers(Regs),
    Shared(SharedOperand),
}

#[derive(Clone, Copy)]
pub(crate) struct SharedOperand {
    pub descriptor: Reg,
    /// Whether it is M- or N-major, and not K-major.
    pub transposed: bool,
}

/// What the next instruction does to registers that a `wgmma` may be using.
pub(crate) struct RegisterUse {
    pub reads: SmallVec<[Slot; 4]>,
    pub writes: SmallVec<[Slot; 4]>,
    /// Compilers copy accumulators freely, and `ptxas` gives the copies one register.
    pub is_move: bool,
}

/// How many registers each thread starts with, which `setmaxnreg` needs to know.
#[derive(Clone, Copy)]
pub(crate) struct RegisterBudget {
    pub count: u32,
    /// Whether `.maxnreg` gives it. If not, it is the most that the launch bounds allow.
    pub is_exact: bool,
}
