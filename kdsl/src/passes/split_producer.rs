//! Warp specialisation: moves TMA's loads to a producer, one thread of an extra warpgroup, which
//! runs the kernel's loops and conditions with nothing else in them. The kernel's own threads
//! become its consumers.
//!
//! ```text
//! producer:  for trip { claim a slot; load x; load w; next }
//! consumers: for trip { await the slot; uses of x and w; release it; next }
//! ```
//!
//! Copies that are used over the same statements share a ring of slots. A ring keeps its position
//! when a loop ends, so nothing drains between one tile and the next.

use super::prune;
use crate::{
    DType, Size,
    build::{Builder, Result},
    ir::{
        BufferId, Function, Kind, Ring, RingId, RingOp, Shared, Stmt, Sync, TmaLoad, WARPGROUP,
        contains,
    },
};

pub fn run(mut f: Function) -> Result<Function> {
    let is_tma_load = |kind: &Kind| matches!(kind, Kind::TmaLoad(_));
    let Some(&Stmt { at, .. }) = f.body.iter().find(|stmt| contains(stmt, &is_tma_load)) else {
        return Ok(f);
    };
    let body = std::mem::take(&mut f.body);
    let mut b = Builder::new(f, at);
    let (mut producer, mut consumers) = split(&mut b, body)?;
    let (blocks, threads) = (*b.f.resident_blocks.get_or_insert(1), b.f.threads + WARPGROUP);
    if blocks > b.f.options.target.max_resident_blocks(threads) {
        return b.limit(format!(
            "{blocks} resident blocks of {threads} threads, counting the producer's, don't fit on \
             an SM; lower `resident_blocks`"
        ));
    }
    let shared_with_peers = b.f.rings.iter().filter(|(_, ring)| ring.multicast);
    producer.extend(shared_with_peers.map(|(id, _)| turn(id, RingOp::Drain, at)));
    let finished = barriers(&mut b, 1)?;
    b.f.buffers[finished].name = Some("finished");
    producer.push(Stmt { kind: Kind::Sync(Sync::AwaitFinish(finished)), at });
    consumers.push(Stmt { kind: Kind::Sync(Sync::Finish(finished)), at });
    let producer = prune::run(Function { body: producer, ..b.f.clone() })?.body;
    prune::run(Function { body: consumers, producer, ..b.f })
}

fn turn(ring: RingId, turn: RingOp, at: crate::Location) -> Stmt {
    Stmt { kind: Kind::Sync(Sync::Ring(ring, turn)), at }
}

/// A ring, and the positions in its body of its TMA loads, and of its first and its last use.
struct Group {
    ring: RingId,
    loads: Vec<usize>,
    uses: [usize; 2],
}

/// The producer's body, and the consumers'.
fn split(b: &mut Builder, body: Vec<Stmt>) -> Result<(Vec<Stmt>, Vec<Stmt>)> {
    let groups = group(b, &body)?;
    let (mut producer, mut consumers) = (Vec::new(), Vec::new());
    for (position, mut stmt) in body.into_iter().enumerate() {
        let at = stmt.at;
        let turns = |step: RingOp, is_due: &dyn Fn(&Group) -> bool| {
            let due = groups.iter().filter(|group| is_due(group));
            due.map(|group| turn(group.ring, step, at)).collect::<Vec<_>>()
        };
        if matches!(stmt.kind, Kind::TmaLoad(_)) {
            producer.extend(turns(RingOp::Claim, &|group| group.loads.first() == Some(&position)));
            producer.push(stmt);
            producer.extend(turns(RingOp::Next, &|group| group.loads.last() == Some(&position)));
            continue;
        }
        let mut ahead = stmt.clone();
        if let (Some(own), Some(inner)) = (ahead.kind.body_mut(), stmt.kind.body_mut()) {
            (*own, *inner) = split(b, std::mem::take(inner))?;
        }
        let has_work = contains(&ahead, &|kind| matches!(kind, Kind::TmaLoad(_)));
        producer.extend((has_work || is_scalar(&b.f, &ahead.kind)).then_some(ahead));
        consumers.extend(turns(RingOp::Await, &|group| group.uses[0] == position));
        consumers.push(stmt);
        for step in [RingOp::Release, RingOp::Next] {
            consumers.extend(turns(step, &|group| group.uses[1] == position));
        }
    }
    Ok((producer, consumers))
}

fn is_scalar(f: &Function, kind: &Kind) -> bool {
    matches!(*kind, Kind::Def(id) if f.values[id].axes.is_empty())
}

/// Makes the rings for the TMA loads directly in this body.
fn group(b: &mut Builder, body: &[Stmt]) -> Result<Vec<Group>> {
    let mut groups: Vec<Group> = Vec::new();
    for (position, stmt) in body.iter().enumerate() {
        let Kind::TmaLoad(TmaLoad { to, slots, multicast, .. }) = stmt.kind else { continue };
        let uses = uses(&b.f, body, to);
        let at = match groups.iter().position(|group| group.uses == uses) {
            Some(at) => at,
            None => {
                let barriers = barriers(b, 2 * slots)?;
                let ring = b.f.rings.push(Ring { slots, buffers: Vec::new(), barriers, multicast });
                groups.push(Group { ring, loads: Vec::new(), uses });
                groups.len() - 1
            }
        };
        groups[at].loads.push(position);
        let ring = &mut b.f.rings[groups[at].ring];
        ring.buffers.push(to);
        ring.multicast |= multicast;
    }
    Ok(groups)
}

/// The first and the last statement that read the buffer. A run of products counts as one.
fn uses(f: &Function, body: &[Stmt], buffer: BufferId) -> [usize; 2] {
    let reads = |kind: &Kind| f.accesses(kind).iter().any(|access| access.0.buffer == buffer);
    let uses = |stmt: &Stmt| contains(stmt, &reads);
    let first = body.iter().position(uses).expect("a copy that nothing reads is pruned");
    let last = body.iter().rposition(uses).unwrap_or(first);
    let is_product = |stmt: &&Stmt| matches!(stmt.kind, Kind::Wgmma(_));
    let before = body[..=first].iter().rev().take_while(is_product).skip(1).count();
    [first - before, last + body[last..].iter().take_while(is_product).skip(1).count()]
}

fn barriers(b: &mut Builder, count: usize) -> Result<BufferId> {
    let shared = Shared { axes: vec![b.axis(Size::Static(count))?], ..Shared::default() };
    Ok(b.shared_buffer(DType::I64, shared)?.buffer)
}
