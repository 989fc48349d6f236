//! The postcondition of each pass. These look at the IR alone, and share no code with the passes. A
//! broken promise is the compiler's fault, not the user's.

mod hopper;

use std::{collections::HashMap, ops::Range};

pub use self::hopper::{maps_suit_tma, products_are_awaited, slots_are_held_in_use};
use crate::{
    Size,
    ir::{Access, BufferId, Function, Kind, Op, Stmt, Stride, Sync, walk},
};

/// The promise that was broken, if any.
pub type Kept = Result<(), &'static str>;

fn require(holds: bool, promise: &'static str) -> Kept {
    holds.then_some(()).ok_or(promise)
}

/// The statements in program order.
fn in_order(f: &Function) -> Vec<&Kind> {
    let mut all = Vec::new();
    walk(&f.body, &mut |stmt| all.push(&stmt.kind));
    all
}

fn none(f: &Function, promise: &'static str, is_left: impl Fn(&Kind) -> bool) -> Kept {
    require(!in_order(f).into_iter().any(is_left), promise)
}

fn defines(f: &Function, kind: &Kind, test: impl Fn(&Op) -> bool) -> bool {
    matches!(*kind, Kind::Def(id) if test(&f.values[id].op))
}

fn is_shared(f: &Function, access: &Access) -> bool {
    f.buffers[access.buffer].shared().is_some()
}

pub fn stores_are_distinct(f: &Function) -> Kept {
    let outside_last_block =
        f.body.iter().filter(|stmt| !matches!(stmt.kind, Kind::LastBlock { .. }));
    let mut distinct = true;
    for stmt in outside_last_block {
        walk(std::slice::from_ref(stmt), &mut |stmt| {
            if let Kind::Store(to, _) = &stmt.kind {
                distinct &= is_shared(f, to) || f.real_cuts() & !f.cuts_of_access(to) == 0;
            }
        });
    }
    require(distinct, "two blocks make the same store")
}

pub fn nothing_is_unused(f: &Function) -> Kept {
    let reads = super::count_reads(f);
    none(f, "a tile is never read", |kind| matches!(*kind, Kind::Def(id) if reads[id] == 0))?;
    none(f, "a body is empty", |kind| kind.body().is_some_and(Vec::is_empty))
}

/// Where only one of an element's threads learns an old value, the others then take it from memory.
pub fn old_values_are_handed_out(f: &Function) -> Kept {
    let mut lacking = Vec::new();
    for kind in in_order(f) {
        match *kind {
            Kind::Atomic { old: Some(var), ref to, .. } if f.is_replicated(&to.axes) => {
                lacking.push(var)
            }
            Kind::Update { var, value, .. } if matches!(f.values[value].op, Op::Load(_)) => {
                lacking.retain(|&other| other != var)
            }
            _ => {}
        }
    }
    require(lacking.is_empty(), "some threads lack what an atomic found")
}

pub fn exchanges_stay_in_warps(f: &Function) -> Kept {
    let leaves = |op: &Op| matches!(*op, Op::Exchange(it) if f.exchange_lanes(it).is_none());
    none(f, "an exchange crosses warps", |kind| defines(f, kind, leaves))
}

/// The loads and copies that a CPU's products have replaced are gone.
pub fn factors_are_loaded_once(f: &Function) -> Kept {
    if f.is_cuda() { Ok(()) } else { nothing_is_unused(f) }
}

pub fn one_loop_has_all(f: &Function) -> Kept {
    let is_all = |id| matches!(f.body[..], [Stmt { kind: Kind::Loop(own, _), .. }] if own == id);
    require(f.persistent.is_none_or(is_all), "a persistent block does something only once")
}

pub fn no_dots(f: &Function) -> Kept {
    none(f, "a dot is left", |kind| defines(f, kind, |op| matches!(op, Op::Dot { .. })))
}

pub fn no_reductions(f: &Function) -> Kept {
    none(f, "a reduction is left", |kind| defines(f, kind, |op| matches!(op, Op::Reduce { .. })))
}

pub fn copies_are_spread(f: &Function) -> Kept {
    let (mut open, mut committed) = (false, true);
    for kind in in_order(f) {
        match kind {
            Kind::Copy { to, .. } => {
                require(f.is_cuda() && f.idle_digits(&to.axes).is_some(), "a copy has no layout")?;
                open |= f.buffers[to.buffer].is_pipelined();
            }
            Kind::Sync(Sync::Commit) => open = false,
            Kind::Sync(Sync::AwaitGroups(_)) => committed &= !open,
            _ => {}
        }
    }
    require(committed && !open, "a pipelined copy is in no group")
}

pub fn loads_are_together(f: &Function) -> Kept {
    let all = in_order(f);
    let pins = all.windows(2).filter(|pair| *pair[1] == Kind::Sync(Sync::IssueLoads));
    require(
        pins.into_iter().all(|pair| f.tensor_load(pair[0]).is_some()),
        "a batch of loads is torn",
    )
}

/// Each buffer has room, and nothing else is written there between its own writes and its reads.
pub fn buffers_are_apart(f: &Function) -> Kept {
    let place = |id: BufferId| f.buffers[id].shared().map(|shared| shared.place.clone());
    let meet = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
    let mut intact: Vec<(BufferId, Range<usize>)> = Vec::new();
    for (access, writes) in in_order(f).into_iter().flat_map(|kind| f.accesses(kind)) {
        let (Some(own), buffer) = (place(access.buffer), &f.buffers[access.buffer]) else {
            continue;
        };
        let last = buffer.dims.iter().zip(&buffer.strides).map(|pair| match pair {
            (Size::Static(dim), Stride::Static(stride)) => (dim - 1) * stride,
            _ => usize::MAX,
        });
        let bytes = last.fold(1, usize::saturating_add).saturating_mul(buffer.dtype.size());
        require(bytes <= own.len() && own.start % 16 == 0, "a buffer lacks room")?;
        if f.ring_of(access.buffer).is_some() {
            let others = f.buffers.iter().filter(|other| other.0 != access.buffer);
            let mut others = others.filter_map(|(id, _)| place(id));
            require(!others.any(|other| meet(&other, &own)), "a ring shares its memory")?;
        } else if writes {
            intact.retain(|other| !meet(&other.1, &own));
            intact.push((access.buffer, own));
        } else {
            require(
                intact.iter().any(|other| other.0 == access.buffer),
                "a buffer is overwritten in use",
            )?;
        }
    }
    Ok(())
}

/// What has been copied, or sent to a peer, is awaited before it is read.
pub fn reads_are_ordered(f: &Function) -> Kept {
    // For each buffer, what its last write still lacks, the next step last.
    let mut lacks: HashMap<BufferId, Vec<Sync>> = HashMap::new();
    let mut peers_run = false;
    for kind in in_order(f).into_iter().filter(|_| f.is_cuda()) {
        let done: &[Sync] = match kind {
            Kind::Sync(Sync::Cluster) => &[Sync::Block, Sync::Cluster],
            Kind::LastBlock { .. } => &[Sync::Block],
            Kind::Sync(sync) => std::slice::from_ref(sync),
            _ => &[],
        };
        peers_run |= done.contains(&Sync::Cluster) || done.contains(&Sync::AwaitPeers);
        lacks.retain(|_, steps| {
            steps.pop_if(|step| done.contains(step));
            !steps.is_empty()
        });
        for (access, writes) in f.accesses(kind).into_iter().filter(|at| is_shared(f, at.0)) {
            match kind {
                _ if f.buffers[access.buffer].is_pipelined() => {}
                Kind::Copy { .. } => {
                    _ = lacks.insert(access.buffer, vec![Sync::Block, Sync::AwaitCopies])
                }
                _ if writes && access.peer.is_some() => {
                    require(peers_run, "a peer is written before it runs")?;
                    lacks.insert(access.buffer, vec![Sync::Cluster]);
                }
                _ if !writes => {
                    require(!lacks.contains_key(&access.buffer), "a read lacks its barrier")?
                }
                _ => {}
            }
        }
    }
    Ok(())
}

pub fn only_weights_are_early(f: &Function) -> Kept {
    let wait = Kind::Sync(Sync::AwaitPredecessor);
    if !f.producer.is_empty() {
        only_weights_are_early(&f.as_producer())?;
    }
    let early = in_order(f).into_iter().take_while(|kind| f.options.dependent && **kind != wait);
    let mut accesses = early.flat_map(|kind| f.accesses(kind));
    let may_be_early = |access: &Access| is_shared(f, access) || f.is_weights(access.buffer);
    require(accesses.all(|access| may_be_early(access.0)), "a tensor is touched before the wait")
}

/// A warp may skip only stores that it would have masked.
pub fn skipped_stores_are_masked(f: &Function) -> Kept {
    none(f, "a warp skips a store that it must make", |kind| {
        let Kind::IfLess(low, high, body) = kind else { return false };
        let (axes, mut masked) = (f.axes_of(&(high.clone() - low.clone())), true);
        walk(body, &mut |stmt| {
            if let Kind::Store(to, _) | Kind::Atomic { to, .. } = &stmt.kind {
                masked &= axes.iter().all(|axis| to.axes.contains(axis) && !is_shared(f, to));
            }
        });
        !masked
    })
}

pub fn blocks_can_be_resident(f: &Function) -> Kept {
    let most = f.options.target.max_resident_blocks(f.launched_threads());
    let fits = f.resident_blocks.is_some_and(|blocks| (1..=most).contains(&blocks));
    require(fits || !f.is_cuda(), "the resident blocks don't fit")
}
