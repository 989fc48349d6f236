//! Lets a warp that holds no valid element skip the body of `last_block`.
//!
//! Invalid elements are otherwise computed like any other. In a launch's serial tail, the few warps
//! with valid rows would then compete for issue slots with warps whose results are discarded.

use std::collections::HashSet;

use crate::{
    build::Result,
    ir::{Atom, AxisId, Function, Kind, Less, Stmt, Sync, WARP, contains, walk},
};

pub fn run(mut f: Function) -> Result<Function> {
    let mut body = std::mem::take(&mut f.body);
    for stmt in &mut body {
        if let Kind::LastBlock { body, .. } = &mut stmt.kind {
            guard(&f, body);
        }
    }
    f.body = body;
    Ok(f)
}

fn guard(f: &Function, body: &mut Vec<Stmt>) {
    let guarded = |axis| {
        let conditions = f.validity(axis, None);
        let first = first_with_bounds(f, body, &conditions);
        (!conditions.is_empty() && only_stores_along(f, body, first, axis))
            .then_some((first, conditions))
    };
    let mut stored = Vec::new();
    walk(body, &mut |stmt| {
        if let (Kind::Store(to, _), true) = (&stmt.kind, stored.is_empty()) {
            stored.extend(to.axes.iter().copied().filter(|&axis| is_warp_uniform(f, axis)));
        }
    });
    match stored.into_iter().find_map(guarded) {
        Some((first, conditions)) => {
            for Less { low, high, .. } in conditions.iter().map(Less::cancelled) {
                let rest = body.split_off(first);
                body.push(Stmt { at: rest[0].at, kind: Kind::IfLess(low, high, rest) });
            }
        }
        None => body
            .iter_mut()
            .filter_map(|stmt| stmt.kind.body_mut())
            .for_each(|inner| guard(f, inner)),
    }
}

/// Whether all the threads of a warp hold the same single element of the axis.
fn is_warp_uniform(f: &Function, id: AxisId) -> bool {
    let axis = &f.axes[id];
    !axis.digits.is_empty()
        && axis.digits.iter().all(|digit| digit.stride.is_multiple_of(WARP))
        && (axis.registers(), axis.vector, axis.shifted) == (1, 1, false)
}

/// The first position in `body` at which the conditions' tiles exist. It is past the end if they
/// belong to a body further in.
fn first_with_bounds(f: &Function, body: &[Stmt], conditions: &[Less]) -> usize {
    let tests =
        conditions.iter().map(|less| Kind::IfLess(less.low.clone(), less.high.clone(), Vec::new()));
    let needed: Vec<_> =
        tests.flat_map(|test| f.reads(&test)).map(|read| Kind::Def(read.0)).collect();
    let steps = |id| conditions.iter().any(|less| less.slack().coefficient(Atom::Step(id)) != 0);
    let defines =
        |kind: &Kind| needed.contains(kind) || matches!(*kind, Kind::Loop(id, _) if steps(id));
    body.iter().rposition(|stmt| contains(stmt, &defines)).map_or(0, |at| at + 1)
}

/// Whether all that `body` does from `first` on is to store elements of `axis` to tensors.
fn only_stores_along(f: &Function, body: &[Stmt], first: usize, axis: AxisId) -> bool {
    let (mut own, mut holds) = (HashSet::new(), first < body.len());
    walk(&body[first..], &mut |stmt| {
        holds &= match &stmt.kind {
            Kind::Declare(var, _) => own.insert(*var),
            Kind::Store(to, _) => {
                to.axes.contains(&axis) && f.buffers[to.buffer].shared().is_none()
            }
            Kind::Sync(Sync::IssueLoads) => true,
            Kind::Sync(_) | Kind::Copy { .. } | Kind::Print(..) => false,
            Kind::Atomic { .. } | Kind::LastTripIf(..) => false,
            kind => kind.target().is_none_or(|var| own.contains(&var)),
        };
    });
    holds
}
