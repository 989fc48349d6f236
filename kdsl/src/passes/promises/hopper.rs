//! What the passes for Hopper promise.

use std::collections::HashSet;

use super::{Kept, in_order, require};
use crate::ir::{Atom, Function, Kind, Op, RingId, RingOp, Stmt, Sync, Wgmma};

/// The limits that `cuda.h` gives for a tensor map.
pub fn maps_suit_tma(f: &Function) -> Kept {
    let suits = |map: &crate::TensorMap| {
        let mut dimensions: Vec<_> = map.sides.iter().map(|side| side.0).collect();
        dimensions.sort_unstable();
        dimensions.into_iter().eq(0..f.params[map.param].rank)
            && map.sides.iter().all(|side| (1..=256).contains(&side.1))
            && [32, 64, 128].contains(&map.swizzle)
    };
    require(f.maps.iter().all(suits), "TMA can't take a map")
}

/// Each side touches a ring's memory only while it holds the slot, and the producer only fetches.
pub fn slots_are_held_in_use(f: &Function) -> Kept {
    if f.producer.is_empty() {
        return require(f.rings.len() == 0, "a ring has no producer");
    }
    let producer = f.as_producer();
    for (is_producer, side) in [(true, &producer), (false, f)] {
        let mut held = HashSet::new();
        for kind in in_order(side) {
            let is_its_own = match *kind {
                Kind::TmaLoad(_)
                | Kind::Sync(Sync::Ring(_, RingOp::Claim | RingOp::Drain) | Sync::AwaitFinish(_)) => {
                    is_producer
                }
                Kind::Def(id) => !is_producer || f.values[id].axes.is_empty(),
                Kind::Loop(..) | Kind::IfLess(..) | Kind::Sync(Sync::Ring(_, RingOp::Next)) => true,
                _ => !is_producer,
            };
            require(is_its_own, "one side does the other's work")?;
            let is_in_order = match *kind {
                Kind::Sync(Sync::Ring(ring, RingOp::Claim | RingOp::Await)) => held.insert(ring),
                Kind::Sync(Sync::Ring(ring, RingOp::Next)) if is_producer => held.remove(&ring),
                Kind::Sync(Sync::Ring(ring, RingOp::Release)) => held.remove(&ring),
                Kind::TmaLoad(ref load) => f.ring_of(load.to).is_some_and(|it| held.contains(&it)),
                _ => (f.accesses(kind).iter())
                    .all(|access| f.ring_of(access.0.buffer).is_none_or(|it| held.contains(&it))),
            };
            require(is_in_order, "a slot is used while the other side has it")?;
        }
        require(held.is_empty(), "a slot is never handed over")?;
    }
    Ok(())
}

/// A product in flight, and how many slots each ring has moved on since it started.
type Started<'a> = (&'a Wgmma, Vec<RingId>);

/// Simulates the first two iterations of each loop, and checks that nothing touches the operands of
/// a `wgmma` in flight.
pub fn products_are_awaited(f: &Function) -> Kept {
    if !f.is_hopper() {
        return Ok(());
    }
    require(f.producer.is_empty() || !f.waits_for_cluster(), "a barrier lacks the producer")?;
    let mut flight = Vec::new();
    play(f, &f.body, None, &mut flight)?;
    require(flight.is_empty(), "a product is never waited for")
}

fn play<'a>(
    f: &Function,
    body: &'a [Stmt],
    trip: Option<(Atom, i64)>,
    flight: &mut Vec<Started<'a>>,
) -> Kept {
    for Stmt { kind, .. } in body {
        let rings = |product: &Wgmma| -> Vec<_> {
            product.matrices().map(|matrix| f.ring_of(matrix.start.buffer)).collect()
        };
        let disturbs = |(product, passed): &Started<'_>| {
            let is_behind = |ring, by: usize| {
                rings(product).contains(&Some(ring))
                    && passed.iter().filter(|it| **it == ring).count() == by
            };
            match *kind {
                Kind::Wgmma(_) => false,
                Kind::Sync(Sync::Ring(ring, RingOp::Release)) => is_behind(ring, 0),
                Kind::Sync(Sync::Ring(ring, RingOp::ReleasePrevious)) => is_behind(ring, 1),
                Kind::Sync(Sync::Block | Sync::Cluster) => rings(product).contains(&None),
                Kind::Def(id) => product.vars().any(|var| f.values[id].op == Op::Get(var)),
                _ => product.vars().any(|var| kind.target() == Some(var)),
            }
        };
        require(!flight.iter().any(disturbs), "a product's operand is touched in flight")?;
        match kind {
            Kind::Wgmma(product) => flight.push((product, Vec::new())),
            Kind::AwaitWgmma { left, .. } => _ = flight.drain(..flight.len().saturating_sub(*left)),
            Kind::Sync(Sync::Ring(ring, RingOp::Next)) => {
                flight.iter_mut().for_each(|it| it.1.push(*ring))
            }
            Kind::Loop(id, inner) => {
                let steps = [0, f.loops[*id].step as i64].map(|step| Some((Atom::Step(*id), step)));
                steps.into_iter().try_for_each(|trip| play(f, inner, trip, flight))?;
            }
            Kind::IfLess(low, high, _)
                if let Some((counter, step)) = trip
                    && (high.clone() - low.clone())
                        .substitute(|atom| (atom == counter).then(|| step.into()))
                        .as_constant()
                        .is_some_and(|slack| slack <= 0) => {}
            _ => kind.body().map_or(Ok(()), |inner| play(f, inner, trip, flight))?,
        }
    }
    Ok(())
}
