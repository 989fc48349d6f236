//! Happens-before, in two tiers.
//!
//! Most accesses are ordered by program order, `__syncwarp()` or `__syncthreads()`. For those, each
//! warp and each block keeps the time at which all its threads last synchronised, and one
//! comparison with that *sync time* settles the question.
//!
//! Everything else (atomics and fences, partial and named barriers, cluster barriers) builds a
//! graph. Each thread holds a node, whose ancestors are all that happens before the thread's next
//! access. A thread *knows* a node if that is its own or an ancestor. Adding to the graph takes
//! constant time, unlike joining vector clocks, and it is searched only for a conflict that the
//! sync times don't settle.
//!
//! The completion of an asynchronous copy or a `wgmma` is a node too, called an *event*. The
//! operation's accesses happen before a thread's only if the thread knows that event.

use std::collections::BinaryHeap;
use std::mem;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{BLOCK_SHIFT, Epoch, ThreadId, Time, WARP_SHIFT};
use crate::lanes::{self, Lanes, Row, WARP};

/// A node of the graph. Node 0 is empty: nothing happens before it.
pub(crate) type NodeId = u32;

/// Just under a gigabyte of nodes, so that their vector need not double again.
pub(crate) const MAX_NODES: usize = 30_000_000;
/// Leaves room for the ticks between one check and the next.
pub(crate) const MAX_TIME: Time = 4_000_000_000;
/// How many searches are kept for later queries to resume.
const MAX_SEARCHES: usize = 64;
const REMEMBERED_JOINS: usize = 64;
/// Marks a node as an event, in place of the warp of its lanes.
const EVENT: ThreadId = ThreadId::MAX;

/// Some lanes of a warp, with the sync times of their warp and of their block.
#[derive(Clone, Copy, Default)]
pub(crate) struct LaneGroup {
    pub cluster: u32,
    /// The warp's lane 0.
    pub warp: ThreadId,
    pub lanes: Lanes,
    pub warp_sync_time: Time,
    pub block_sync_time: Time,
}

impl LaneGroup {
    /// Those of the lanes that program order, `__syncwarp()` or `__syncthreads()` puts after
    /// `earlier`.
    pub fn lanes_after(&self, earlier: Epoch, order: &Order) -> Lanes {
        let (time, apart) = (earlier.time(), earlier.thread() ^ self.warp);
        let in_block = apart >> BLOCK_SHIFT == 0 && order.cluster_at(time) == self.cluster;
        let in_warp = in_block && apart >> WARP_SHIFT == 0;
        if in_block && time < self.block_sync_time || in_warp && time < self.warp_sync_time {
            self.lanes
        } else {
            self.lanes & Lanes::from(in_warp) << (earlier.thread() as usize % WARP)
        }
    }
}

/// Comes after its parents, and after all that its lanes did or synchronised with before `time`.
#[derive(Clone, Copy, Default)]
struct Node {
    parents: [NodeId; 2],
    time: Time,
    lane_group: LaneGroup,
}

/// A thread's nodes in the graph: what it has acquired, and what its fences would release and
/// acquire. The arrays have an element for each [`Scope`].
///
/// [`Scope`]: crate::code::Scope
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Knowledge {
    /// What happens before the thread's next access.
    pub known: NodeId,
    /// What its last fence would publish through a later atomic write.
    pub released: [NodeId; 3],
    /// What its atomic reads have seen published, and its next fence would acquire.
    pub observed: [NodeId; 3],
}

/// A walk through one node's ancestors, newest first, which later queries resume. It gathers the
/// time up to which each block's and each lane's accesses precede that node, and the events that
/// do.
#[derive(Default)]
struct Search {
    frontier: BinaryHeap<NodeId>,
    last: NodeId,
    blocks: FxHashMap<(u32, ThreadId), Time>,
    warps: FxHashMap<(u32, ThreadId), Row>,
    events: FxHashSet<NodeId>,
}

impl Search {
    fn covers(&self, cluster: u32, epoch: Epoch) -> bool {
        if let Some(event) = epoch.event() {
            return self.events.contains(&event);
        }
        let thread = epoch.thread();
        let block = self.blocks.get(&(cluster, thread >> BLOCK_SHIFT));
        let lane = || {
            self.warps
                .get(&(cluster, thread >> WARP_SHIFT))
                .map(|times| times[thread as usize % WARP])
        };
        block.is_some_and(|&sync_time| epoch.time() < sync_time)
            || lane().is_some_and(|time| epoch.time() < time)
    }

    /// Merges in an earlier search from an ancestor, so that when blocks synchronise in a chain,
    /// each doesn't walk the whole chain again.
    fn take_over(&mut self, mut other: Self) {
        self.frontier.append(&mut other.frontier);
        if other.warps.len() > self.warps.len() {
            mem::swap(&mut self.blocks, &mut other.blocks);
            mem::swap(&mut self.warps, &mut other.warps);
        }
        if other.events.len() > self.events.len() {
            mem::swap(&mut self.events, &mut other.events);
        }
        self.events.extend(other.events);
        for (block, sync_time) in other.blocks {
            let known = self.blocks.entry(block).or_default();
            *known = sync_time.max(*known);
        }
        for (warp, times) in other.warps {
            let known = self.warps.entry(warp).or_default();
            *known = lanes::row_of(|lane| times[lane].max(known[lane]));
        }
    }

    fn learn(&mut self, id: NodeId, Node { parents, time, lane_group }: Node) {
        self.frontier.extend(parents.into_iter().filter(|&parent| parent != 0));
        if lane_group.warp == EVENT {
            self.events.insert(id);
        }
        if lane_group.lanes == 0 {
            return;
        }
        let sync_time =
            self.blocks.entry((lane_group.cluster, lane_group.warp >> BLOCK_SHIFT)).or_default();
        *sync_time = lane_group.block_sync_time.max(*sync_time);
        let times =
            self.warps.entry((lane_group.cluster, lane_group.warp >> WARP_SHIFT)).or_default();
        for (lane, known) in times.iter_mut().enumerate() {
            *known = (*known).max(if lanes::has(lane_group.lanes, lane) {
                time
            } else {
                lane_group.warp_sync_time
            });
        }
    }
}

pub(crate) struct Order {
    now: Time,
    /// Each time at which a cluster started or resumed running, and that cluster.
    turns: Vec<(Time, u32)>,
    nodes: Vec<Node>,
    /// Recent joins, so that threads which learn the same thing share a node, and so a search.
    joins: [([NodeId; 2], NodeId); REMEMBERED_JOINS],
    searches: FxHashMap<NodeId, Search>,
}

impl Order {
    pub fn new() -> Self {
        Self {
            now: 1,
            turns: Vec::new(),
            nodes: vec![Node::default()],
            joins: [Default::default(); REMEMBERED_JOINS],
            searches: FxHashMap::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Advances the clock. Every access so far is before the time that this gives.
    pub fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    /// Whether the clock or the graph is nearly full.
    pub fn exhausted(&self) -> bool {
        self.now > MAX_TIME || self.nodes.len() > MAX_NODES
    }

    pub fn begin_turn(&mut self, cluster: u32) {
        if self.turns.last().is_none_or(|&(_, running)| running != cluster) {
            let start = self.tick();
            self.turns.push((start, cluster));
        }
    }

    /// The cluster that was running at `time`.
    #[inline]
    pub fn cluster_at(&self, time: Time) -> u32 {
        match self.turns.last() {
            Some(&(start, running)) if time >= start => running,
            _ => {
                let begun = self.turns.partition_point(|&(start, _)| start <= time);
                self.turns[begun.saturating_sub(1)].1
            }
        }
    }

    /// The cluster that made an access, or issued it.
    pub fn cluster_of(&self, epoch: Epoch) -> u32 {
        let of_event = |event| self.nodes[event as usize].lane_group.cluster;
        epoch.event().map_or_else(|| self.cluster_at(epoch.time()), of_event)
    }

    /// A new event: the completion of a cluster's asynchronous operation, which follows `parent`.
    pub fn event(&mut self, cluster: u32, parent: NodeId) -> NodeId {
        self.snapshot(LaneGroup { cluster, warp: EVENT, ..LaneGroup::default() }, [parent, 0])
    }

    /// A new node that comes after `parents`, and after what these lanes did before the last tick.
    pub fn snapshot(&mut self, lane_group: LaneGroup, parents: [NodeId; 2]) -> NodeId {
        self.nodes.push(Node { parents, time: self.now, lane_group });
        self.nodes.len() as NodeId - 1
    }

    /// A node that comes after both.
    pub fn join(&mut self, a: NodeId, b: NodeId) -> NodeId {
        let parents @ [older, newer] = [a.min(b), a.max(b)];
        if older == 0 || older == newer || self.nodes[newer as usize].parents.contains(&older) {
            return newer;
        }
        let slot = (older as usize * 31 + newer as usize) % REMEMBERED_JOINS;
        if self.joins[slot].0 != parents {
            self.joins[slot] = (parents, self.snapshot(LaneGroup::default(), parents));
        }
        self.joins[slot].1
    }

    pub fn merge(&mut self, a: Knowledge, b: Knowledge) -> Knowledge {
        Knowledge {
            known: self.join(a.known, b.known),
            released: std::array::from_fn(|scope| self.join(a.released[scope], b.released[scope])),
            observed: std::array::from_fn(|scope| self.join(a.observed[scope], b.observed[scope])),
        }
    }

    /// Whether the graph says that the access `epoch` happens before `node`.
    pub fn precedes(&mut self, epoch: Epoch, node: NodeId) -> bool {
        // A node that is older than the access can't come after it, and nor can its ancestors.
        let may_know = |nodes: &[Node], id: NodeId| match epoch.event() {
            Some(event) => id >= event,
            None => nodes[id as usize].time > epoch.time(),
        };
        if !may_know(&self.nodes, node) {
            return false;
        }
        let cluster = self.cluster_of(epoch);
        if self.searches.get(&node).is_some_and(|search| search.covers(cluster, epoch)) {
            return true;
        }
        let fresh = || Search { frontier: [node].into(), ..Search::default() };
        let mut search = self.searches.remove(&node).unwrap_or_else(fresh);
        while !search.covers(cluster, epoch)
            && let Some(&id) = search.frontier.peek()
            && may_know(&self.nodes, id)
        {
            search.frontier.pop();
            if let Some(earlier) = self.searches.remove(&id) {
                search.take_over(earlier);
            } else if mem::replace(&mut search.last, id) != id {
                search.learn(id, self.nodes[id as usize]);
            }
        }
        let covered = search.covers(cluster, epoch);
        if self.searches.len() == MAX_SEARCHES {
            self.searches.clear();
        }
        self.searches.insert(node, search);
        covered
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64Mcg;

    use super::*;
    use crate::check::time_of_event;

    /// Adds a node for an access by the one thread of a new cluster.
    fn access(order: &mut Order, cluster: u32, parents: [NodeId; 2]) -> (Epoch, NodeId) {
        order.begin_turn(cluster);
        let epoch = Epoch::new(order.now(), 0, 0);
        order.tick();
        (epoch, order.snapshot(LaneGroup { cluster, lanes: 1, ..LaneGroup::default() }, parents))
    }

    #[test]
    fn searches_that_resume_and_merge_agree_with_plain_reachability() {
        let mut rng = Pcg64Mcg::seed_from_u64(0);
        for _ in 0..200 {
            // For each node, its access and a bit for each node that it leads to.
            let (mut order, mut graph) = (Order::new(), vec![(Epoch::default(), 0u128)]);
            for id in 1..128u32 {
                let parents = [4, 128].map(|reach| id.saturating_sub(rng.random_range(1..reach)));
                let reached = parents.iter().fold(1 << id, |all, &one| all | graph[one as usize].1);
                graph.push((access(&mut order, id, parents).0, reached));
                for _ in 0..4 {
                    let [from, to] = [(); 2].map(|()| rng.random_range(1..=id));
                    let want = graph[from as usize].1 >> to & 1 != 0;
                    assert_eq!(order.precedes(graph[to as usize].0, from), want);
                }
            }
        }
    }

    #[test]
    fn the_clock_is_exhausted_before_it_reaches_the_times_of_events() {
        let mut order = Order { now: MAX_TIME, ..Order::new() };
        assert!(!order.exhausted());
        let last_time = order.tick();
        assert!(order.exhausted() && Epoch::new(last_time, 0, 0).event().is_none());
        let last_event = MAX_NODES as NodeId;
        assert_eq!(Epoch::new(time_of_event(last_event), 0, 0).event(), Some(last_event));
    }

    #[test]
    fn a_chain_is_walked_by_one_search() {
        let mut order = Order::new();
        let (first, mut node) = access(&mut order, 0, [0, 0]);
        for cluster in 1..1000 {
            node = access(&mut order, cluster, [node, 0]).1;
            assert!(order.precedes(first, node) && order.searches.len() == 1);
        }
    }
}
