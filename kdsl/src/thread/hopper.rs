//! The intrinsics that only Hopper has. `print/hopper.cu` defines most, and `print/generated.rs`
//! those whose operands vary in number.

use crate::DType;

/// A `usize` that has no name is a number of slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hopper {
    // Roles.
    WarpIndex,
    IsLeader,
    /// With a number of registers.
    KeepRegisters(usize),
    ClaimRegisters(usize),
    /// With a number of threads.
    SyncConsumers(usize),
    IsLastBlock(usize),

    // Barriers and rings.
    OpenBarrier,
    OpenRing(usize),
    PublishBarriers,
    SyncWarp,
    ArriveAsWarp,
    AwaitOrTrap,
    NextSlot(usize),
    PreviousSlot(usize),
    ClaimSlot(usize),
    AwaitSlot,
    ReleaseSlot {
        slots: usize,
        blocks: usize,
    },
    DrainRing(usize),

    // TMA.
    TmaLoad {
        rank: usize,
        blocks: usize,
    },
    /// With the bytes of a row.
    StashBox(usize),
    TmaStore {
        rank: usize,
    },

    // Products.
    /// With the bytes of a panel's row and, if k runs down the rows, of a whole panel.
    Describe {
        row: usize,
        panel: Option<usize>,
    },
    BeginWgmma,
    Wgmma {
        operands: [DType; 2],
        columns: usize,
        in_registers: bool,
        transposed: [bool; 2],
    },
    CommitWgmma,
    /// With the number of groups that may stay in flight.
    AwaitWgmma(usize),
}

impl Hopper {
    /// The function's name, and the arguments of its template.
    pub(super) fn spelling(self) -> (String, Vec<usize>) {
        let (name, template) = match self {
            Self::WarpIndex => ("warp_index", vec![]),
            Self::IsLeader => ("is_leader", vec![]),
            Self::KeepRegisters(count) => ("keep_registers", vec![count]),
            Self::ClaimRegisters(count) => ("claim_registers", vec![count]),
            Self::SyncConsumers(threads) => ("sync_consumers", vec![threads]),
            Self::IsLastBlock(threads) => ("is_last_block_of_consumers", vec![threads]),
            Self::OpenBarrier => ("open_barrier", vec![]),
            Self::OpenRing(slots) => ("open_ring", vec![slots]),
            Self::PublishBarriers => ("publish_barriers", vec![]),
            Self::SyncWarp => ("sync_warp", vec![]),
            Self::ArriveAsWarp => ("arrive_as_warp", vec![]),
            Self::AwaitOrTrap => ("await_or_trap", vec![]),
            Self::NextSlot(slots) => ("next_slot", vec![slots]),
            Self::PreviousSlot(slots) => ("previous_slot", vec![slots]),
            Self::ClaimSlot(slots) => ("claim_slot", vec![slots]),
            Self::AwaitSlot => ("await_slot", vec![]),
            Self::ReleaseSlot { slots, blocks: 1 } => ("release_slot", vec![slots]),
            Self::ReleaseSlot { slots, blocks } => ("release_slot_to_cluster", vec![slots, blocks]),
            Self::DrainRing(slots) => ("drain_ring", vec![slots]),
            Self::TmaLoad { rank, blocks: 1 } => return (format!("tma_load_{rank}d"), vec![]),
            Self::TmaLoad { rank, blocks } => {
                return (format!("tma_multicast_{rank}d"), vec![blocks]);
            }
            Self::StashBox(row) => ("stage_for_tma", vec![row]),
            Self::TmaStore { rank } => return (format!("tma_store_{rank}d"), vec![]),
            Self::Describe { row, panel } => {
                ("describe_matrix", [row].into_iter().chain(panel).collect())
            }
            Self::BeginWgmma => ("begin_products", vec![]),
            Self::Wgmma { operands: [a, b], columns, in_registers, transposed } => {
                let types = if a == b { a.to_string() } else { format!("{a}_{b}") };
                let [a, b] = transposed.map(|transposed| if transposed { 't' } else { 's' });
                let a = if in_registers { 'r' } else { a };
                return (format!("wgmma_{types}_n{columns}_{a}{b}"), vec![]);
            }
            Self::CommitWgmma => ("commit_products", vec![]),
            Self::AwaitWgmma(left) => ("await_products", vec![left]),
        };
        (name.into(), template)
    }
}
