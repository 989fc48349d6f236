//! Spreads each staged copy over all threads, and issues a pipelined loop's copies some iterations
//! ahead.
//!
//! With three stages:
//!
//! ```text
//! for trip in 0..2 { copy(trip); commit }
//! for trip in 0..trips { await all but 1 group; barrier; copy(trip + 2); commit; body }
//! barrier
//! ```
//!
//! The one barrier both publishes this iteration's copy and frees the slot that the last iteration
//! read.

mod look_ahead;

use super::{prune, rebuild};
use crate::{
    build::{Builder, Operand, Result, Rewrite},
    ir::{
        Access, Affine, Atom, Binary, Function, Kind, Loop, LoopId, Op, Range, Stmt, Sync, ValueId,
        VarId, has_exit, put_exits_last,
    },
};

pub fn run(f: Function) -> Result<Function> {
    let f = rebuild(f, |b, kind, _| {
        match kind {
            Kind::Copy { to, from } if !b.f.buffers[to.buffer].is_pipelined() => copy(b, to, from)?,
            Kind::Loop(id, body) if b.f.loops[id].stages > 1 => pipeline(b, id, body)?,
            kind => b.push(kind),
        }
        Ok(false)
    })?;
    // A gather's indices are left unused on their first layout.
    prune::run(f)
}

fn copy(b: &mut Builder, to: Access, from: Access) -> Result<()> {
    let vector = if b.f.is_cuda() { 16 / b.f.buffers[to.buffer].dtype.size() } else { b.f.lanes() };
    let spread = b.spread(&to.axes, vector)?;
    let (to, from) = (b.relayout(to, &spread)?, b.relayout(from, &spread)?);
    if b.f.is_cuda() {
        b.tile_axes(spread)?;
        b.push(Kind::Copy { to, from });
    } else {
        let value = b.load(from)?;
        b.push(Kind::Store(to, value));
    }
    Ok(())
}

fn pipeline(b: &mut Builder, id: LoopId, body: Vec<Stmt>) -> Result<()> {
    let ahead = |stmt: &Stmt| matches!(&stmt.kind, Kind::Copy { to, .. } if b.f.buffers[to.buffer].is_pipelined());
    let (copies, mut rest): (Vec<_>, Vec<_>) = body.into_iter().partition(ahead);
    if copies.is_empty() {
        b.push(Kind::Loop(id, rest));
        return Ok(());
    }
    let (at, Loop { step, stages, name, .. }) = (b.at, b.f.loops[id].clone());
    let spread = b.nested(|b| {
        copies.into_iter().try_for_each(|stmt| {
            b.at = stmt.at;
            let Kind::Copy { to, from } = stmt.kind else { return Ok(()) };
            copy(b, to, from)
        })
    })?;
    let (copies, relayouts): (Vec<_>, _) =
        spread.into_iter().partition(|stmt| matches!(stmt.kind, Kind::Copy { .. }));
    let indices = look_ahead::extract(&b.f, id, &copies, &mut rest, relayouts)?;
    b.extend(indices.fixed);
    b.at = at;
    let fetch = (&copies[..], &indices.changing[..]);
    let lead = (stages - 1) * step;
    let first = b.f.loops.push(Loop { name, ..Loop::new(lead.into(), step) });
    let prologue = b.nested(|b| start_copies(b, id, fetch, Atom::Step(first).into(), None))?;
    b.push(Kind::Loop(first, prologue));
    let rotation = Rotation::replace_remainder(b, stages, &copies[0], &mut rest)?;
    let mut body = b.nested(|b| {
        b.push(Kind::Sync(Sync::AwaitGroups(stages - 2)));
        b.push(Kind::Sync(Sync::Block));
        let free = rotation.map(|rotation| rotation.slot(b, rotation.free));
        start_copies(b, id, fetch, Affine::from(Atom::Step(id)) + lead, free)?;
        b.extend(rest);
        b.at = at;
        rotation.map_or(Ok(()), |rotation| rotation.advance(b))
    })?;
    put_exits_last(&mut body);
    // A loop that ends early leaves copies in flight, to memory that may be used again.
    let drain = has_exit(&body).then_some(Kind::Sync(Sync::AwaitCopies));
    b.push(Kind::Loop(id, body));
    drain.into_iter().for_each(|wait| b.push(wait));
    b.push(Kind::Sync(Sync::Block));
    Ok(())
}

/// The slot that an iteration reads and the one that it fills, as variables. Counting takes fewer
/// instructions than a remainder, unless that is by a power of two.
#[derive(Clone, Copy)]
struct Rotation {
    current: VarId,
    free: VarId,
    stages: usize,
}

impl Rotation {
    /// Has `body` take its slot from a variable, where it was traced as `iteration % stages`.
    fn replace_remainder(
        b: &mut Builder,
        stages: usize,
        copy: &Stmt,
        body: &mut Vec<Stmt>,
    ) -> Result<Option<Self>> {
        let Kind::Copy { to, .. } = &copy.kind else { return Ok(None) };
        let slot = to.index[0].as_value().filter(|_| !stages.is_power_of_two());
        let Some((slot, &Op::Binary(_, trip, _))) = slot.map(|id| (id, &b.f.values[id].op)) else {
            return Ok(None);
        };
        let mut counter = |name, start: usize| {
            let var = b.declare(&[], Operand::Int(start as i64))?;
            b.f.vars[var].name = Some(name);
            Ok(var)
        };
        let (current, free) = (counter("slot", 0)?, counter("free_slot", stages - 1)?);
        body.retain(|stmt| stmt.kind != Kind::Def(trip));
        b.f.values[slot].op = Op::Get(current);
        Ok(Some(Self { current, free, stages }))
    }

    fn slot(self, b: &mut Builder, var: VarId) -> Affine {
        let slot = b.read(var);
        b.f.values[slot].range = Range { low: 0, high: self.stages as i64 - 1 };
        Atom::Value(slot).into()
    }

    fn advance(self, b: &mut Builder) -> Result<()> {
        let done = b.read(self.current);
        b.update(self.free, None, done.into())?;
        let is_last = b.binary(Binary::Eq, done.into(), Operand::Int(self.stages as i64 - 1))?;
        let next = b.binary(Binary::Add, done.into(), Operand::Int(1))?;
        let next = b.select(is_last.into(), Operand::Int(0), next.into())?;
        b.update(self.current, None, next.into())
    }
}

/// Starts the copies of the iteration that begins at `step`, if there is such an iteration, as one
/// group.
fn start_copies(
    b: &mut Builder,
    id: LoopId,
    (copies, indices): (&[Stmt], &[ValueId]),
    step: Affine,
    slot: Option<Affine>,
) -> Result<()> {
    let (at, mut rewrite) = (b.at, Rewrite::of_trip(id, step.clone()));
    let body = b.nested(|b| {
        let slot = slot.map_or_else(|| b.slot(id, step.clone()), Ok)?;
        b.at = copies[0].at;
        indices.iter().try_for_each(|&index| rewrite.repeat(b, index).map(drop))?;
        for stmt in copies {
            let Kind::Copy { to, from } = &stmt.kind else { continue };
            b.at = stmt.at;
            let (mut to, from) = (rewrite.access(b, to)?, rewrite.access(b, from)?);
            to.index[0] = slot.clone();
            b.push(Kind::Copy { to, from });
        }
        Ok(())
    })?;
    b.at = at;
    let len = b.f.loops[id].len.clone();
    if b.f.at_most(&(step.clone() + 1i64), &len) {
        b.extend(body);
    } else {
        b.push(Kind::IfLess(step, len, body));
    }
    b.push(Kind::Sync(Sync::Commit));
    Ok(())
}
