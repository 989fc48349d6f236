//! What a thread can do that C has no operator for. The preludes in `print/` define each one.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::Hopper;
use crate::{
    DType,
    ir::{Binary, Bits, Digit, Sync},
};

/// What a GPU's load tells its caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// The data can't change during the launch, so it may take the non-coherent path.
    pub read_only: bool,
    /// It is to be evicted first.
    pub once: bool,
}

/// A `usize` that has no name is a number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intrinsic {
    // On both kinds of device.
    PointerAs(DType),
    Saturated,
    NarrowIndex { vector: bool },
    Dot4(DType),
    Atomic(Binary, DType),
    IsLastBlock,
    Print,

    // A GPU's memory.
    ReadOnly,
    Copy(usize),
    Load { bytes: usize, hints: Hints, predicated: bool },
    LoadRun(usize, Hints),
    StoreGlobal(usize),
    StoreShared(usize),
    StorePeer(usize),
    StoreRun(usize),
    Stage(usize),
    InBlock,
    Swizzled { shift: u32, mask: usize },
    Sync(Sync),

    // A GPU's warps.
    WarpReduce(Binary, Digit),
    ScatterSums { lanes: Digit, pitch: usize },
    FromLane(Digit),
    ExchangeLanes(Bits),
    LoadMatrices { count: usize, transposed: bool },
    Mma { operands: [DType; 2], half: bool },
    Hopper(Hopper),

    // A GPU's arithmetic.
    GroupedOrder { group: usize },
    Wrapped,
    Bf16At,
    PairAt,
    UpperHalf,
    UpperHalves,

    // A CPU's memory.
    LoadFirst(DType),
    LoadLanes(DType),
    StoreFirst(DType),
    StoreLanes(DType),
    Stream(DType),
    FinishStreaming,
    Prefetch,
    PrefetchNear,

    // A CPU's vectors.
    Fma,
    InRegister,
    Transpose,
    Shuffle(DType),
    AcrossLanes(Binary, DType),
    VectorDot4(DType),
    PairProducts,
    WidenPairs,
    ScalePairs { vector: bool },
}

impl Intrinsic {
    /// The function's name.
    pub fn name(self) -> String {
        let reduction = |op| match op {
            Binary::Max => "max",
            Binary::Min => "min",
            _ => "sum",
        };
        let when = |holds: bool, text| if holds { text } else { "" };
        match self {
            Self::PointerAs(dtype) => format!("as_{dtype}"),
            Self::Saturated => "saturated".into(),
            Self::NarrowIndex { vector } => format!("{}i64_to_i32", when(vector, "v")),
            Self::Dot4(dtype) => format!("dot4_{dtype}"),
            Self::Atomic(Binary::Add, dtype) => format!("atomic_add_{dtype}"),
            Self::Atomic(op, dtype) => format!("atomic_{}_{dtype}", reduction(op)),
            Self::IsLastBlock => "is_last_block".into(),
            Self::Print => "print".into(),
            Self::ReadOnly => "__ldg".into(),
            Self::Copy(bytes) => format!("copy{bytes}"),
            Self::Load { bytes, hints, predicated } => {
                format!("load{bytes}{hints}{}", when(predicated, "_if"))
            }
            Self::LoadRun(_, hints) => format!("load_run{hints}"),
            Self::StoreGlobal(bytes) => format!("store{bytes}"),
            Self::StoreShared(bytes) => format!("store{bytes}_shared"),
            Self::StorePeer(bytes) => format!("store{bytes}_peer"),
            Self::StoreRun(_) => "store_run".into(),
            Self::Stage(bytes) => format!("stage{bytes}"),
            Self::InBlock => "in_block".into(),
            Self::Swizzled { .. } => "swizzled".into(),
            Self::Sync(sync) => barrier(sync).into(),
            Self::WarpReduce(op, _) => format!("warp_{}", reduction(op)),
            Self::ScatterSums { .. } => "scatter_sums".into(),
            Self::FromLane(_) => "from_lane".into(),
            Self::ExchangeLanes(_) => "exchange_lanes".into(),
            Self::LoadMatrices { count, transposed } => {
                format!("load_matrix_x{count}{}", when(transposed, "_transposed"))
            }
            Self::Mma { operands: [a, b], half } => {
                let (half, integer) = (when(half, "half_"), when(!a.is_float(), "i"));
                match a.size() {
                    1 => format!("{half}{integer}mma_{a}_{b}"),
                    _ => format!("{half}mma_{a}"),
                }
            }
            Self::Hopper(function) => function.spelling().0,
            Self::GroupedOrder { .. } => "grouped_order".into(),
            Self::Wrapped => "wrapped".into(),
            Self::Bf16At => "bf16_at".into(),
            Self::PairAt => "pair_at".into(),
            Self::UpperHalf => "upper_half".into(),
            Self::UpperHalves => "upper_halves".into(),
            Self::LoadFirst(dtype) => format!("load_first_{dtype}"),
            Self::LoadLanes(dtype) => format!("load_run_{dtype}"),
            Self::StoreFirst(dtype) => format!("store_first_{dtype}"),
            Self::StoreLanes(dtype) => format!("store_run_{dtype}"),
            Self::Stream(dtype) => format!("stream_{dtype}"),
            Self::FinishStreaming => "finish_streaming".into(),
            Self::Prefetch => "prefetch_line".into(),
            Self::Shuffle(dtype) => format!("shuffle_{dtype}"),
            Self::Transpose => "transpose".into(),
            Self::PrefetchNear => "prefetch_near".into(),
            Self::InRegister => "in_register".into(),
            Self::Fma => "vfma".into(),
            Self::AcrossLanes(op, dtype) => format!("{}_lanes_{dtype}", reduction(op)),
            Self::VectorDot4(dtype) => format!("vdot4_{dtype}"),
            Self::PairProducts => "pair_products".into(),
            Self::WidenPairs => "widen_pairs".into(),
            Self::ScalePairs { vector } => if vector { "vpairs" } else { "splat_pairs" }.into(),
        }
    }

    /// The arguments of its C++ template, without those that have their default.
    fn template(self) -> Vec<String> {
        let of_lanes = |lanes: Digit, pitch: usize| {
            let numbers = [lanes.size, lanes.stride, pitch];
            numbers[..=numbers.iter().rposition(|&n| n > 1).unwrap_or(0)].to_vec()
        };
        let numbers = match self {
            Self::LoadRun(bytes, _) | Self::StoreRun(bytes) => return vec![word(bytes).into()],
            Self::Hopper(function) => function.spelling().1,
            Self::Swizzled { shift, mask } => vec![shift as usize, mask],
            Self::Sync(Sync::AwaitGroups(n)) | Self::GroupedOrder { group: n } => vec![n],
            Self::WarpReduce(_, lanes) | Self::FromLane(lanes) => of_lanes(lanes, 1),
            Self::ScatterSums { lanes, pitch } => of_lanes(lanes, pitch),
            Self::ExchangeLanes(Bits { flipped, cleared: 0 }) => vec![flipped],
            Self::ExchangeLanes(Bits { flipped, cleared }) => vec![flipped, cleared],
            _ => Vec::new(),
        };
        numbers.iter().map(usize::to_string).collect()
    }
}

fn barrier(sync: Sync) -> &'static str {
    match sync {
        Sync::Block => "__syncthreads",
        Sync::Cluster => "sync_cluster",
        Sync::Announce => "announce_to_peers",
        Sync::AwaitPeers => "await_peers",
        Sync::Commit => "commit_copies",
        Sync::AwaitGroups(_) => "await_all_but",
        Sync::AwaitCopies => "await_copies",
        Sync::IssueLoads => "issue_loads",
        Sync::AwaitPredecessor => "await_predecessor",
        Sync::ProxyFence => "fence_proxy",
        Sync::AwaitTmaStores => "await_stores",
        Sync::Ring(..) | Sync::Finish(_) | Sync::AwaitFinish(_) => {
            unreachable!("the steps on an `mbarrier` take arguments")
        }
    }
}

/// The type that moves this many bytes at once.
fn word(bytes: usize) -> &'static str {
    match bytes {
        16 => "uint4",
        8 => "uint2",
        4 => "unsigned",
        _ => "short",
    }
}

impl Display for Hints {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(if self.read_only { "_readonly" } else { "" })?;
        out.write_str(if self.once { "_once" } else { "" })
    }
}

impl Display for Intrinsic {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.template()[..] {
            [] => write!(out, "{}", self.name()),
            arguments => write!(out, "{}<{}>", self.name(), arguments.iter().format(", ")),
        }
    }
}
