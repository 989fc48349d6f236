//! The state of one warp.

use super::Job;
use super::async_copy::Copies;
use super::bulk::BulkGroups;
use super::call::Stack;
use super::endless::Watch;
use super::mbarrier::Poll;
use super::registers::Registers;
use super::spin::Spin;
use super::warpgroup::WgmmaState;
use crate::check::order::{Knowledge, NodeId, Order};
use crate::check::{BLOCK_SHIFT, ThreadId, Time, WARP_SHIFT};
use crate::code::{InitialValue, Pc, Scope, Slot};
use crate::lanes::{self, Lanes, WARP};
use crate::special::{Coordinates, Special};
use crate::types::{little_endian, low_bits};

/// Lanes that are at the same instruction. Each live lane is in exactly one path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Path {
    pub pc: Pc,
    pub lanes: Lanes,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// Spinning on memory, perhaps for another cluster, and so yielding until the warp's next turn.
    Yielded,
    /// Yielding until its next turn while it waits for other warps of the cluster, as at an
    /// `mbarrier`.
    Polling,
    /// Waiting for other lanes of this warp, at a shuffle or the like.
    Gathering,
    /// At a block's barrier, which the rest of this warp has yet to reach.
    AtBarrier,
    /// At a block's barrier, waiting for other warps.
    Arrived,
    /// Waiting at the cluster's barrier.
    AtCluster,
}

pub(super) struct Warp {
    /// Its lane 0.
    pub id: ThreadId,
    pub registers: Registers,
    pub paths: Vec<Path>,
    pub alive: Lanes,
    /// The instructions that it has issued.
    pub issued: u64,
    pub spin: Spin,
    pub watch: Watch,
    pub stack: Stack,
    pub copies: Copies,
    pub bulk: BulkGroups,
    pub wgmmas: WgmmaState,
    /// Its last wait at an `mbarrier`, if that failed.
    pub poll: Option<Poll>,
    /// Whether it has executed a fence that acquires.
    pub has_fenced: bool,
    /// The lanes that are past `griddepcontrol.wait`.
    pub past_grid_wait: Lanes,
    /// The lanes that have arrived at the cluster's barrier in its current phase.
    pub cluster_arrived: Lanes,
    /// The lanes whose phase is complete, and which have not yet waited for it.
    pub cluster_released: Lanes,
    /// When all its lanes last synchronised.
    pub sync_time: Time,
    /// Each lane's place in the happens-before graph. Empty while none has one.
    knowledge: Vec<Knowledge>,
}

/// What every warp's registers start as, worked out once for a launch.
pub(super) struct Template {
    undefined: Vec<Lanes>,
    /// The special registers that change from block to block.
    uniform: Vec<(Slot, Special)>,
}

impl Template {
    pub fn new(job: &Job<'_>) -> Self {
        let slots = job.kernel.slots.iter();
        let uniform = (0..).zip(slots.clone()).filter_map(|(slot, start)| match *start {
            InitialValue::Special(special) if !special.varies_in_warp() => Some((slot, special)),
            _ => None,
        });
        let undefined =
            slots.map(|&start| if start == InitialValue::Undefined { lanes::ALL } else { 0 });
        Self { undefined: undefined.collect(), uniform: uniform.collect() }
    }
}

impl Warp {
    pub fn new(job: &Job<'_>, rank: u32, index: u32) -> Self {
        let mut registers = Registers::new(job.kernel.slots.len());
        for (row, &start) in registers.rows.iter_mut().zip(&job.kernel.slots) {
            *row = match start {
                InitialValue::Undefined => continue,
                InitialValue::Constant(value) => [value; WARP],
                InitialValue::Special(special) => lanes::row_of(|lane| {
                    special.read(&coordinates(job, [0; 3], index * WARP as u32 + lane as u32))
                }),
                InitialValue::Param { offset, len } => {
                    let bytes = &job.launch.params[offset as usize..][..len as usize];
                    [little_endian(bytes) as u32; WARP]
                }
                InitialValue::Variable(variable) => [(job.variables[variable] >> 32) as u32; WARP],
                InitialValue::DynamicShared => {
                    [crate::address::of_shared(0, job.kernel.shared[0].range.start); WARP]
                }
            };
        }
        Self {
            id: rank << BLOCK_SHIFT | index << WARP_SHIFT,
            registers,
            paths: Vec::new(),
            alive: 0,
            issued: 0,
            spin: Spin::default(),
            watch: Watch::default(),
            stack: Stack::new(job.kernel),
            copies: Copies::default(),
            bulk: BulkGroups::default(),
            wgmmas: WgmmaState::default(),
            poll: None,
            has_fenced: false,
            past_grid_wait: 0,
            cluster_arrived: 0,
            cluster_released: 0,
            sync_time: 0,
            knowledge: Vec::new(),
        }
    }

    /// Starts the warp afresh, in the given block.
    pub fn start(&mut self, job: &Job<'_>, template: &Template, block: [u32; 3]) {
        let first_thread = self.id % (1 << BLOCK_SHIFT);
        let at = coordinates(job, block, first_thread);
        self.registers.reset(&template.undefined);
        for &(slot, special) in &template.uniform {
            self.registers.rows[slot as usize] = [special.read(&at); WARP];
        }
        self.alive = low_bits(job.geometry.block_threads - first_thread) as Lanes;
        self.paths.clear();
        self.park(0, self.alive, State::Ready);
        (self.spin, self.watch) = Default::default();
        self.stack.reset(job.kernel);
        self.past_grid_wait = if job.launch.dependent { 0 } else { lanes::ALL };
        (self.cluster_arrived, self.cluster_released, self.sync_time) = (0, 0, 0);
        self.knowledge.clear();
        self.has_fenced = false;
        if job.kernel.is_asynchronous {
            (self.copies, self.bulk, self.wgmmas, self.poll) = Default::default();
        }
    }

    pub fn rank(&self) -> usize {
        (self.id >> BLOCK_SHIFT) as usize
    }

    /// Its index in its block.
    pub fn index(&self) -> usize {
        (self.id >> WARP_SHIFT) as usize % WARP
    }

    /// Leaves lanes at an instruction, joining any that are there already.
    pub fn park(&mut self, pc: Pc, lanes: Lanes, state: State) {
        match self.paths.iter_mut().find(|path| path.pc == pc && path.state == state) {
            Some(path) => path.lanes |= lanes,
            None if lanes != 0 => self.paths.push(Path { pc, lanes, state }),
            None => {}
        }
    }

    /// Makes ready those of `lanes` that are in `state`, `advance` instructions further on.
    pub fn resume(&mut self, state: State, lanes: Lanes, advance: Pc) {
        while let Some(at) =
            self.paths.iter().position(|path| path.state == state && path.lanes & lanes != 0)
        {
            let path = self.paths.swap_remove(at);
            self.park(path.pc, path.lanes & !lanes, state);
            self.park(path.pc + advance, path.lanes & lanes, State::Ready);
        }
    }

    pub fn paths_in(&self, state: State) -> impl Iterator<Item = Path> + Clone {
        self.paths.iter().copied().filter(move |path| path.state == state)
    }

    pub fn has(&self, state: State) -> bool {
        self.paths.iter().any(|path| path.state == state)
    }

    /// Has `lanes` acquire a node: at once or, if the acquire is `relaxed`, at their next fence.
    pub fn learn(&mut self, order: &mut Order, lanes: Lanes, node: NodeId, relaxed: bool) {
        self.knowledge.resize(WARP, Knowledge::default());
        let mut last = (0, node);
        for lane in lanes::each(lanes) {
            let knowledge = &mut self.knowledge[lane];
            let known = if relaxed {
                &mut knowledge.observed[Scope::Block as usize]
            } else {
                &mut knowledge.known
            };
            if *known != last.0 {
                last = (*known, order.join(*known, node));
            }
            *known = last.1;
        }
    }

    pub fn knowledge(&self, lane: usize) -> Knowledge {
        self.knowledge.get(lane).copied().unwrap_or_default()
    }

    pub fn set_knowledge(&mut self, lanes: Lanes, knowledge: Knowledge) {
        if !self.knowledge.is_empty() || knowledge != Knowledge::default() {
            self.knowledge.resize(WARP, Knowledge::default());
            lanes::each(lanes).for_each(|lane| self.knowledge[lane] = knowledge);
        }
    }

    /// Adds all that `lanes` know to `sum`.
    pub fn pool_knowledge(&self, order: &mut Order, lanes: Lanes, mut sum: Knowledge) -> Knowledge {
        let mut previous = Knowledge::default();
        for (_, &next) in
            self.knowledge.iter().enumerate().filter(|&(lane, _)| lanes::has(lanes, lane))
        {
            if std::mem::replace(&mut previous, next) != next {
                sum = order.merge(sum, next);
            }
        }
        sum
    }
}

fn coordinates(job: &Job<'_>, block: [u32; 3], thread: u32) -> Coordinates {
    Coordinates {
        grid: job.launch.grid,
        cluster_shape: job.geometry.cluster,
        block_shape: job.launch.block,
        block,
        thread,
        static_shared: job.kernel.entry.static_shared_bytes,
        dynamic_shared: job.launch.shared_bytes,
        workspace: job.workspace,
    }
}
