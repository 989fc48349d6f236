//! Software pipelining: moves the `wgmma` that ends an iteration to just after the next iteration's
//! first, so that the arithmetic between the two overlaps it. In attention that is the softmax:
//!
//! ```text
//! for trip { start s = q·k; p = softmax(s); start o += p·v }
//! for trip { start s = q·k; unless first { start o += p·v }; p = softmax(s) }; start o += p·v
//! ```
//!
//! The accumulators see the same operations in the same order, so no result changes.

use super::rebuild;
use crate::{
    build::{Builder, Result},
    ir::{Function, Kind, LoopId, Op, OperandA, RingOp, Stmt, Sync, VarId, Wgmma, contains},
};

pub fn run(f: Function) -> Result<Function> {
    if f.producer.is_empty() {
        return Ok(f);
    }
    rebuild(f, |b, kind, _| {
        match kind {
            Kind::Loop(id, body) if let Some(found) = find(&b.f, id, &body) => {
                defer(b, id, body, found)?
            }
            kind => b.push(kind),
        }
        Ok(false)
    })
}

/// The statements that move: the wait for the slot, the `wgmma`, the slot's release, and the step
/// to the next.
const TAIL: usize = 4;

/// The last product's first operand, and the position that the product moves to.
fn find(f: &Function, id: LoopId, body: &[Stmt]) -> Option<(VarId, usize)> {
    let (head, [wait, product, release, next]) = body.split_last_chunk::<TAIL>()?;
    let Kind::Sync(Sync::Ring(ring, RingOp::Await)) = wait.kind else { return None };
    let Kind::Wgmma(Wgmma { var, a: OperandA::Registers(left), ref b, .. }) = product.kind else {
        return None;
    };
    let first = head.iter().position(|stmt| matches!(stmt.kind, Kind::Wgmma(_)))?;
    let hands_back = |stmt: &&Stmt| {
        matches!(stmt.kind, Kind::Sync(Sync::Ring(_, RingOp::Release | RingOp::Next)))
    };
    let place = first + 1 + head[first + 1..].iter().take_while(hands_back).count();
    let touches = |kind: &Kind| {
        [Some(var), Some(left)].contains(&kind.target())
            || matches!(*kind, Kind::Def(id) if f.values[id].op == Op::Get(var))
    };
    let fits = f.persistent != Some(id)
        && f.loops[id].stride.is_none()
        && f.ring_of(b.start.buffer) == Some(ring)
        && f.rings[ring].slots > 1
        && [&release.kind, &next.kind]
            == [RingOp::Release, RingOp::Next]
                .map(|turn| Kind::Sync(Sync::Ring(ring, turn)))
                .each_ref()
        && !head[..place].iter().any(|stmt| contains(stmt, &touches))
        && !head.iter().any(|stmt| matches!(stmt.kind, Kind::Declare(own, _) if own == var));
    fits.then_some((left, place))
}

fn defer(
    b: &mut Builder,
    id: LoopId,
    mut body: Vec<Stmt>,
    (left, place): (VarId, usize),
) -> Result<()> {
    let tail = body.split_off(body.len() - TAIL);
    for stmt in &mut body {
        // The operand now lasts from one iteration to the next.
        if let Kind::Declare(var, value) = stmt.kind
            && var == left
        {
            let zero = b.def(Op::Const(0), b.f.vars[left].dtype, &[])?;
            b.push(Kind::Declare(left, zero));
            stmt.kind = Kind::Update { var, op: None, value };
        }
    }
    body.insert(place, Stmt { kind: Kind::after_first_trip(id, tail.clone()), at: tail[1].at });
    b.f.loops[id].peeled = true;
    b.push(Kind::Loop(id, body));
    b.extend(b.f.if_any_trip(id, tail));
    Ok(())
}
