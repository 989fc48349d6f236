//! The tile IR: what a block does, to whole tiles.
//!
//! Tracing records it, and the passes rewrite it until each statement is something that a thread
//! can do to its own share of a tile. Entities live in arenas; a statement list gives the order.
//!
//! The compiler uses these terms throughout. `axis.rs` has a worked example.
//!
//! - *Piece*: the indices of a dimension that a block holds at one time. Its length is the *span*,
//!   and its first index the *origin*.
//! - *Cut*: the division of a dimension among blocks, and so one dimension of the grid.
//! - *Digit*: a factor of the thread index, such as the warp or the lane.
//! - *Register*: one of the vectors that a thread holds along an axis. A machine register is a
//!   *word*.
//! - *Ragged*: an axis whose piece may reach past the valid indices.
//! - *Unit axis*: one with a single element that all threads hold. Tiles omit such axes.
//! - *Rank*: a block's position in its cluster. The cluster's other blocks are its *peers*.
//! - *Trip*: in names, one iteration of a loop.

mod affine;
mod arena;
mod axis;
mod effects;
mod exchange;
mod facts;
mod hopper;
mod masks;
mod text;
mod uses;
mod verify;

use itertools::Itertools;

pub use affine::{Affine, Atom};
pub use arena::{Arena, AxisId, BufferId, CutId, Id, LoopId, RingId, ValueId, VarId, ViewId};
pub use axis::{Axis, Digit, WARP};
pub use effects::Effect;
pub use exchange::{Bits, Exchange, Source};
pub use facts::{Range, gcd};
pub use hopper::{
    Deposit, Fetch, Left, Matrix, PANEL_ALIGN, PANEL_BYTES, Ring, Turn, WARP_ROWS, WARPGROUP,
    Wgmma, panel_for,
};
pub use masks::{Less, Matrices};
pub use uses::{Read, contains, walk};
pub use verify::verify;

use crate::{
    Cut, DType, Fallback, Location, Options, Param, Role, Size, TensorMap, program::Equal,
};

/// The user's name for something, if the `#[kernel]` macro saw one.
pub type Name = Option<&'static str>;

/// Two axes have the same root, and it isn't clear which of them a new layout replaces.
#[derive(Debug)]
pub struct Ambiguous;

/// A set of [`CutId`]s, a bit each.
pub type Cuts = u32;

/// The bit of [`Cuts`] for a block's rank in its cluster.
pub const RANK: Cuts = 1 << 31;

#[derive(Clone, Debug)]
pub struct Function {
    pub params: &'static [Param],
    pub options: Options,
    pub threads: usize,
    pub cluster: usize,
    /// The second argument of `__launch_bounds__`, once the kernel or a pass has chosen it.
    pub resident_blocks: Option<usize>,
    /// From `blocks_grouped`: the cut, and how many of its pieces make a group.
    pub grouped: Option<(CutId, usize)>,
    /// The cut of a grid-stride loop, along which a launch may have any number of blocks.
    pub strided: Option<CutId>,
    /// Whether the kernel has called `persistent`.
    pub wants_persistence: bool,
    /// The loop in which a persistent block does the work of one block of the grid after another.
    pub persistent: Option<LoopId>,
    pub has_warpgroups: bool,
    /// Set if the kernel needs a cluster barrier, which rules out TMA loads.
    pub forbids_producer: bool,
    pub requires_tensor_cores: bool,
    pub fallbacks: Vec<Fallback>,
    pub digit_names: Vec<(Digit, &'static str)>,
    pub grid: Arena<CutId, (Cut, Name)>,
    pub equal: Vec<Equal>,
    pub entities: Entities,
    pub body: Vec<Stmt>,
    /// The body of the producer, one thread of an extra warpgroup that issues TMA loads into
    /// `rings`. It is empty if there is none.
    pub producer: Vec<Stmt>,
    pub rings: Arena<RingId, Ring>,
    pub maps: Vec<TensorMap>,
}

/// Everything that a loop's body can create.
#[derive(Clone, Debug, Default)]
pub struct Entities {
    pub axes: Arena<AxisId, Axis>,
    pub values: Arena<ValueId, Value>,
    pub vars: Arena<VarId, Var>,
    pub buffers: Arena<BufferId, Buffer>,
    pub loops: Arena<LoopId, Loop>,
    pub views: Arena<ViewId, Access>,
}

impl std::ops::Deref for Function {
    type Target = Entities;

    fn deref(&self) -> &Entities {
        &self.entities
    }
}

impl std::ops::DerefMut for Function {
    fn deref_mut(&mut self) -> &mut Entities {
        &mut self.entities
    }
}

/// A tile.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub name: Name,
    pub op: Op,
    pub dtype: DType,
    /// Without unit axes. An axis with a vector comes last.
    pub axes: Vec<AxisId>,
    /// The cuts along which it may differ from block to block.
    pub cuts: Cuts,
    /// For an integer, the range of its valid elements, and a number that divides them all.
    pub range: Range,
    pub multiple: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The bits of an `f32`, a `u32` or a `bool`. An `i32` constant is `Affine`.
    Const(u32),
    Affine(Affine),
    /// The run-time scalar at this position in the parameters.
    Scalar(usize),
    /// Whether an element of the axis is valid.
    Valid(AxisId),
    Unary(Unary, ValueId),
    Binary(Binary, ValueId, ValueId),
    Select(ValueId, ValueId, ValueId),
    Cast(ValueId),
    Bitcast(ValueId),
    /// The sum of the four products of two words' bytes, times a 16-bit scale.
    Dot4(ValueId, ValueId, Option<ValueId>),
    Load(Access),
    /// The variable as it is now.
    Get(VarId),
    /// Combines along `over`. The result may lay the other axes out anew. If `partial`, each thread
    /// combines only what it holds, and the result has the rest of each axis.
    Reduce {
        op: Binary,
        value: ValueId,
        over: Vec<AxisId>,
        partial: bool,
    },
    /// Σₖ a · b.
    Dot {
        a: ValueId,
        b: Access,
        k: AxisId,
    },
    Exchange(Exchange),
    /// Combines the lanes of a CPU's vector. Only passes make it.
    AcrossLanes(Binary, ValueId),
    /// A reduce-scatter within a warp: sums across `lanes`, and distributes the registers of
    /// `along` among them. The result has that axis over `lanes` too. Only passes make it.
    ScatterSums {
        value: ValueId,
        along: AxisId,
        lanes: Digit,
    },
    /// An all-gather across `lanes`, which undoes the distribution that `ScatterSums` made as
    /// `along`.
    Gather {
        value: ValueId,
        along: AxisId,
        lanes: Digit,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Neg,
    Not,
    Abs,
    Exp,
    Exp2,
    Ln,
    Ln1p,
    Sqrt,
    Rsqrt,
    Recip,
    Round,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Lt,
    Le,
    Gt,
    Ge,
    Eq,
    Ne,
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Gt | Self::Ge | Self::Eq | Self::Ne)
    }

    /// C's operator, or else the kernel's method.
    pub fn spelling(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::Min => "minimum",
            Self::Max => "maximum",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::Eq => "==",
            Self::Ne => "!=",
        }
    }
}

/// A tile that statements can change.
#[derive(Clone, Debug, PartialEq)]
pub struct Var {
    pub name: Name,
    pub dtype: DType,
    pub axes: Vec<AxisId>,
}

/// Memory, seen as an array of one dtype.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub name: Name,
    pub home: Home,
    pub dtype: DType,
    pub dims: Vec<Size>,
    pub strides: Vec<Stride>,
    /// The power of two that divides the address.
    pub align: usize,
    /// Whether an offset may need 64 bits.
    pub wide: bool,
    /// The tensor's size in bytes from which a CPU's stores to it are non-temporal.
    pub streams_from: Option<usize>,
    /// Whether the kernel says that a launch loads each element once.
    pub read_once: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// The tensor at this position in the parameters.
    Param(usize),
    Shared(Shared),
}

/// A block's own memory: shared memory on a GPU, scratch on a CPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared {
    /// The axis whose piece each dimension holds, after a leading one of `slots` if above 1.
    pub axes: Vec<AxisId>,
    /// The number of copies that a pipelined loop rotates through.
    pub slots: usize,
    /// Whether its invalid elements hold zero.
    pub zero_filled: bool,
    /// The roots of the axes that are exceptions to `zero_filled`: TMA loads the tensor's own data
    /// past their ends.
    pub unmasked: Vec<AxisId>,
    /// The columns of a panel, if it has the layout that TMA and `wgmma` need.
    pub panel: Option<usize>,
    /// Whether it is read right after it is written. There may be many such buffers, so their
    /// memory is reused however small they are.
    pub is_brief: bool,
    /// Element `i` lies at `i ^ (i >> shift & mask)`.
    pub swizzle: Option<(u32, usize)>,
    /// Its bytes within the block's memory, once a pass has placed it.
    pub place: std::ops::Range<usize>,
}

/// The elements from one index to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    Static(usize),
    /// The launch's stride for this dimension, times `scale.0 / scale.1` after a bitcast.
    Dynamic {
        multiple: usize,
        scale: (usize, usize),
    },
}

/// The elements of a buffer that a tile's elements correspond to.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub buffer: BufferId,
    pub index: Vec<Affine>,
    /// A bit for each index that is an axis of its dimension, and so needs no bounds check.
    pub trusted: u8,
    /// In the order that the indices name them.
    pub axes: Vec<AxisId>,
    /// The rank of the cluster's block whose shared memory this is, if not the thread's own.
    pub peer: Option<Affine>,
    /// An axis whose index is clamped to the tensor, so that its edge needs no mask.
    pub clamped: Option<AxisId>,
    /// Whether invalid elements are masked in shared memory too, as their indices may be anything.
    pub masked: bool,
}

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
    Fetch(Fetch),
    Deposit(Deposit),
    Wgmma(Wgmma),
    /// Waits until at most `left` groups of `wgmma`s are in flight, after which `vars` can be used
    /// again.
    AwaitProducts {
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
    Ring(RingId, Turn),
    /// The consumers' last step is to arrive at this barrier, and the producer's is to wait for it.
    /// Only the producer's waits time out, so this is how a hung consumer is caught.
    Finish(BufferId),
    AwaitFinish(BufferId),
    /// Lets `wgmma` see what this thread has written to shared memory.
    ProxyFence,
    /// Waits for this thread's TMA stores.
    AwaitDeposits,
}

impl Kind {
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

impl Buffer {
    pub fn shared(&self) -> Option<&Shared> {
        match &self.home {
            Home::Shared(shared) => Some(shared),
            Home::Param(_) => None,
        }
    }

    /// The elements of a shared buffer, without its padding.
    pub fn elements(&self) -> usize {
        self.dims.iter().map(|&dim| if let Size::Static(n) = dim { n } else { 1 }).product()
    }

    /// Whether a pipelined loop rotates through copies of it.
    pub fn is_pipelined(&self) -> bool {
        self.shared().is_some_and(|shared| shared.slots > 1)
    }
}

impl Function {
    pub fn new(params: &'static [Param], options: Options) -> Self {
        let (digit_names, grid, equal, entities, body, producer, rings, maps) = Default::default();
        Self {
            params,
            options,
            threads: 1,
            cluster: 1,
            resident_blocks: None,
            grouped: None,
            strided: None,
            wants_persistence: false,
            persistent: None,
            has_warpgroups: false,
            forbids_producer: false,
            requires_tensor_cores: false,
            fallbacks: Vec::new(),
            digit_names,
            grid,
            equal,
            entities,
            body,
            producer,
            rings,
            maps,
        }
    }

    pub fn is_cuda(&self) -> bool {
        self.options.target.is_cuda()
    }

    /// The width of every vector on a CPU.
    pub fn lanes(&self) -> usize {
        self.options.target.vector_bytes() / 4
    }

    pub fn vector_axis(&self, axes: &[AxisId]) -> Option<AxisId> {
        axes.iter().copied().find(|&axis| self.axes[axis].vector > 1)
    }

    /// The position among `axes` of the axis that `new` is another layout or piece of. That is the
    /// only one with the same root or, if there are several, the nearest ancestor of `new`.
    pub fn source_of(&self, new: AxisId, axes: &[AxisId]) -> Result<Option<usize>, Ambiguous> {
        let root = self.axes[new].root;
        let Err(_) = axes.iter().positions(|&old| self.axes[old].root == root).at_most_one() else {
            return Ok(axes.iter().position(|&old| self.axes[old].root == root));
        };
        let mut ancestors = std::iter::successors(Some(new), |&id| self.axes[id].parent);
        ancestors.find_map(|id| axes.iter().position(|&old| old == id)).map(Some).ok_or(Ambiguous)
    }

    /// The 32-bit registers that a GPU's thread needs for its share of a tile.
    pub fn words(&self, axes: &[AxisId], dtype: DType) -> usize {
        let share = |&axis: &AxisId| self.axes[axis].registers() * self.axes[axis].vector;
        let packed = if self.vector_axis(axes).is_some() { dtype.size() } else { 4 };
        axes.iter().map(share).fold(packed, usize::saturating_mul).div_ceil(4)
    }

    /// Whether a thread holds several elements of `value` for one element of a tile over `axes`.
    pub fn loses_elements(&self, value: ValueId, axes: &[AxisId]) -> bool {
        let mut others = self.values[value].axes.iter().filter(|axis| !axes.contains(axis));
        others.any(|&id| {
            self.axes[id].registers() > 1 || (self.is_cuda() && self.axes[id].vector > 1)
        })
    }

    /// The digits along which a tile with these axes is replicated, or `None` if the axes' own
    /// digits overlap.
    pub fn idle_digits(&self, axes: &[AxisId]) -> Option<Vec<Digit>> {
        let used = axes.iter().flat_map(|&axis| self.axes[axis].digits.iter().copied());
        Digit::complement(used.collect(), self.threads)
    }

    /// Whether several threads hold each element of a tile with these axes.
    pub fn is_replicated(&self, axes: &[AxisId]) -> bool {
        self.idle_digits(axes).is_none_or(|idle| !idle.is_empty())
    }

    /// Whether two buffers may share memory: a tensor and its bitcast, or its in-place output.
    pub fn may_alias(&self, a: BufferId, b: BufferId) -> bool {
        let storage = |param: usize| self.params[param].in_place.unwrap_or(param);
        match (&self.buffers[a].home, &self.buffers[b].home) {
            (Home::Param(a), Home::Param(b)) => storage(*a) == storage(*b),
            (Home::Shared(x), Home::Shared(y)) => {
                a == b || (x.place.start < y.place.end && y.place.start < x.place.end)
            }
            _ => false,
        }
    }

    /// Whether this is a copy from `stage`, and holds zeros for the invalid elements of `axis`.
    pub fn is_zero_filled(&self, buffer: BufferId, axis: AxisId) -> bool {
        let this = &self.axes[axis];
        let same =
            |&of: &AxisId| (self.axes[of].root, &self.axes[of].end) == (this.root, &this.end);
        self.buffers[buffer].shared().is_some_and(|shared| {
            shared.zero_filled
                && shared.axes.iter().any(same)
                && !shared.unmasked.contains(&this.root)
        })
    }

    /// Whether the launch before this one doesn't write this buffer.
    pub fn is_weights(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].home, Home::Param(at) if self.params[at].role == Role::Weights)
    }

    /// Whether nothing writes this buffer during the launch.
    pub fn is_read_only(&self, buffer: BufferId) -> bool {
        let Home::Param(param) = self.buffers[buffer].home else { return false };
        self.params[param].role != Role::Out
            && self.params.iter().all(|other| other.in_place != Some(param))
    }
}
