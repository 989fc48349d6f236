//! A decoded kernel: what the decoder makes and the interpreter runs.
//!
//! Every operand is a slot of the warp's register file, constants and special registers included,
//! so the interpreter has no operand kinds to tell apart.

mod asynchronous;

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::lanes::Row;
use crate::ptx::lines::Position;
use crate::special::Special;
use crate::types::Type;
use crate::{Entry, Space};

pub(crate) use self::asynchronous::*;

/// The index of one 32-bit row in a warp's register file.
pub(crate) type Slot = u32;
/// The index of an instruction in [`Kernel::code`].
pub(crate) type Pc = u32;

/// The slot that always holds 0.
pub(crate) const ZERO: Slot = 0;
/// The first slot of the *stage*, the buffer through which every load and store passes.
pub(crate) const STAGE: Slot = 1;
pub(crate) const STAGE_WORDS: u32 = 8;
pub(crate) const FIRST_FREE_SLOT: Slot = STAGE + STAGE_WORDS;

/// A race check packs an instruction's index into this many bits.
pub(crate) const PC_BITS: u32 = 18;

/// A register. One of 32 bits or fewer is zero-extended, with [`ZERO`] as its high slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reg {
    pub low: Slot,
    pub high: Slot,
    pub bits: u32,
}

impl Reg {
    pub const ZERO: Self = Self { low: ZERO, high: ZERO, bits: 64 };

    pub const fn word(low: Slot) -> Self {
        Self { low, high: ZERO, bits: 32 }
    }

    pub fn slots(self) -> impl Iterator<Item = Slot> {
        [self.low, self.high].into_iter().filter(|&slot| slot != ZERO)
    }

    /// A register of `bits` bits in the slots from `low` on.
    pub const fn at(low: Slot, bits: u32) -> Self {
        Self { low, high: if bits > 32 { low + 1 } else { ZERO }, bits }
    }
}

pub(crate) type Regs = SmallVec<[Reg; 4]>;

#[derive(Default)]
pub(crate) struct Kernel {
    pub entry: Entry,
    pub code: Vec<Instruction>,
    pub positions: Vec<Position>,
    /// The slots that each instruction reads, for all but arithmetic. The endless-loop check uses
    /// it.
    pub inputs: Vec<(Pc, Slot)>,
    /// What each slot holds when a block starts.
    pub slots: Vec<InitialValue>,
    /// The kernel, then the functions that it may call.
    pub routines: Vec<Routine>,
    /// The index in `routines` of each function's address.
    pub callable: FxHashMap<u64, usize>,
    /// Shared variables, in the order of their windows. The first is the dynamic memory.
    pub shared: Vec<SharedVariable>,
    /// The shared memory that CUDA reserves for cooperative groups, if the kernel uses it.
    pub reserved_shared: Range<usize>,
    /// Bytes of local memory that a thread may need.
    pub stack_bytes: u32,
    /// The scopes that matter to the kernel's fences and atomics; none if it never releases.
    pub scopes: SmallVec<[Scope; 3]>,
    /// Whether it has an `mbarrier`, a bulk copy or a `wgmma`.
    pub is_asynchronous: bool,
    pub register_budget: Option<RegisterBudget>,
}

/// What a slot holds when a block starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum InitialValue {
    Undefined,
    Constant(u32),
    Special(Special),
    /// Up to four bytes of the kernel's parameters.
    Param {
        offset: u32,
        len: u32,
    },
    /// The high word of the address of a module's variable. The low word is 0.
    Variable(usize),
    /// The address of dynamic shared memory, which follows every static variable.
    DynamicShared,
}

pub(crate) struct SharedVariable {
    pub name: String,
    /// Its place in the block's packed shared memory.
    pub range: Range<u32>,
}

/// A decoded function.
pub(crate) struct Routine {
    /// Its index among the module's functions.
    pub function: usize,
    pub start: Pc,
    pub frame_bytes: u32,
    /// Holds the local address of its frame.
    pub frame_pointer: Slot,
    /// Where its results and parameters lie in the frame.
    pub results: Vec<Range<u32>>,
    pub params: Vec<Range<u32>>,
    /// Its registers, which a recursive call saves.
    pub slots: Vec<Slot>,
}

pub(crate) struct Instruction {
    pub op: Op,
    pub guard: Option<Guard>,
    /// Of a warp's diverged lanes, those at the lowest value run first, which makes them
    /// reconverge.
    pub topo_index: u32,
    /// A PTX instruction may decode to several of these, of which one is counted.
    pub counted: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub slot: Slot,
    pub negated: bool,
}

pub(crate) enum Op {
    Compute(Compute),
    Load(Box<Transfer>),
    Store(Box<Transfer>),
    Atomic(Box<Atomic>),
    AsyncCopy(Box<AsyncCopy>),
    AsyncCommit,
    /// Waits until at most this many groups are in flight.
    AsyncWait(u32),
    Mbarrier(Box<Mbarrier>),
    BulkCopy(Box<BulkCopy>),
    BulkCommit,
    /// Waits until at most this many groups are in flight or, with `only_reads`, still reading.
    BulkWait {
        groups: u32,
        only_reads: bool,
    },
    /// Copies a tensor map to the first address from the second.
    CopyMap(Box<[Address; 2]>),
    Warpgroup(Warpgroup),
    UseRegisters(Box<RegisterUse>),
    Fence(Strong),
    ProxyFence(ProxyFence),
    /// Faults unless a `wmma` matrix's address and pitch are multiples of `to`.
    RequireAligned {
        values: [Reg; 2],
        to: u32,
    },
    Collective(Box<Collective>),
    Matrix(Box<Matrix>),
    Barrier(Box<Barrier>),
    ClusterArrive {
        release: bool,
    },
    ClusterWait,
    WaitForPredecessor,
    ActiveMask(Reg),
    Clock(Reg),
    Branch(Pc),
    BranchTable {
        index: Reg,
        targets: Vec<Pc>,
    },
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Nothing,
}

/// One lane's result from its operands, which arrive extended to 64 bits.
pub(crate) type ScalarFn = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;
/// The same for a whole warp at once.
pub(crate) type VectorFn = fn(&mut [Row], Reg, &[Reg; 4]);

/// An instruction in which each lane computes one value from its own registers.
pub(crate) struct Compute {
    pub result: Reg,
    pub operands: [Reg; 4],
    pub vector: Option<VectorFn>,
    pub formula: Box<Formula>,
}

pub(crate) struct Formula {
    pub result: Type,
    pub operands: [Type; 4],
    /// The bits of each operand that the result can depend on.
    pub read: [u64; 4],
    pub flow: Flow,
    pub scalar: ScalarFn,
}

impl Formula {
    pub fn evaluate(&self, operands: [u64; 4]) -> u64 {
        let extended = std::array::from_fn(|index| self.operands[index].extend(operands[index]));
        self.result.extend((self.scalar)(extended))
    }
}

/// How undefined bits of the operands spread to the result.
#[derive(Clone, Copy)]
pub(crate) enum Flow {
    /// Any undefined bit *taints* the whole result: makes it undefined.
    Whole,
    /// The result and the operands each pack this many numbers, which are tracked separately.
    Packed(u32),
    /// The first two operands become fields of this many bits, the second's lowest. The third's
    /// bits move up past them.
    Pack(u32),
    /// An integer sum: a bit taints those from its own upwards, where its carry may go.
    Sum,
    /// As a sum, for the low bits of `a * b + c`. A factor's trailing zeros shift the other's taint
    /// up.
    Product,
    /// `c` plus the products of this many parts of `a` and bytes of `b`, from bit `from` of `b`.
    /// A factor of 0 makes its partner irrelevant.
    Dot { terms: u32, from: u32 },
    /// Each bit of the result depends on at most one bit of each of the first `data` operands. The
    /// others are counts or selectors, in which an undefined bit taints everything.
    Bits { data: usize },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub window: Window,
    pub base: Reg,
    pub offset: u64,
}

/// The state space that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Window {
    Generic,
    Global,
    Const,
    Shared,
    ClusterShared,
    Local,
    Param,
}

impl Window {
    /// `None` for a generic address, which says for itself where it points.
    pub fn space(self) -> Option<Space> {
        match self {
            Self::Generic => None,
            Self::Global | Self::Const => Some(Space::Global),
            Self::Shared | Self::ClusterShared => Some(Space::Shared),
            Self::Local => Some(Space::Local),
            Self::Param => Some(Space::Param),
        }
    }
}

/// The threads with which a fence or an atomic access synchronises. `.sys` is [`Scope::Device`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scope {
    Block,
    Cluster,
    Device,
}

/// The semantics of a fence, or of a strong access: one that is volatile, relaxed or stronger.
#[derive(Clone, Copy)]
pub(crate) struct Strong {
    pub scope: Scope,
    pub acquire: bool,
    pub release: bool,
}

/// A load or a store.
pub(crate) struct Transfer {
    pub address: Address,
    pub element: Type,
    pub values: Regs,
    pub strong: Option<Strong>,
    /// The bytes touched. NVRTC widens a load over an aligned tail, and marks that as unused.
    pub len: u32,
}

impl Transfer {
    pub fn width(&self) -> u32 {
        self.element.bytes() * self.values.len() as u32
    }
}

pub(crate) struct Atomic {
    pub address: Address,
    pub ty: Type,
    /// `None` for `red`, and for an `atom` whose result nothing reads.
    pub result: Option<Reg>,
    pub operands: [Reg; 2],
    /// The new value, from the old one, the operands, and whether the memory is global.
    pub update: ScalarFn,
    /// Whether the new value is independent of the old one.
    pub overwrites: bool,
    pub strong: Strong,
}

pub(crate) struct AsyncCopy {
    pub to: Address,
    pub from: Address,
    pub width: u32,
    /// How many of the bytes are read. The rest are zeros.
    pub source_bytes: Reg,
}

/// A warp-level primitive, such as a shuffle, at which the lanes in the mask `members` all wait.
pub(crate) struct Collective {
    pub kind: Exchange,
    pub members: Reg,
    pub operands: [Reg; 3],
    pub result: Option<Reg>,
    pub predicate: Option<Reg>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exchange {
    Sync,
    Shuffle(Shuffle),
    Vote(Vote),
    MatchAny,
    MatchAll,
    Reduce(Reduction, Type),
    Elect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// An instruction that needs all 32 lanes.
pub(crate) enum Matrix {
    Load(Fragments),
    Store(Fragments),
    Transpose {
        result: Reg,
        source: Reg,
    },
    Multiply(Box<Mma>),
    /// Only brings the lanes together, for the instruction that follows.
    Converge,
}

/// One, two or four 8×8 matrices of 16-bit elements, a register for each.
pub(crate) struct Fragments {
    pub address: Address,
    pub values: Regs,
    pub transposed: bool,
}

pub(crate) struct Mma {
    /// Groups of eight rows: 1 or 2.
    pub row_groups: usize,
    pub depth: u32,
    pub a_type: Type,
    pub b_type: Type,
    pub c_type: Type,
    pub d_type: Type,
    pub saturate: bool,
    pub a: Regs,
    pub b: Regs,
    pub c: Regs,
    pub d: Regs,
}

pub(crate) struct Barrier {
    pub id: Reg,
    /// `None` for the whole block.
    pub threads: Option<Reg>,
    /// Whether a warp's lanes must all use this same instruction.
    pub aligned: bool,
    /// False for `bar.arrive`.
    pub waits: bool,
    pub reduction: Option<BarrierReduction>,
}

pub(crate) struct BarrierReduction {
    /// [`Reduction::Add`] counts the true predicates.
    pub kind: Reduction,
    pub result: Reg,
    pub predicate: Reg,
}

pub(crate) struct Call {
    pub callee: Callee,
    /// The caller's frame pointer, and where the results and arguments lie in its frame.
    pub frame_pointer: Slot,
    pub results: Vec<Range<u32>>,
    pub arguments: Vec<Range<u32>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Callee {
    /// The register holds a function's address.
    Function(Reg),
    Printf,
    AssertFail,
}
