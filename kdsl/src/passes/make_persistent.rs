//! Makes each block of a `persistent` kernel loop over the blocks of the grid.
//!
//! The body becomes that of a loop, so the later passes order one tile's use of shared memory
//! against the next one's, and a producer runs ahead into the next tile.

use crate::{
    MAX_DIM,
    build::Result,
    ir::{Function, Kind, Loop, Stmt},
};

pub fn run(mut f: Function) -> Result<Function> {
    let applies = f.wants_persistence && f.is_cuda() && f.strided.is_none() && f.real_cuts() != 0;
    let Some(&Stmt { at, .. }) = f.body.first().filter(|_| applies) else { return Ok(f) };
    // Only the launch knows its length, so this is an upper bound.
    let id = f.loops.push(Loop::new(MAX_DIM.into(), 1));
    f.body = vec![Stmt { kind: Kind::Loop(id, std::mem::take(&mut f.body)), at }];
    f.persistent = Some(id);
    Ok(f)
}
