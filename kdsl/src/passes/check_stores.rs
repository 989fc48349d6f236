//! Refuses a store that two blocks would both make, and code that only some blocks of a cluster
//! would run. Only the finished trace has all the cuts, and the cluster.

use crate::{
    Error,
    build::Result,
    ir::{AxisId, Cuts, Function, Kind, Op, RANK, Stmt, walk},
};

pub fn run(f: Function) -> Result<Function> {
    check(&f, &f.body, f.real_cuts(), None)?;
    Ok(f)
}

/// `running` are the cuts along which every block runs `body`; along `last_of`, only the last.
fn check(f: &Function, body: &[Stmt], running: Cuts, last_of: Option<Cuts>) -> Result<()> {
    let (is_last, finished) = (last_of.is_some() && running & RANK == 0, last_of.unwrap_or(0));
    let cuts_of = |access| f.cuts_of_access(access);
    let name = |cuts: Cuts| {
        if cuts == RANK {
            return "the axis that the cluster shares".into();
        }
        let cut = f.grid.iter().find(|(id, _)| cuts & id.bit() != 0);
        let name = cut.and_then(|(_, cut)| cut.1);
        name.map_or("an axis cut into blocks".into(), |name| format!("axis `{name}`"))
    };
    for stmt in body {
        let fail = |message: String| Err(Error::Invalid { message, at: Some(stmt.at) });
        match &stmt.kind {
            Kind::Store(access, value) | Kind::Atomic { to: access, value, .. }
                if f.buffers[access.buffer].shared().is_none() =>
            {
                let (varies, uses) = (cuts_of(access), f.values[*value].cuts);
                let is_atomic = matches!(stmt.kind, Kind::Atomic { .. });
                if is_atomic && f.cluster > 1 && !is_last && !f.varies_by_rank(access) {
                    return fail(
                        "every block of the cluster would make this same atomic; give it an axis \
                         that the cluster shares"
                            .into(),
                    );
                }
                if !is_atomic && running & !varies != 0 {
                    return fail(format!(
                        "every block along {} would make this same store; index it by that axis, \
                         or store from `last_block`",
                        name(running & !varies)
                    ));
                }
                if (varies | uses) & finished != 0 {
                    return fail(format!(
                        "this store depends on {}, but any block along it may be the last; \
                         make a new axis for the dimension",
                        name((varies | uses) & finished)
                    ));
                }
            }
            Kind::LastBlock { counter, cuts, body, .. } => {
                let wrong = (running & !cuts) ^ (cuts_of(counter) & running);
                if wrong != 0 {
                    return fail(format!(
                        "the counter's index must vary with the axes that aren't waited for, and \
                         with no others, which isn't so for {}",
                        name(wrong)
                    ));
                }
                let ranks = cuts_of(counter) & RANK;
                require_no_peers(f, body, ranks != 0)?;
                check(f, body, running & !cuts | ranks, Some(*cuts))?;
            }
            Kind::IfLess(..) if f.cluster > 1 => {
                return fail(
                    "a cluster's blocks wait for each other, so use `select`, not `when`".into(),
                );
            }
            Kind::LastTripIf(..) if f.cluster > 1 => {
                return fail(
                    "a cluster's blocks wait for each other, so none can leave a loop early".into(),
                );
            }
            kind => kind.body().map_or(Ok(()), |body| check(f, body, running, last_of))?,
        }
    }
    Ok(())
}

/// A block runs `last_block` without its peers and their barriers. Unless `each_rank` runs it, it
/// lacks their shares too.
fn require_no_peers(f: &Function, body: &[Stmt], each_rank: bool) -> Result<()> {
    let needed = |kind: &Kind| -> Vec<AxisId> {
        match *kind {
            Kind::Def(id) if each_rank => match &f.values[id].op {
                Op::Reduce { over, partial: false, .. } => over.clone(),
                _ => Vec::new(),
            },
            _ if each_rank => Vec::new(),
            _ => {
                let tiles = f.reads(kind).into_iter().flat_map(|read| &f.values[read.0].axes);
                f.accesses(kind)
                    .into_iter()
                    .flat_map(|at| &at.0.axes)
                    .chain(tiles)
                    .copied()
                    .collect()
            }
        }
    };
    let mut found = None;
    walk(body, &mut |stmt| {
        let shared = needed(&stmt.kind).into_iter().find(|&axis| f.axes[axis].cluster);
        found = found.or(shared.map(|axis| (axis, stmt.at)));
    });
    let Some((axis, at)) = found else { return Ok(()) };
    let axis = f.axes[axis].name.map_or("an axis here".into(), |name| format!("axis `{name}`"));
    let message = match each_rank {
        true => format!(
            "a cluster shares {axis}, but a block runs `last_block` without its peers; reduce \
             along it before"
        ),
        false => format!(
            "a cluster shares {axis}, but only one of its blocks runs `last_block`; make a new \
             axis for the dimension"
        ),
    };
    Err(Error::Invalid { message, at: Some(at) })
}
