//! Turns staged copies and stores into TMA transfers where it can. The others stay as they are.
//!
//! A copy must be a box of a read-only tensor, at coordinates that the producer can compute by
//! itself, ahead of the consumers. A store must be a box too, of a tile in the layout of a
//! `wgmma`'s accumulator.

mod boxes;

use std::collections::HashSet;

use itertools::Itertools;

use super::{prune, rebuild};
use crate::{
    DType, Size, TensorMap,
    build::{Builder, Result, is_repeatable},
    ir::{
        Access, Atom, AxisId, BufferId, Function, Home, Kind, Op, PANEL_BYTES, RANK, Shared, Stmt,
        Sync, TmaLoad, TmaStore, ValueId, WARP, WARP_ROWS, has_exit, walk,
    },
};

/// What the loops and conditions around a statement allow.
#[derive(Clone, Default)]
struct Around {
    /// The producer can't tell how often it runs.
    is_unknown: bool,
    /// The blocks of a cluster may run it a different number of times.
    varies_by_rank: bool,
    /// The counters of the enclosing loops, other than a persistent block's.
    counters: Vec<Atom>,
}

/// A copy that becomes a TMA load, with the roots of the axes past whose ends TMA won't fill in
/// zeros.
type Chosen = (TmaLoad, Vec<AxisId>);

struct Survey<'a> {
    f: &'a Function,
    all: Vec<&'a Kind>,
    /// The scalars that the producer can compute without the consumers.
    known: HashSet<ValueId>,
    maps: Vec<TensorMap>,
    loads: Vec<Chosen>,
    /// The tensors that TMA stores, their rows and columns, and their maps.
    stores: Vec<(BufferId, [AxisId; 2], usize)>,
}

pub fn run(mut f: Function) -> Result<Function> {
    if !f.is_hopper() {
        return Ok(f);
    }
    let mut all = Vec::new();
    walk(&f.body, &mut |stmt| all.push(&stmt.kind));
    let (known, maps, loads, stores) = Default::default();
    let mut survey = Survey { f: &f, all, known, maps, loads, stores };
    survey.block(&f.body, &Around::default());
    let Survey { maps, loads, stores, .. } = survey;
    f.maps = maps;
    loads.iter().for_each(|chosen| prepare(&mut f, chosen));
    let mut staging = None;
    let f = rebuild(f, |b, kind, _| {
        let kind = match kind {
            Kind::Copy { ref to, .. }
                if let Some((load, _)) = loads.iter().find(|it| it.0.to == to.buffer) =>
            {
                Kind::TmaLoad(load.clone())
            }
            Kind::Store(to, value)
                if let Some(&(_, axes, map)) = stores.iter().find(|it| it.0 == to.buffer) =>
            {
                let staging = *staging.insert(staging.map_or_else(|| make_staging(b), Ok)?);
                Kind::TmaStore(TmaStore {
                    to: Access { axes: axes.into(), ..to },
                    value,
                    map,
                    staging,
                })
            }
            kind => kind,
        };
        b.push(kind);
        Ok(false)
    })?;
    // The slots that the loops were traced with are left unused.
    let mut f = prune::run(f)?;
    if let (Some(_), Some(&Stmt { at, .. })) = (staging, f.body.last()) {
        f.body.push(Stmt { kind: Kind::Sync(Sync::AwaitTmaStores), at });
    }
    Ok(f)
}

/// Lays the buffer of a TMA load out in panels, and drops its dimension of slots, which its ring
/// takes over.
fn prepare(f: &mut Function, (load, unmasked): &Chosen) {
    let buffer = &mut f.buffers[load.to];
    let slots = usize::from(buffer.is_pipelined());
    buffer.dims.drain(..slots);
    buffer.strides.drain(..slots);
    buffer.lay_out_in_panels();
    if let Home::Shared(shared) = &mut buffer.home {
        (shared.slots, shared.unmasked) = (1, unmasked.clone());
    }
    for value in f.values.iter_mut() {
        if let Op::Load(access) | Op::Dot { b: access, .. } = &mut value.op
            && access.buffer == load.to
        {
            access.index.drain(..slots);
        }
    }
}

/// The buffer that TMA stores go through. Each warp has two boxes, and fills one while the other is
/// being stored.
fn make_staging(b: &mut Builder) -> Result<BufferId> {
    let bytes = b.axis(Size::Static(b.f.threads / WARP * 2 * WARP_ROWS * PANEL_BYTES))?;
    let staging = b.shared_buffer(DType::U8, Shared { axes: vec![bytes], ..Shared::default() })?;
    b.f.buffers[staging.buffer].name = Some("outgoing");
    Ok(staging.buffer)
}

impl Survey<'_> {
    fn block(&mut self, body: &[Stmt], around: &Around) {
        let f = self.f;
        for Stmt { kind, .. } in body {
            let mut inside = around.clone();
            inside.is_unknown |= !self.knows(kind);
            match kind {
                &Kind::Def(id) => {
                    let value = &f.values[id];
                    if value.axes.is_empty() && is_repeatable(f, &value.op) && self.knows(kind) {
                        self.known.insert(id);
                    }
                }
                Kind::Copy { to, from } => {
                    let chosen = self.tma_load(to.buffer, from, around);
                    self.loads.extend(chosen);
                }
                Kind::Store(to, _) => {
                    let chosen = self.tma_store(to, around);
                    self.stores.extend(chosen);
                }
                Kind::Loop(id, inner) => {
                    inside.is_unknown |= has_exit(inner);
                    inside.varies_by_rank |= f.cuts_of(&f.loops[*id].len) & RANK != 0;
                    inside.counters.extend((f.persistent != Some(*id)).then_some(Atom::Step(*id)));
                }
                Kind::LastBlock { .. } => inside.is_unknown = true,
                _ => {}
            }
            kind.body().into_iter().for_each(|inner| self.block(inner, &inside));
        }
    }

    fn knows(&self, kind: &Kind) -> bool {
        self.f.reads(kind).iter().all(|read| self.known.contains(&read.0))
    }

    /// The statements that touch this buffer, or another name for it, and whether each writes.
    fn uses(&self, buffer: BufferId) -> impl Iterator<Item = (&Kind, bool)> {
        self.all.iter().flat_map(move |&kind| {
            let accesses = self.f.accesses(kind).into_iter();
            let own = accesses.filter(move |access| self.f.may_alias(access.0.buffer, buffer));
            own.map(move |access| (kind, access.1))
        })
    }

    fn number(&mut self, map: TensorMap) -> usize {
        self.maps.iter().position(|known| *known == map).unwrap_or_else(|| {
            self.maps.push(map);
            self.maps.len() - 1
        })
    }

    fn tma_load(&mut self, to: BufferId, from: &Access, around: &Around) -> Option<Chosen> {
        let (f, buffer) = (self.f, &self.f.buffers[to]);
        let (shared, [rows, _]) = (buffer.shared()?, buffer.matrix()?);
        buffer.possible_panel()?;
        let multicast = f.cluster > 1
            && !around.varies_by_rank
            && !f.varies_by_rank(from)
            && rows.is_multiple_of(8 * f.cluster);
        let height = if multicast { rows / f.cluster } else { rows };
        let map = boxes::tensor_map(f, from, shared.axes[..].try_into().ok()?, height)?;
        let unmasked = shared.axes.iter().filter(|&&axis| !boxes::ends_with_tensor(f, from, axis));
        let unmasked = unmasked.map(|&axis| f.axes[axis].root).collect_vec();
        // A `wgmma` can't mask what it reads from shared memory, and `cp.async` leaves zeros there.
        let needs_zeros = |kind: &Kind| match *kind {
            Kind::Def(id) if let Op::Dot { k, .. } = f.values[id].op => {
                unmasked.contains(&f.axes[k].root)
            }
            _ => false,
        };
        let from = boxes::corner(f, from);
        let fits = !f.forbids_producer
            && !around.is_unknown
            && f.is_read_only(from.buffer)
            && f.index_reads(&from).iter().all(|value| self.known.contains(value))
            && self.uses(to).all(|(kind, _)| matches!(kind, Kind::Def(_) | Kind::Copy { .. }))
            && !self.uses(to).any(|(kind, _)| needs_zeros(kind));
        let slots = shared.slots.max(1);
        fits.then(|| (TmaLoad { to, from, map: self.number(map), slots, multicast }, unmasked))
    }

    fn tma_store(
        &mut self,
        to: &Access,
        around: &Around,
    ) -> Option<(BufferId, [AxisId; 2], usize)> {
        let (f, buffer) = (self.f, &self.f.buffers[to.buffer]);
        let &[a, b] = &to.axes[..] else { return None };
        let axes =
            [[a, b], [b, a]].into_iter().find(|axes| f.is_warpgroup_tile(axes[0], axes[1]))?;
        let map = boxes::tensor_map(f, to, axes, WARP_ROWS)?;
        let (size, row) = (buffer.dtype.size(), buffer.dims[map.sides[0].0]);
        let indices = || to.index.iter().map(|index| f.localize(index)).enumerate();
        let moves =
            |&step| indices().any(|(at, index)| to.is_trusted(at) && index.coefficient(step) != 0);
        // Nothing orders a TMA store with any other access, so it must be each element's only one.
        let fits = self.uses(to.buffer).count() == 1
            && around.counters.iter().all(moves)
            && (f.cluster == 1 || f.varies_by_rank(to))
            && size > 1
            && matches!(row, Size::Static(len) if (len * size).is_multiple_of(16))
            && indices().all(|(at, index)| to.is_trusted(at) || f.range(&index).low >= 0)
            && axes.iter().all(|&axis| boxes::ends_with_tensor(f, to, axis));
        fits.then(|| (to.buffer, axes, self.number(map)))
    }
}
