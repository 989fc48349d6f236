//! Refuses a store that two blocks would both make, and code that only some blocks of a cluster
//! would run. Only the finished trace has all the cuts, and the cluster.

use crate::{
    Error, Size,
    build::Result,
    ir::{Access, Cuts, Function, Id, Kind, Stmt, walk},
};

pub fn run(f: Function) -> Result<Function> {
    let several = f.grid.iter().filter(|(_, (cut, _))| match cut.extent {
        Size::Static(extent) => extent > cut.piece,
        Size::Dim { .. } => true,
    });
    check(&f, &f.body, several.fold(0, |cuts, (id, _)| cuts | 1 << id.index()), 0)?;
    Ok(f)
}

/// `running` are the cuts along which every block runs `body`; along `finished`, only the last.
fn check(f: &Function, body: &[Stmt], running: Cuts, finished: Cuts) -> Result<()> {
    let cuts_of = |access: &Access| access.index.iter().fold(0, |cuts, at| cuts | f.cuts_of(at));
    let name = |cuts: Cuts| {
        let cut = f.grid.iter().find(|(id, _)| cuts >> id.index() & 1 == 1);
        let name = cut.and_then(|(_, cut)| cut.1);
        name.map_or("an axis cut into blocks".into(), |name| format!("axis `{name}`"))
    };
    for stmt in body {
        let fail = |message: String| Err(Error::Invalid { message, at: Some(stmt.at) });
        match &stmt.kind {
            Kind::Store(access, value) if f.buffers[access.buffer].shared().is_none() => {
                let (varies, uses) = (cuts_of(access), f.values[*value].cuts);
                if running & !varies != 0 {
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
                require_no_cluster(f, body)?;
                check(f, body, running & !cuts, *cuts)?;
            }
            Kind::IfLess(..) if f.cluster > 1 => {
                return fail(
                    "a cluster's blocks wait for each other, so use `select`, not `when`".into(),
                );
            }
            kind => kind.body().map_or(Ok(()), |body| check(f, body, running, finished))?,
        }
    }
    Ok(())
}

/// One block of a cluster runs `last_block`, without its peers' shares and without their barriers.
fn require_no_cluster(f: &Function, body: &[Stmt]) -> Result<()> {
    let mut found = None;
    walk(body, &mut |stmt| {
        let tiles = f.reads(&stmt.kind).into_iter().flat_map(|read| &f.values[read.0].axes);
        let mut axes = f.accesses(&stmt.kind).into_iter().flat_map(|at| &at.0.axes).chain(tiles);
        found = found.or(axes.find(|&&axis| f.axes[axis].cluster).map(|&axis| (axis, stmt.at)));
    });
    let Some((axis, at)) = found else { return Ok(()) };
    let axis = f.axes[axis].name.map_or("an axis here".into(), |name| format!("axis `{name}`"));
    let message = format!(
        "a cluster shares {axis}, but only one of its blocks runs `last_block`; make a new axis \
         for the dimension"
    );
    Err(Error::Invalid { message, at: Some(at) })
}
