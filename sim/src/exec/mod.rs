//! The interpreter.
//!
//! Clusters run one after another, their warps take turns, and a warp executes one instruction
//! for all its converged lanes at once. The order is fixed, so every run gives the same result.

mod advice;
mod async_copy;
mod async_thread;
mod atomic;
mod barrier;
mod bulk;
mod call;
mod cluster;
mod collective;
mod compute;
mod endless;
mod findings;
mod global;
mod grid;
mod host_memory;
mod lifetime;
mod locate;
mod matrix;
mod mbarrier;
mod mma;
mod printf;
mod proxy;
mod race;
mod registers;
mod spin;
mod stage;
mod step;
mod tensor;
mod traffic;
mod transfer;
mod undefined;
mod warp;
mod warpgroup;
mod wgmma;

use rustc_hash::FxHashMap;

use self::cluster::{Block, ClusterState};
use self::findings::Findings;
use self::global::Global;
use self::host_memory::HostMemory;
use self::warp::Warp;
use crate::bytes::Bytes;
use crate::check::order::{NodeId, Order};
use crate::check::shadow::Conflict;
use crate::code::{Kernel, Pc};
use crate::launch::Geometry;
use crate::ptx::lines::LineTable;
use crate::{Counters, Launch};

pub(crate) use self::grid::run;

/// What doesn't change during a launch.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub kernel: &'a Kernel,
    pub lines: &'a LineTable,
    pub launch: &'a Launch,
    pub geometry: Geometry,
    /// The addresses of the module's variables, in ascending order.
    pub variables: &'a [u64],
    /// The address of a cooperative launch's workspace, or 0.
    pub workspace: u64,
}

/// The state that all of a launch's threads share.
struct Machine<'a> {
    job: Job<'a>,
    global: Global<'a>,
    params: Bytes,
    order: Order,
    /// What each atomic location has released, for a later acquire to pick up.
    published: FxHashMap<atomic::SyncLocation, NodeId>,
    /// The proxy fences executed so far, oldest first.
    proxy_fences: Vec<proxy::ExecutedFence>,
    /// Whether the shadows of shared memory keep every access.
    keeps_all_shared: bool,
    /// What the current access conflicts with. It is kept here to reuse its allocation.
    conflicts: Vec<Conflict>,
    host_memory: HostMemory,
    findings: Findings,
    counters: Counters,
    printed: String,
    /// The count of warp instructions at which the launch times out, unless a cluster ends first.
    deadline: u64,
    /// How often a strong write has changed memory: what a spinning thread waits for.
    strong_writes: u64,
    /// How often a thread has stored, or done anything else that another could notice.
    effects: u64,
    loop_detector: endless::LoopDetector,
}

impl<'a> Machine<'a> {
    fn new(job: Job<'a>, global: Global<'a>, keeps_all_shared: bool) -> Self {
        Self {
            job,
            global,
            params: Bytes::defined(&job.launch.params),
            order: Order::new(),
            published: Default::default(),
            proxy_fences: Vec::new(),
            keeps_all_shared,
            conflicts: Vec::new(),
            host_memory: Default::default(),
            findings: Default::default(),
            counters: Default::default(),
            printed: String::new(),
            deadline: 0,
            strong_writes: 0,
            effects: 0,
            loop_detector: Default::default(),
        }
    }

    /// Notes that a thread has changed something, other than by a store.
    fn note_change(&mut self) {
        self.effects += 1;
        self.loop_detector.note_change();
    }

    /// Starts the count of steps afresh.
    fn renew_deadline(&mut self) {
        let now = self.counters.warp_instructions;
        self.deadline = now.saturating_add(self.job.launch.step_limit);
        self.loop_detector.from = now + endless::WATCH_AFTER;
    }

    /// Uses up steps, beyond the one that every instruction takes.
    #[inline]
    fn spend(&mut self, steps: usize) {
        self.deadline = self.deadline.saturating_sub(steps as u64);
    }
}

/// One warp while it runs, with all that its instructions can touch.
struct Turn<'t, 'a> {
    machine: &'t mut Machine<'a>,
    cluster: &'t mut ClusterState,
    blocks: &'t mut [Block],
    warp: &'t mut Warp,
    /// The instruction being executed.
    pc: Pc,
    /// Set while a copy or a `wgmma` makes accesses on the warp's behalf.
    async_thread: Option<async_thread::AsyncThread>,
}

/// Why execution cannot go on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    /// A fault ends the launch.
    Launch,
    /// The warp branched on an undefined value, or the like, and is abandoned. The others go on,
    /// since they may show a race that is the cause.
    Warp,
    /// The launch must start again, tracking reads of this allocation.
    Retry(usize),
    /// The launch must start again, keeping every access to shared memory, or to global memory.
    KeepAll { shared: bool },
    /// The host has too little memory left.
    OutOfHostMemory,
}

type Outcome<T = ()> = Result<T, Stop>;
