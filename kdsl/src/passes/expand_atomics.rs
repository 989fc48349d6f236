//! Broadcasts an atomic's old value, through shared memory, from the thread that made it to the
//! others that hold the same element.

use super::rebuild;
use crate::{
    build::Result,
    ir::{Function, Kind},
};

pub fn run(f: Function) -> Result<Function> {
    rebuild(f, |b, kind, _| {
        let old = if let Kind::Atomic { old, .. } = kind { old } else { None };
        b.push(kind);
        if let Some(old) = old.filter(|&var| b.f.is_replicated(&b.f.vars[var].axes)) {
            let found = b.read(old);
            let shared = b.share(found, b.f.vars[old].axes.clone())?;
            b.f.buffers[shared.buffer].name = Some("found");
            let found = b.load(shared)?;
            b.update(old, None, found.into())?;
        }
        Ok(false)
    })
}
