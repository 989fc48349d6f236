//! Places barriers between conflicting accesses of different threads, or of a cluster's blocks.

use crate::{
    Location,
    build::Result,
    ir::{
        Access, Affine, Atom, Binary, Function, Kind, Stmt, Sync, contains, put_exits_last, walk,
    },
};

/// Each access is compared with all the unordered ones, so past this many a barrier clears them.
const MAX_UNORDERED: usize = 128;

#[derive(Clone, PartialEq)]
struct Touch {
    access: Access,
    writes: bool,
    /// Whether it is a copy that nobody has waited for.
    in_flight: bool,
    /// The operation, if it is atomic. Those of one kind need no order among themselves.
    atomic: Option<Binary>,
}

/// The accesses that no barrier has followed yet.
#[derive(Clone, Default)]
struct Unordered {
    in_block: Vec<Touch>,
    in_cluster: Vec<Touch>,
}

pub fn run(mut f: Function) -> Result<Function> {
    if !f.is_cuda() {
        return Ok(f);
    }
    let mut body = std::mem::take(&mut f.body);
    let mut unordered = Unordered::default();
    Placer { f: &f, whole_cluster: f.cluster > 1 }.block(&mut body, &mut unordered);
    // A block's shared memory must outlive its peers' reads.
    let read_by_peers = unordered.in_cluster.iter().any(|touch| touch.access.peer.is_some());
    body.extend(body.last().filter(|_| read_by_peers).map(|last| sync(Sync::Cluster, last.at)));
    await_peers(&f, &mut body);
    f.body = body;
    Ok(f)
}

fn sync(sync: Sync, at: Location) -> Stmt {
    Stmt { kind: Kind::Sync(sync), at }
}

/// A block's shared memory exists only once the block has started, so its peers must wait for that
/// before they write. Each block announces itself first thing, and waits as late as it can.
fn await_peers(f: &Function, body: &mut Vec<Stmt>) {
    let barrier = Kind::Sync(Sync::Cluster);
    let sends = |kind: &Kind| matches!(kind, Kind::Store(to, _) if to.peer.is_some());
    let meets = |stmt: &Stmt| contains(stmt, &|kind| sends(kind) || *kind == barrier);
    if f.cluster > 1
        && body.iter().any(|stmt| contains(stmt, &sends))
        && let Some(first) = body.iter().position(meets).filter(|&at| body[at].kind != barrier)
    {
        // Placed next to a block barrier, the wait leaves the C compiler free to compute what is
        // sent only in the threads that send it.
        let last_barrier =
            body[..first].iter().rposition(|stmt| stmt.kind == Kind::Sync(Sync::Block));
        let at = body[first].at;
        body.insert(last_barrier.unwrap_or(first), sync(Sync::AwaitPeers, at));
        body.insert(0, sync(Sync::Announce, at));
    }
}

fn own_touches(f: &Function, kind: &Kind) -> Vec<Touch> {
    let copies = matches!(kind, Kind::Copy { .. });
    let atomic = if let Kind::Atomic { op, .. } = *kind { Some(op) } else { None };
    let touch = |(access, writes): (&Access, bool)| {
        let pipelined = f.buffers[access.buffer].is_pipelined();
        Touch { access: access.clone(), writes, atomic, in_flight: copies && writes && !pipelined }
    };
    f.accesses(kind).into_iter().map(touch).collect()
}

fn touches(f: &Function, stmt: &Stmt) -> Vec<Touch> {
    let mut all = Vec::new();
    walk(std::slice::from_ref(stmt), &mut |stmt| all.extend(own_touches(f, &stmt.kind)));
    all
}

#[derive(Clone, Copy)]
struct Placer<'a> {
    f: &'a Function,
    /// Whether the cluster's other blocks run this code too.
    whole_cluster: bool,
}

impl Placer<'_> {
    fn block(self, body: &mut Vec<Stmt>, unordered: &mut Unordered) {
        for mut stmt in std::mem::take(body) {
            if let Kind::LastBlock { counter, .. } = &stmt.kind {
                // Arriving at the counter is a block barrier, and also orders the global stores of
                // the blocks that share that counter.
                let (f, each_rank) = (self.f, self.f.varies_by_rank(counter));
                let remains = |Touch { access, .. }: &Touch| {
                    f.buffers[access.buffer].shared().is_some()
                        || (each_rank && !f.varies_by_rank(access))
                };
                let waits = unordered.in_block.iter().any(|touch| touch.in_flight);
                body.extend(waits.then_some(sync(Sync::AwaitCopies, stmt.at)));
                unordered.in_block.clear();
                unordered.in_cluster.retain(remains);
            }
            self.order(&touches(self.f, &stmt), false, stmt.at, body, unordered);
            unordered.pass(self.f, &stmt.kind);
            let at = stmt.at;
            match &mut stmt.kind {
                Kind::Loop(_, inner) => {
                    let before = unordered.clone();
                    self.block(inner, unordered);
                    // The next iteration's first accesses follow this iteration's last.
                    for next in self.head(inner) {
                        self.order(&[next], true, at, inner, unordered);
                    }
                    put_exits_last(inner);
                    unordered.join(before);
                }
                Kind::IfLess(_, _, inner) | Kind::LastBlock { body: inner, .. } => {
                    let before = unordered.clone();
                    Self { whole_cluster: false, ..self }.block(inner, unordered);
                    unordered.join(before);
                }
                _ => {}
            }
            body.push(stmt);
        }
    }

    /// The accesses of `body` that come before its first barrier of the widest kind.
    fn head(self, body: &[Stmt]) -> Vec<Touch> {
        let widest = Kind::Sync(if self.whole_cluster { Sync::Cluster } else { Sync::Block });
        body.iter()
            .take_while(|stmt| stmt.kind != widest)
            .flat_map(|stmt| touches(self.f, stmt))
            .collect()
    }

    /// Appends to `body` whatever barrier `next` needs.
    fn order(
        self,
        next: &[Touch],
        next_trip: bool,
        at: Location,
        body: &mut Vec<Stmt>,
        unordered: &mut Unordered,
    ) {
        let clash = |earlier: &[Touch], test: fn(Self, &Touch, &Touch, bool) -> bool| {
            earlier.len() > MAX_UNORDERED
                || earlier.iter().any(|a| next.iter().any(|b| test(self, a, b, next_trip)))
        };
        let barrier =
            if self.whole_cluster && clash(&unordered.in_cluster, Self::races_across_blocks) {
                Sync::Cluster
            } else if clash(&unordered.in_block, Self::races_across_threads) {
                Sync::Block
            } else {
                return;
            };
        let waits = unordered.in_block.iter().any(|touch| touch.in_flight);
        for step in waits.then_some(Sync::AwaitCopies).into_iter().chain([barrier]) {
            unordered.pass(self.f, &Kind::Sync(step));
            body.push(sync(step, at));
        }
    }

    fn races_across_threads(self, a: &Touch, b: &Touch, next_trip: bool) -> bool {
        let alone = !self.f.is_replicated(&a.access.axes);
        // With `ldmatrix`, other lanes fetch a thread's elements.
        let by_ldmatrix =
            [a, b].iter().any(|touch| !touch.writes && self.f.as_matrices(&touch.access).is_some());
        // Where a guard leaves one element of shared memory, NVRTC has every thread load it and
        // most of them drop it. That is harmless, but a race to any sanitizer.
        let guarded = self.f.buffers[a.access.buffer].shared().is_some()
            && a.access.axes.iter().any(|&axis| self.f.axes[axis].overhangs());
        let is_private = || {
            alone && !by_ldmatrix && !guarded && !a.in_flight && self.same_elements(a, b, next_trip)
        };
        self.overlap(a, b) && !is_private()
    }

    fn races_across_blocks(self, a: &Touch, b: &Touch, next_trip: bool) -> bool {
        let reaches = match self.f.buffers[a.access.buffer].shared() {
            Some(_) => a.access.peer.is_some() || b.access.peer.is_some(),
            None => {
                let alone = a.access.axes.iter().any(|&axis| self.f.axes[axis].cluster);
                !(alone && self.same_elements(a, b, next_trip))
            }
        };
        reaches && self.overlap(a, b)
    }

    /// Whether one may write what the other touches.
    fn overlap(self, a: &Touch, b: &Touch) -> bool {
        let (f, x, y) = (self.f, &a.access, &b.access);
        let apart = |(i, j): (&Affine, &Affine)| {
            let (i, j) = (f.range(i), f.range(j));
            i.high < j.low || j.high < i.low
        };
        // A pipelined loop orders the slots of its own buffer.
        let pipelined = f.buffers[x.buffer].is_pipelined();
        let disjoint =
            x.buffer == y.buffer && (pipelined || x.index.iter().zip(&y.index).any(apart));
        let commute = a.atomic.is_some() && (a.atomic, x.buffer) == (b.atomic, y.buffer);
        (a.writes || b.writes) && f.may_alias(x.buffer, y.buffer) && !disjoint && !commute
    }

    /// Whether each element of the tile stands for one element of memory, the same in both.
    fn same_elements(self, a: &Touch, b: &Touch, next_trip: bool) -> bool {
        let (f, x, y) = (self.f, &a.access, &b.access);
        let (p, q) = (&f.buffers[x.buffer], &f.buffers[y.buffer]);
        let same_view = x.buffer == y.buffer
            || (p.shared().is_none() && (p.dtype, &p.strides) == (q.dtype, &q.strides));
        // An index with two varying parts, or a gather, may name an element twice.
        let varying = |atom: &Atom| match *atom {
            Atom::Index(_) | Atom::Local(_) => true,
            Atom::Step(_) => next_trip,
            Atom::Value(value) => next_trip || !f.values[value].axes.is_empty(),
            _ => false,
        };
        let one_to_one = |index: &Affine| {
            let varying: Vec<_> = index.atoms().filter(varying).collect();
            matches!(varying[..], [] | [Atom::Index(_) | Atom::Local(_) | Atom::Step(_)])
        };
        let named =
            |&axis: &_| x.index.iter().any(|index| f.slope(index, axis).is_some_and(|s| s != 0));
        same_view
            && x.index == y.index
            && x.axes == y.axes
            && x.peer == y.peer
            && x.index.iter().all(one_to_one)
            && x.axes.iter().all(named)
    }
}

impl Unordered {
    /// Records a statement's own accesses, or forgets those that its barrier orders.
    fn pass(&mut self, f: &Function, kind: &Kind) {
        match kind {
            Kind::Sync(Sync::AwaitCopies) => {
                self.in_block.iter_mut().for_each(|t| t.in_flight = false)
            }
            Kind::Sync(barrier @ (Sync::Block | Sync::Cluster)) => {
                self.in_block.retain(|touch| touch.in_flight);
                if *barrier == Sync::Cluster {
                    self.in_cluster.clear();
                }
            }
            Kind::LastBlock { .. } => {}
            _ => {
                let mut touches = own_touches(f, kind);
                touches.retain(|touch| !f.is_read_only(touch.access.buffer));
                let in_cluster = if f.cluster > 1 { touches.clone() } else { Vec::new() };
                self.join(Self { in_block: touches, in_cluster });
            }
        }
    }

    fn join(&mut self, other: Self) {
        let join = |own: &mut Vec<Touch>, mut more: Vec<Touch>| {
            more.retain(|touch| !own.contains(touch));
            own.extend(more);
        };
        join(&mut self.in_block, other.in_block);
        join(&mut self.in_cluster, other.in_cluster);
    }
}
