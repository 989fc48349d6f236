//! Statements and loops.

use super::{
    Access, Affine, Atom, AxisId, Binary, BufferId, Cuts, Digit, LoopId, Name, RingId, RingOp,
    TmaLoad, TmaStore, ValueId, VarId, Wgmma,
};
use crate::Location;

/// `for step in (0..len).step_by(step)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub name: Name,
    pub len: Affine,
    pub step: usize,
    /// What a grid-stride loop adds in place of `step`, of which it is a multiple.
    pub stride: Option<Affine>,
    /// Iterations whose staged copies are in flight or in use at once.
    pub stages: usize,
    /// Whether its last iteration, and no other, may have invalid elements.
    pub ragged: bool,
    /// Whether its first iteration gets code of its own.
    pub peeled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stmt {
    pub kind: Kind,
    pub at: Location,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Def(ValueId),
    Declare(VarId, ValueId),
    /// `var = value`, or `var = op(var, value)`. After the passes `value` may have more axes than
    /// `var`, and then each thread folds in all that it holds.
    Update {
        var: VarId,
        op: Option<Binary>,
        value: ValueId,
    },
    Store(Access, ValueId),
    /// Fills shared memory from a tensor, with zero for invalid elements. The passes give both the
    /// same axes, laid out over all threads.
    Copy {
        to: Access,
        from: Access,
    },
    /// `to = op(to, value)` for each element, atomically. Of the threads that hold an element, one
    /// does it, and only that one has `old` set to the old contents.
    Atomic {
        op: Binary,
        to: Access,
        value: ValueId,
        old: Option<VarId>,
    },
    Loop(LoopId, Vec<Stmt>),
    /// Leaves the loop if `a < b`. These are the last statements of its body.
    LastTripIf(Affine, Affine),
    /// Runs in whichever of the blocks along `cuts` arrives last. That counts all the blocks of
    /// their clusters, unless each rank has a counter of its own.
    LastBlock {
        counter: Access,
        cuts: Cuts,
        blocks: Affine,
        body: Vec<Stmt>,
    },
    Print(String, ValueId),
    /// Asks a CPU to prefetch memory, which may be outside its tensor.
    Prefetch(Access),
    /// Runs if `a < b`. The condition is uniform across the block or, after `place_barriers`,
    /// across a warp.
    IfLess(Affine, Affine, Vec<Stmt>),

    // Only passes make the rest.
    /// Combines the variable across a digit that lies within a warp.
    Shuffle {
        var: VarId,
        op: Binary,
        digit: Digit,
    },
    /// Sets the variable to the first `index` along `along` that the thread holds and for which all
    /// `conditions` hold, if there is one.
    First {
        var: VarId,
        conditions: Vec<ValueId>,
        index: ValueId,
        along: AxisId,
    },
    /// `var += a · b` on tensor cores. `b` has `column`, which is `n` laid over the fragment's rows.
    Mma {
        var: VarId,
        a: ValueId,
        b: ValueId,
        m: AxisId,
        n: AxisId,
        column: AxisId,
        k: AxisId,
    },
    Products(Products),
    TmaLoad(TmaLoad),
    TmaStore(TmaStore),
    Wgmma(Wgmma),
    /// Waits until at most `left` groups of `wgmma`s are in flight, after which `vars` can be used
    /// again.
    AwaitWgmma {
        left: usize,
        vars: Vec<VarId>,
    },
    Sync(Sync),
}

/// `var += Σₖ a · b` on a CPU, by a register-tiled microkernel. Both factors are `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Products {
    pub var: VarId,
    pub factors: [ValueId; 2],
    /// Each factor's layout of the piece that is summed.
    pub k: [AxisId; 2],
    pub lanes: Lanes,
}

/// What the SIMD lanes of an accumulator hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lanes {
    /// Parts of one sum, since both factors have their vectors along k.
    AlongK,
    /// Elements of an axis of the second factor.
    Columns,
    /// As `Columns`, but that factor is loaded with its vectors along k, and must be transposed.
    /// This is the layout that it is loaded in.
    Transposed(AxisId),
}

/// A barrier, a wait or a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sync {
    Block,
    Cluster,
    /// Tells the cluster that this block has started, and so has its shared memory. It orders no
    /// access.
    Announce,
    /// Waits until every block of the cluster has announced itself.
    AwaitPeers,
    /// Closes a group of `cp.async` copies.
    Commit,
    /// Waits until at most this many groups are in flight.
    AwaitGroups(usize),
    /// Waits for all of this thread's `cp.async` copies.
    AwaitCopies,
    /// Keeps `ptxas` from sinking earlier loads below this point to save registers. It orders no
    /// access.
    IssueLoads,
    /// Waits for the launch before this one.
    AwaitPredecessor,
    Ring(RingId, RingOp),
    /// The consumers' last step is to arrive at this barrier, and the producer's is to wait for it.
    /// Only the producer's waits time out, so this is how a hung consumer is caught.
    Finish(BufferId),
    AwaitFinish(BufferId),
    /// Lets `wgmma` see what this thread has written to shared memory.
    ProxyFence,
    /// Waits for this thread's TMA stores.
    AwaitTmaStores,
}

impl Kind {
    /// Runs `body` in the first iteration of the loop.
    pub fn in_first_trip(id: LoopId, body: Vec<Stmt>) -> Self {
        Self::IfLess(Atom::Step(id).into(), 1i64.into(), body)
    }

    /// Runs `body` in every iteration of the loop but the first.
    pub fn after_first_trip(id: LoopId, body: Vec<Stmt>) -> Self {
        Self::IfLess(Affine::default(), Atom::Step(id).into(), body)
    }

    pub fn body(&self) -> Option<&Vec<Stmt>> {
        match self {
            Self::Loop(_, body) | Self::LastBlock { body, .. } | Self::IfLess(_, _, body) => {
                Some(body)
            }
            _ => None,
        }
    }

    pub fn body_mut(&mut self) -> Option<&mut Vec<Stmt>> {
        match self {
            Self::Loop(_, body) | Self::LastBlock { body, .. } | Self::IfLess(_, _, body) => {
                Some(body)
            }
            _ => None,
        }
    }
}

/// Moves the exits of a loop's body to its end.
pub fn put_exits_last(body: &mut [Stmt]) {
    body.sort_by_key(|stmt| matches!(stmt.kind, Kind::LastTripIf(..)));
}

/// Whether a loop with this body may end early.
pub fn has_exit(body: &[Stmt]) -> bool {
    body.last().is_some_and(|stmt| matches!(stmt.kind, Kind::LastTripIf(..)))
}

impl Loop {
    pub fn new(len: Affine, step: usize) -> Self {
        Self { name: None, len, step, stride: None, stages: 1, ragged: false, peeled: false }
    }

    pub fn runs_once(&self) -> bool {
        self.len.as_constant().is_some_and(|len| (1..=self.step as i64).contains(&len))
    }
}
