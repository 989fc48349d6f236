//! Waits for each `wgmma` as late as possible: just before something else uses its registers, or
//! the shared memory that it reads may be overwritten. A slot is released only after that wait.
//!
//! Where a loop only accumulates products, each iteration waits for those of the previous one:
//!
//! ```text
//! for trip { await the slot; start; await all but 1; unless first { release the previous slot } }
//! await all; release the last slot
//! ```

use itertools::Itertools;

use crate::{
    Location,
    build::Result,
    ir::{
        Affine, Atom, Function, Kind, LoopId, Op, OperandA, RingId, RingOp, Stmt, Sync, Wgmma,
        contains, walk,
    },
};

pub fn run(mut f: Function) -> Result<Function> {
    if f.is_hopper() {
        let mut reads_own_stores = false;
        walk(&f.body, &mut |stmt| {
            reads_own_stores |= matches!(&stmt.kind, Kind::Wgmma(it) if !is_fed_by_tma(&f, it));
        });
        let body = std::mem::take(&mut f.body);
        let top = InFlight { f: &f, reads_own_stores, groups: Vec::new(), out: Vec::new() };
        f.body = top.inner(body, None).finish();
    }
    Ok(f)
}

/// A `wgmma` group that is still in flight.
struct Group {
    product: Wgmma,
    /// The operations on rings that are put off until it has finished.
    turns: Vec<(RingId, RingOp)>,
    /// The loop in whose first iteration it isn't started, if `defer_products` has moved it.
    unless_first: Option<LoopId>,
    at: Location,
}

struct InFlight<'a> {
    f: &'a Function,
    /// Whether some product reads what threads wrote, which it sees only after their proxy fence.
    reads_own_stores: bool,
    /// The oldest first.
    groups: Vec<Group>,
    out: Vec<Stmt>,
}

fn is_fed_by_tma(f: &Function, product: &Wgmma) -> bool {
    product.matrices().all(|matrix| f.ring_of(matrix.start.buffer).is_some())
}

fn reads_ring(f: &Function, product: &Wgmma, ring: RingId) -> bool {
    product.matrices().any(|matrix| f.ring_of(matrix.start.buffer) == Some(ring))
}

fn is_barrier(kind: &Kind) -> bool {
    matches!(kind, Kind::Sync(Sync::Block | Sync::Cluster) | Kind::LastBlock { .. })
}

fn is_product(kind: &Kind) -> bool {
    matches!(kind, Kind::Wgmma(_))
}

fn touches_registers(f: &Function, product: &Wgmma, kind: &Kind) -> bool {
    product.vars().any(|var| match *kind {
        // The hardware orders `wgmma`s into the same accumulator.
        Kind::Wgmma(_) => false,
        Kind::Def(id) => f.values[id].op == Op::Get(var),
        _ => kind.target() == Some(var),
    })
}

fn must_follow(f: &Function, product: &Wgmma, kind: &Kind) -> bool {
    match *kind {
        Kind::Sync(Sync::Ring(ring, _)) => reads_ring(f, product, ring),
        Kind::LastTripIf(..) => true,
        _ => {
            touches_registers(f, product, kind) || (is_barrier(kind) && !is_fed_by_tma(f, product))
        }
    }
}

fn steps(turns: impl IntoIterator<Item = (RingId, RingOp)>, at: Location) -> Vec<Stmt> {
    let step = |(ring, turn)| Stmt { kind: Kind::Sync(Sync::Ring(ring, turn)), at };
    turns.into_iter().map(step).collect()
}

impl InFlight<'_> {
    /// Processes a nested body, which begins with nothing in flight.
    fn inner(&self, body: Vec<Stmt>, within: Option<LoopId>) -> Self {
        let mut inner = Self { groups: Vec::new(), out: Vec::new(), ..*self };
        body.into_iter().for_each(|stmt| inner.stmt(stmt, within));
        inner
    }

    fn finish(mut self) -> Vec<Stmt> {
        self.retire(self.groups.len());
        self.out
    }

    /// Waits for the oldest `count` groups.
    fn retire(&mut self, count: usize) {
        let done = self.groups.drain(..count).collect_vec();
        let Some(at) = done.last().map(|group| group.at) else { return };
        let wait = |counts: fn(&&Group) -> bool| {
            let (done, left) = (done.iter().filter(counts), self.groups.iter().filter(counts));
            let is_busy = |var: &_| left.clone().any(|it| it.product.vars().contains(var));
            let vars = done.clone().flat_map(|it| it.product.vars()).filter(|var| !is_busy(var));
            let kind =
                Kind::AwaitWgmma { left: left.clone().count(), vars: vars.unique().collect() };
            Vec::from_iter((done.count() > 0).then_some(Stmt { kind, at }))
        };
        let (usual, first) = (wait(|_| true), wait(|it| it.unless_first.is_none()));
        match done.iter().chain(&self.groups).find_map(|group| group.unless_first) {
            Some(id) => {
                let first = (!first.is_empty()).then(|| Kind::in_first_trip(id, first));
                let both = first.into_iter().chain([Kind::after_first_trip(id, usual)]);
                self.out.extend(both.map(|kind| Stmt { kind, at }));
            }
            None => self.out.extend(usual),
        }
        for Group { turns, unless_first, .. } in done.into_iter().filter(|it| !it.turns.is_empty())
        {
            match (unless_first, steps(turns, at)) {
                (Some(id), steps) => {
                    self.out.push(Stmt { kind: Kind::after_first_trip(id, steps), at })
                }
                (None, steps) => self.out.extend(steps),
            }
        }
    }

    fn stmt(&mut self, mut stmt: Stmt, within: Option<LoopId>) {
        let (f, at) = (self.f, stmt.at);
        let has_products = stmt.kind.body().is_some() && contains(&stmt, &is_product);
        if let Kind::Sync(Sync::Ring(ring, turn @ (RingOp::Release | RingOp::Next))) = stmt.kind
            && let Some(group) = self.groups.iter_mut().rfind(|it| reads_ring(f, &it.product, ring))
        {
            return group.turns.push((ring, turn));
        }
        if let (Some(id), Kind::IfLess(low, high, body)) = (within, &mut stmt.kind)
            && f.loops[id].peeled
            && (&*low, &*high) == (&Affine::default(), &Atom::Step(id).into())
            && body.len() > 1
            && is_product(&body[1].kind)
            && body
                .iter()
                .all(|stmt| matches!(stmt.kind, Kind::Wgmma(_) | Kind::Sync(Sync::Ring(..))))
        {
            return self.deferred(id, std::mem::take(body), at);
        }
        let blocks = |group: &Group| {
            has_products || contains(&stmt, &|kind| must_follow(f, &group.product, kind))
        };
        self.retire(self.groups.iter().rposition(blocks).map_or(0, |last| last + 1));
        if self.reads_own_stores && is_barrier(&stmt.kind) {
            self.out.push(Stmt { kind: Kind::Sync(Sync::ProxyFence), at });
        }
        match &mut stmt.kind {
            Kind::Wgmma(product) => {
                let product = product.clone();
                self.groups.push(Group { product, turns: Vec::new(), unless_first: None, at });
            }
            Kind::Loop(id, body) => return self.repeat(*id, std::mem::take(body), at),
            kind => {
                if let Some(body) = kind.body_mut() {
                    *body = self.inner(std::mem::take(body), None).finish();
                }
            }
        }
        self.out.push(stmt);
    }

    /// The previous iteration's last product stays in flight. The first iteration has none.
    fn deferred(&mut self, id: LoopId, body: Vec<Stmt>, at: Location) {
        let Self { groups, out, .. } = self.inner(body, None);
        self.groups.extend(groups.into_iter().map(|it| Group { unless_first: Some(id), ..it }));
        self.out.push(Stmt { kind: Kind::after_first_trip(id, out), at });
    }

    fn repeat(&mut self, id: LoopId, body: Vec<Stmt>, at: Location) {
        let inner = self.inner(body, Some(id));
        if !inner.can_stay_in_flight() {
            return self.out.push(Stmt { kind: Kind::Loop(id, inner.finish()), at });
        }
        let Self { groups, out: mut body, .. } = inner;
        let rings =
            groups.iter().flat_map(|it| &it.turns).map(|turn| turn.0).unique().collect_vec();
        let each = |turn: RingOp| steps(rings.iter().map(|&ring| (ring, turn)), at);
        let wait = |left, vars| Stmt { kind: Kind::AwaitWgmma { left, vars }, at };
        body.push(wait(groups.len(), Vec::new()));
        body.push(Stmt { kind: Kind::after_first_trip(id, each(RingOp::ReleasePrevious)), at });
        body.extend(each(RingOp::Next));
        self.out.extend([
            Stmt { kind: Kind::Loop(id, body), at },
            wait(0, groups.iter().map(|it| it.product.var).unique().collect()),
        ]);
        self.out.extend(self.f.if_any_trip(id, each(RingOp::ReleasePrevious)));
    }

    /// Whether the products at the end of this loop's body can run on into the next iteration.
    fn can_stay_in_flight(&self) -> bool {
        let (f, turns) = (self.f, || self.groups.iter().flat_map(|group| &group.turns));
        let is_free = |Group { product, .. }: &Group| {
            let disturbs = |kind: &Kind| {
                matches!(kind, Kind::AwaitWgmma { .. }) || touches_registers(f, product, kind)
            };
            matches!(product.a, OperandA::Shared(_))
                && is_fed_by_tma(f, product)
                && !self.out.iter().any(|stmt| contains(stmt, &disturbs))
        };
        turns().next().is_some()
            && turns().all(|&(ring, _)| f.rings[ring].slots > 1)
            && self.groups.iter().all(is_free)
    }
}
