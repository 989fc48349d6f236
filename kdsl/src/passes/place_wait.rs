//! Puts a dependent launch's wait before its first access to anything but weights.

use crate::{
    build::Result,
    ir::{Function, Kind, Stmt, Sync, contains},
};

pub fn run(mut f: Function) -> Result<Function> {
    if f.options.dependent {
        let mut body = std::mem::take(&mut f.body);
        let wait = Kind::Sync(Sync::AwaitPredecessor);
        match f.producer.first().map(|first| Stmt { kind: wait.clone(), at: first.at }) {
            // Each role touches tensors, and no wait with a time limit may begin before this one.
            Some(wait) => {
                [&mut f.producer, &mut body].into_iter().for_each(|it| it.insert(0, wait.clone()))
            }
            None => place(&f, &mut body, wait),
        }
        f.body = body;
    }
    Ok(f)
}

/// Whether the statement touches a tensor that is weights, or else one that isn't.
fn touches(f: &Function, stmt: &Stmt, weights: bool) -> bool {
    contains(stmt, &|kind| {
        let mut buffers = f.accesses(kind).into_iter().map(|access| access.0.buffer);
        buffers.any(|id| f.buffers[id].shared().is_none() && f.is_weights(id) == weights)
    })
}

fn place(f: &Function, body: &mut Vec<Stmt>, wait: Kind) {
    let Some(first) = body.iter().position(|stmt| touches(f, stmt, false)) else { return };
    let at = body[first].at;
    // A loop that begins with its weights waits in its first iteration, once those are in flight.
    if let Kind::Loop(id, inner) = &mut body[first].kind
        && f.range(&f.loops[*id].len).low > 0
        && inner
            .iter()
            .take_while(|stmt| !touches(f, stmt, false))
            .any(|stmt| touches(f, stmt, true))
    {
        let once = Kind::in_first_trip(*id, vec![Stmt { kind: wait, at }]);
        return place(f, inner, once);
    }
    body.insert(first, Stmt { kind: wait, at });
}
