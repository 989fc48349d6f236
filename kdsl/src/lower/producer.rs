//! A block with a producer: its rings' barriers, the two roles, and TMA's loads and stores.

use super::{Lower, indices::Global, plan::Plan};
use crate::{
    DType, Slot,
    ir::{
        self, Access, Binary, Function, PANEL_BYTES, RingId, RingOp, Sync, TmaLoad, TmaStore, WARP,
        WARP_ROWS, WARPGROUP,
    },
    passes::choose_residency::register_split,
    thread::{Builtin, Expr, Hopper, Intrinsic, Kind, Node, Storage},
};

impl<'a> Lower<'a> {
    pub(super) fn hopper(&mut self, function: Hopper, args: impl Into<Vec<Expr>>) {
        self.call(Intrinsic::Hopper(function), args);
    }

    fn as_leader(&mut self, lower: impl FnOnce(&mut Self)) {
        self.when(Expr::call(Intrinsic::Hopper(Hopper::IsLeader), [], DType::Bool), lower);
    }

    /// Everything before the consumers' own code: initialising the barriers, and the producer's
    /// branch.
    pub(super) fn producer(&mut self, producer: &'a Function, plan: &'a Plan) {
        let f = self.f;
        self.at = producer.body.first().map(|stmt| stmt.at);
        let thread = Expr::new(Node::Builtin(Builtin::Thread), DType::I32);
        self.when(thread.binary(Binary::Eq, 0.into()), |this| {
            for (id, ring) in f.rings.iter() {
                let readers = f.threads / WARP * this.blocks_of(id);
                let barriers = this.base(ring.barriers);
                this.hopper(Hopper::OpenRing(ring.slots), [barriers, readers.into()]);
            }
            for stmt in &producer.body {
                if let ir::Kind::Sync(Sync::AwaitFinish(barrier)) = stmt.kind {
                    let barrier = this.base(barrier);
                    this.hopper(Hopper::OpenBarrier, [barrier, (f.threads / WARP).into()]);
                }
            }
            this.hopper(Hopper::PublishBarriers, []);
        });
        let has_peers = f.rings.iter().any(|(_, ring)| ring.multicast);
        self.call(Intrinsic::Sync(if has_peers { Sync::Cluster } else { Sync::Block }), []);
        let registers = register_split(f);
        let is_producer = self.warpgroup().binary(Binary::Eq, (f.threads / WARPGROUP).into());
        self.when(is_producer, |this| {
            if let Some([own, _]) = registers {
                this.hopper(Hopper::KeepRegisters(own), []);
            }
            let is_first_warp = this.warp().binary(Binary::Eq, (f.threads / WARP).into());
            let is_leader = Expr::call(Intrinsic::Hopper(Hopper::IsLeader), [], DType::Bool);
            let own =
                (std::mem::replace(&mut this.f, producer), std::mem::replace(&mut this.plan, plan));
            this.when(is_first_warp.and(is_leader), |this| this.block(&producer.body));
            (this.f, this.plan) = own;
            this.values = f.values.table(None);
            this.emit(Kind::Return);
        });
        if let Some([_, own]) = registers {
            self.hopper(Hopper::ClaimRegisters(own), []);
        }
    }

    /// The warp's number, in a form that the C compiler knows to be the same in all its lanes.
    fn warp(&mut self) -> Expr {
        let index = Expr::call(Intrinsic::Hopper(Hopper::WarpIndex), [], DType::I32);
        self.global(
            Global::Warp,
            |_| "this_warp".into(),
            DType::I32,
            |_, name| Kind::Let(name, index),
        )
    }

    pub(super) fn warpgroup(&mut self) -> Expr {
        let index = self.warp() / (WARPGROUP / WARP);
        let declare = |_: &mut Self, name| Kind::Let(name, index);
        self.global(Global::Warpgroup, |_| "warpgroup".into(), DType::I32, declare)
    }

    /// The blocks whose consumers must release a slot before the producer may fill it.
    fn blocks_of(&self, ring: RingId) -> usize {
        if self.f.rings[ring].multicast { self.f.cluster } else { 1 }
    }

    pub(super) fn ring_name(&self, ring: RingId) -> &'static str {
        self.f.buffers[self.f.rings[ring].buffers[0]].name.unwrap_or("staged")
    }

    /// The `slot` or the `phase` of this thread in a ring. The producer and the consumers each
    /// count their own.
    fn position(&mut self, ring: RingId, part: &'static str) -> Expr {
        let (ty, storage) = (DType::I32.into(), Storage::ZeroedRegisters);
        let declare = |_: &mut Self, name| Kind::Declare { name, ty, dims: Vec::new(), storage };
        let name = |this: &Self| format!("{}_{part}", this.ring_name(ring));
        self.global(Global::Position(ring, part), name, DType::I32, declare)
    }

    pub(super) fn slot(&mut self, ring: RingId) -> Expr {
        if self.f.rings[ring].slots == 1 { 0.into() } else { self.position(ring, "slot") }
    }

    fn is_loaded_from(&self, ring: RingId) -> bool {
        let loads = |kind: &ir::Kind| {
            let mut accesses = self.f.accesses(kind).into_iter();
            matches!(kind, ir::Kind::Def(_))
                && accesses.any(|it| self.f.ring_of(it.0.buffer) == Some(ring))
        };
        self.f.body.iter().any(|stmt| ir::contains(stmt, &loads))
    }

    pub(super) fn ring_op(&mut self, id: RingId, step: RingOp) {
        let (f, ring) = (self.f, &self.f.rings[id]);
        let (barriers, slots) = (self.base(ring.barriers), ring.slots);
        let (slot, phase) = (self.slot(id), self.position(id, "phase"));
        let release = Hopper::ReleaseSlot { slots, blocks: self.blocks_of(id) };
        // One lane releases the slot for its whole warp, which must converge first. If only
        // `wgmma`s read the slot, their wait has done that.
        if matches!(step, RingOp::Release | RingOp::ReleasePrevious) && self.is_loaded_from(id) {
            self.hopper(Hopper::SyncWarp, []);
        }
        match step {
            RingOp::Claim => {
                let bytes = ring
                    .buffers
                    .iter()
                    .map(|&id| f.buffers[id].elements() * f.buffers[id].dtype.size());
                self.hopper(
                    Hopper::ClaimSlot(slots),
                    [barriers, slot, phase, bytes.sum::<usize>().into()],
                );
            }
            RingOp::Await => self.hopper(Hopper::AwaitSlot, [barriers, slot, phase]),
            RingOp::Release => self.hopper(release, [barriers, slot]),
            RingOp::ReleasePrevious => {
                let previous = Intrinsic::Hopper(Hopper::PreviousSlot(slots));
                self.hopper(release, [barriers, Expr::call(previous, [slot], DType::I32)]);
            }
            RingOp::Next if slots == 1 => {
                self.emit(Kind::Assign(phase, Some(Binary::Xor), 1.into()))
            }
            RingOp::Next => self.hopper(Hopper::NextSlot(slots), [slot, phase]),
            RingOp::Drain => self.hopper(Hopper::DrainRing(slots), [barriers, slot, phase]),
        }
    }

    /// The tensor's map, and the coordinates of `access` in it, innermost first.
    fn in_map(&mut self, index: usize, access: &Access) -> (Expr, Vec<Expr>) {
        // The tensor's pointer must be a parameter too, since the runtime finds a launch's tensors
        // by those.
        self.base(access.buffer);
        let sides = self.f.maps[index].sides.iter();
        let at = sides.map(|&(dimension, _)| self.affine(&access.index[dimension])).collect();
        (self.param(Slot::Map { index }, DType::U8), at)
    }

    pub(super) fn tma_load(&mut self, &TmaLoad { to, ref from, map, multicast, .. }: &TmaLoad) {
        let (f, ring) = (self.f, self.f.ring_of(to).expect("a TMA load has a ring"));
        let [rows, columns] = f.buffers[to].matrix().expect("a TMA load fills a matrix");
        let [(_, panel), (_, height), ..] = f.maps[map].sides[..] else {
            unreachable!("a map has rows")
        };
        let first_row = if multicast { self.rank() * height } else { 0.into() };
        self.repeat("column", [0.into(), columns.into()], panel, true, |this, column| {
            let (map, mut at) = this.in_map(map, from);
            (at[0], at[1]) = (at[0].clone() + column.clone(), at[1].clone() + first_row.clone());
            let place = this.slot_start(to).offset(column * rows + first_row * panel);
            let barrier = this.base(f.rings[ring].barriers).offset(this.slot(ring));
            let blocks = if multicast { f.cluster } else { 1 };
            let load = Hopper::TmaLoad { rank: at.len(), blocks };
            this.hopper(load, [vec![place, barrier, map], at].concat());
        });
    }

    /// `prepare` lowers what comes before the store, for one element.
    pub(super) fn tma_store(
        &mut self,
        &TmaStore { ref to, value, map, staging }: &TmaStore,
        prepare: &dyn Fn(&mut Self),
    ) {
        let (f, &[m, n]) = (self.f, &to.axes[..]) else { unreachable!("a TMA store is a matrix") };
        let (panel, dtype) = (f.maps[map].sides[0].1, f.values[value].dtype);
        let (across, width) = (f.axes[n].registers(), panel / f.axes[n].width());
        let send = |this: &mut Self, pair: Expr, first: Expr| {
            let name = this.names.local("out");
            let out = Expr::name(&name, dtype);
            this.declare(name, dtype.into(), &[2, width, 2], Storage::Registers);
            this.each_step(m, 2, 1, |this, half| {
                this.each_step(n, width, 1, |this, piece| {
                    this.registers.extend([
                        (m, pair.clone() + half.clone()),
                        (n, first.clone() + piece.clone()),
                    ]);
                    this.each_lane(2, 1, |this| {
                        prepare(this);
                        let lane = this.chosen_lane();
                        let place = out.clone().at(half).at(piece).at(lane);
                        let element = this.value(value);
                        this.emit(Kind::Assign(place, None, element));
                    });
                    this.registers.truncate(this.registers.len() - 2);
                });
            });
            let (warp, sent) = (this.warp(), (pair.clone() / 2 * across + first.clone()) / width);
            let own = (warp.clone() * 2 + sent.clone() % 2) * (WARP_ROWS * PANEL_BYTES);
            let staged = this.base(staging).offset(own);
            this.hopper(Hopper::StashBox(panel * dtype.size()), [staged.clone(), out, sent]);
            let rows = pair * f.axes[m].width() + warp * WARP_ROWS;
            this.locals = vec![(m, rows), (n, first * f.axes[n].width())];
            let (map, at) = this.in_map(map, to);
            this.locals.clear();
            let store = Hopper::TmaStore { rank: at.len() };
            this.as_leader(|this| this.hopper(store, [vec![map, staged], at].concat()));
        };
        self.each_step(m, f.axes[m].registers(), 2, |this, pair| {
            this.each_step(n, across, width, |this, first| send(this, pair, first));
        });
    }
}
