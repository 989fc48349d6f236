//! Rewrites of the tile IR, one in each file. `compile.rs` has their order.

pub mod await_products;
pub mod check_stores;
pub mod choose_residency;
pub mod choose_transfers;
pub mod defer_products;
pub mod expand_atomics;
pub mod expand_dots;
pub mod expand_exchanges;
pub mod expand_reductions;
pub mod expand_stages;
pub mod hoist_loads;
pub mod lay_out_shared;
pub mod make_persistent;
mod masking;
pub mod place_barriers;
pub mod place_wait;
pub mod promises;
pub mod prune;
pub mod skip_idle_warps;
pub mod split_producer;
pub mod tile_products;

use crate::{
    build::{Builder, Result},
    ir::{Arena, Binary, Function, Kind, Op, Stmt, ValueId, VarId, walk},
};

/// How many times each tile is read.
fn count_reads(f: &Function) -> Arena<ValueId, usize> {
    let mut reads = f.values.table(0);
    walk(&f.body, &mut |stmt| f.reads(&stmt.kind).iter().for_each(|read| reads[read.0] += 1));
    reads
}

/// Rebuilds the function. `expand` is given each statement, with its body already rebuilt, and the
/// statement after it. It emits the replacement, and returns whether that replaces the next
/// statement too.
fn rebuild(
    mut f: Function,
    mut expand: impl FnMut(&mut Builder, Kind, Option<&Kind>) -> Result<bool>,
) -> Result<Function> {
    fn block(
        b: &mut Builder,
        body: Vec<Stmt>,
        expand: &mut impl FnMut(&mut Builder, Kind, Option<&Kind>) -> Result<bool>,
    ) -> Result<()> {
        let mut body = body.into_iter().peekable();
        while let Some(Stmt { mut kind, at }) = body.next() {
            if let Some(inner) = kind.body_mut() {
                *inner = b.nested(|b| block(b, std::mem::take(inner), expand))?;
            }
            b.at = at;
            if expand(b, kind, body.peek().map(|next| &next.kind))? {
                body.next();
            }
        }
        Ok(())
    }
    let body = std::mem::take(&mut f.body);
    let mut b = Builder::new(f, std::panic::Location::caller());
    block(&mut b, body, &mut expand)?;
    Ok(b.finish())
}

/// The variable of `acc += sum`, if that is the `next` statement and the sum's only use. The terms
/// can then go straight into the variable.
fn accumulator(f: &Function, sum: ValueId, reads: usize, next: Option<&Kind>) -> Option<VarId> {
    let &Kind::Update { var, op: Some(Binary::Add), value } = next? else { return None };
    (value == sum && reads == 1 && f.vars[var].axes.len() == f.values[sum].axes.len())
        .then_some(var)
}

/// Defines `value` here, as the variable's present value.
fn define_as(b: &mut Builder, value: ValueId, var: VarId) {
    b.f.vars[var].name = b.f.values[value].name.or(b.f.vars[var].name);
    b.f.values[value].op = Op::Get(var);
    b.push(Kind::Def(value));
}
