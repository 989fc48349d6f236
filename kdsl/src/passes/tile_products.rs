//! Finds the products that a CPU should compute with a register-tiled microkernel: a `dot`, or
//! `(a * b).sum(k)` where one factor is used for several sums.
//!
//! Taken one sum at a time, each multiplication needs two loads. A tile of 6 × 2 sums needs eight
//! for twelve. This pass gives the factors their layouts, and `lower/products.rs` makes the loops.

use std::collections::HashMap;

use super::{accumulator, count_reads, define_as, masking::mask, prune, rebuild};
use crate::{
    DType,
    build::{Builder, Operand, Result},
    ir::{
        Access, AxisId, Binary, BufferId, Function, Kind, Lanes, Op, Products, ValueId, VarId, walk,
    },
};

/// With fewer steps along k, a tile costs more to set up and put away than it saves.
const LEAST_STEPS: usize = 16;

pub fn run(f: Function) -> Result<Function> {
    if f.is_cuda() {
        return Ok(f);
    }
    let (reads, sources) = (count_reads(&f), staged_sources(&f));
    let unstaged = |access: Access| match sources.get(&access.buffer) {
        Some((to, from)) if *to == access => from.clone(),
        _ => access,
    };
    let f = rebuild(f, |b, kind, next| {
        let Kind::Def(id) = kind else {
            b.push(kind);
            return Ok(false);
        };
        let (given, axes) = (accumulator(&b.f, id, reads[id], next), b.f.values[id].axes.clone());
        let factors = match b.f.values[id].op.clone() {
            Op::Dot { a, b: view, k } if suits_dot(&b.f, &axes, k) => {
                // Converting a factor packs it, so a staged copy would only be copied again.
                let a = match b.f.values[a].op.clone() {
                    Op::Load(staged) if sources.contains_key(&staged.buffer) => {
                        b.load(unstaged(staged))?
                    }
                    _ => a,
                };
                of_dot(b, a, unstaged(view), k, &axes)?
            }
            Op::Reduce { op: Binary::Add, value, over, partial }
                if let (&[k], Op::Binary(Binary::Mul, x, y)) =
                    (&over[..], &b.f.values[value].op)
                    && reads[value] == 1
                    && suits_sum(&b.f, [*x, *y], k, id) =>
            {
                let factors = of_sum(b, [*x, *y], k)?;
                Factors { is_partial: partial, ..factors }
            }
            _ => {
                b.push(kind);
                return Ok(false);
            }
        };
        factors.sum(b, id, given)
    })?;
    prune::run(f)
}

/// For each staged copy of a tensor that doesn't change, where it goes and where it comes from.
fn staged_sources(f: &Function) -> HashMap<BufferId, (Access, Access)> {
    let (mut sources, mut written) = (HashMap::new(), Vec::new());
    walk(&f.body, &mut |stmt| match &stmt.kind {
        Kind::Copy { to, from } if f.is_read_only(from.buffer) => {
            sources.insert(to.buffer, (to.clone(), from.clone()));
        }
        Kind::Store(to, _) | Kind::Atomic { to, .. } => written.push(to.buffer),
        _ => {}
    });
    sources.retain(|buffer, _| !written.contains(buffer));
    sources
}

fn suits_dot(f: &Function, axes: &[AxisId], k: AxisId) -> bool {
    let has_vectors = f.vector_axis(axes).is_some() || f.axes[k].vector > 1;
    has_vectors
        && f.axes[k].span > Some(1)
        && axes.iter().chain([&k]).all(|&id| !f.axes[id].shifted)
}

fn suits_sum(f: &Function, factors: [ValueId; 2], k: AxisId, sum: ValueId) -> bool {
    let [a, b] = factors.map(|id| &f.values[id].axes);
    let kept = || a.iter().chain(b).filter(|&&axis| axis != k);
    let is_reused =
        |axis: &AxisId| a.contains(axis) != b.contains(axis) && f.axes[*axis].registers() > 1;
    let own = f.values[sum].axes.iter().filter(|&&axis| !kept().any(|&kept| kept == axis));
    f.values[sum].dtype == DType::F32
        && a.contains(&k)
        && b.contains(&k)
        && f.axes[k].registers() >= LEAST_STEPS
        && kept().any(is_reused)
        // `sum_to` moves its result, and is left to do so.
        && kept().all(|axis| f.values[sum].axes.contains(axis))
        && own.into_iter().all(|&axis| f.axes[axis].rest_of.is_some())
        && f.vector_axis(&[&a[..], b].concat()).is_some()
        && a.iter().chain(b).all(|&axis| !f.axes[axis].shifted)
}

struct Factors {
    tiles: [ValueId; 2],
    k: [AxisId; 2],
    lanes: Lanes,
    /// Whether the result keeps the lanes along k apart.
    is_partial: bool,
}

/// The factors of `(a * b).sum(k)`, which keep their layouts.
fn of_sum(b: &mut Builder, mut tiles: [ValueId; 2], k: AxisId) -> Result<Factors> {
    if b.f.axes[k].vector == 1 {
        tiles.sort_by_key(|&id| b.f.vector_axis(&b.f.values[id].axes).is_some());
        return Ok(Factors { tiles, k: [k; 2], lanes: Lanes::Columns, is_partial: false });
    }
    for tile in &mut tiles {
        *tile = mask(b, *tile, &[k], Operand::Int(0))?;
    }
    Ok(Factors { tiles, k: [k; 2], lanes: Lanes::AlongK, is_partial: false })
}

/// `axes` are those of the result.
fn of_dot(
    b: &mut Builder,
    a: ValueId,
    view: Access,
    k: AxisId,
    axes: &[AxisId],
) -> Result<Factors> {
    let a = b.cast(a, DType::F32)?;
    let load = |b: &mut Builder, layouts: &[AxisId]| {
        let view = b.relayout(view.clone(), layouts)?;
        b.load(view).and_then(|tile| b.cast(tile, DType::F32))
    };
    let Some(n) = b.f.vector_axis(axes) else {
        let right = load(b, &[])?;
        return of_sum(b, [a, right], k);
    };
    let lanes = b.f.lanes();
    let with_vector = |b: &mut Builder, id, vector| b.derive(id, |axis| axis.vector = vector);
    let is_along_k = b.f.pitch(&view, k) == Some(1);
    let (in_a, in_view) = (b.f.values[a].axes.contains(&n), view.axes.contains(&n));
    // The vectors of a load lie along memory.
    let along = with_vector(b, k, if is_along_k && !(in_a && in_view) { lanes } else { 1 });
    let (right, lanes) = if in_view && b.f.axes[along].vector > 1 {
        let column = with_vector(b, n, 1);
        let column = b.padded(column, lanes)?;
        (load(b, &[column, along])?, Lanes::Transposed(column))
    } else {
        (load(b, &[along])?, Lanes::Columns)
    };
    let (tiles, k) = if in_view { ([a, right], [k, along]) } else { ([right, a], [along, k]) };
    Ok(Factors { tiles, k, lanes, is_partial: false })
}

impl Factors {
    /// Adds the product to the `given` variable if it can, and returns whether it did. Otherwise it
    /// defines `result`.
    fn sum(self, b: &mut Builder, result: ValueId, given: Option<VarId>) -> Result<bool> {
        let Self { tiles: factors, k, lanes, is_partial } = self;
        let (dtype, mut axes) = (b.dtype(result), b.f.values[result].axes.clone());
        let is_in_memory = matches!(b.f.values[factors[0]].op, Op::Load(_));
        // The first factor is read an element at a time, so it is converted beforehand.
        if lanes != Lanes::AlongK && (b.f.axes[k[0]].vector > 1 || !is_in_memory) {
            b.f.values[factors[0]].name.get_or_insert("rows");
        }
        let rest = (lanes == Lanes::AlongK && !is_partial).then(|| b.rest(k[0])).transpose()?;
        axes.extend(rest);
        let given = given.filter(|_| rest.is_none());
        let var = match given {
            Some(var) => var,
            None => {
                let zero = b.tile(Operand::Int(0), Some(dtype))?;
                b.declare(&axes, zero.into())?
            }
        };
        b.push(Kind::Products(Products { var, factors, k, lanes }));
        match (given, rest) {
            (Some(_), _) => return Ok(true),
            (_, None) => {
                b.f.vars[var].name = Some("product");
                define_as(b, result, var);
            }
            (_, Some(rest)) => {
                b.f.vars[var].name = Some("products");
                let (op, value, over) = (Binary::Add, b.read(var), vec![rest]);
                b.f.values[result].op = Op::Reduce { op, value, over, partial: false };
                b.push(Kind::Def(result));
            }
        }
        Ok(false)
    }
}
