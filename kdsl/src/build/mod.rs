//! Appends to the tile IR, and refuses what would be a wrong program.
//!
//! Tracing and the passes both build through here, so both are held to the same rules.

mod arithmetic;
mod axes;
mod control;
mod divisions;
mod exchange;
mod memory;
mod reduce;
mod rewrite;
mod stage;

use std::collections::BTreeMap;

use itertools::Itertools;

pub use arithmetic::Operand;
pub use rewrite::{Rewrite, is_repeatable};

use crate::{
    DType, Error, Location, Size,
    ir::{Axis, AxisId, Function, Kind, Op, RANK, Stmt, Value, ValueId},
};

pub type Result<T> = std::result::Result<T, Error>;

/// The most statements, axes and views that a kernel may have, together.
pub const MAX_NODES: usize = 200_000;
/// Each level of loops doubles the time that tracing takes.
const MAX_NESTING: usize = 12;
const MAX_AXES: usize = 16;

/// The most elements of a tile that one GPU thread may hold. The loops over them are unrolled.
pub const MAX_UNROLLED: usize = 8192;

pub struct Builder {
    pub f: Function,
    /// The line that new statements and errors belong to.
    pub at: Location,
    /// The statements so far of each open body, the kernel's own first.
    pub open: Vec<Vec<Stmt>>,
    statements: usize,
    /// The axes that `rest` has made. An entry may be stale, since tracing a loop's body a second
    /// time discards the axes of the first.
    rests: BTreeMap<axes::Rest, AxisId>,
}

impl Builder {
    pub fn new(f: Function, at: Location) -> Self {
        let rests =
            f.axes.iter().filter_map(|(id, axis)| Some((axes::as_rest(axis)?, id))).collect();
        Self { f, at, open: vec![Vec::new()], statements: 0, rests }
    }

    pub fn finish(mut self) -> Function {
        self.f.body = self.close();
        self.f
    }

    pub fn invalid<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(Error::Invalid { message: message.into(), at: Some(self.at) })
    }

    pub fn limit<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(Error::Limit { message: message.into(), at: Some(self.at) })
    }

    pub fn push(&mut self, kind: Kind) {
        self.statements += 1;
        let stmt = Stmt { kind, at: self.at };
        self.open.last_mut().expect("the kernel's own body is open").push(stmt);
    }

    /// Appends statements that were made elsewhere.
    pub fn extend(&mut self, stmts: Vec<Stmt>) {
        self.open.last_mut().expect("the kernel's own body is open").extend(stmts);
    }

    /// Ends the innermost open body, and returns it.
    pub fn close(&mut self) -> Vec<Stmt> {
        self.open.pop().expect("a body is open")
    }

    /// The statements that `build` makes.
    pub fn nested(&mut self, build: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Stmt>> {
        self.open.push(Vec::new());
        build(self)?;
        Ok(self.close())
    }

    pub fn check_size(&self) -> Result<()> {
        if self.statements + self.f.axes.len() + self.f.views.len() > MAX_NODES {
            return self.limit(format!(
                "the kernel has more than {MAX_NODES} operations, which is the limit; \
                 a Rust loop is unrolled, so use `steps` for a long one"
            ));
        }
        if self.open.len() - 1 > MAX_NESTING {
            return self.limit(format!("loops and `when` nest past the limit of {MAX_NESTING}"));
        }
        Ok(())
    }

    /// Defines a tile over `axes` and those of the operation's operands.
    pub fn def(&mut self, op: Op, dtype: DType, axes: &[AxisId]) -> Result<ValueId> {
        let operands = self.f.operands(&op, &mut Vec::new());
        let inherited = operands.iter().flat_map(|&a| self.f.values[a].axes.iter());
        let axes = self.tile_axes(inherited.chain(axes).copied())?;
        Ok(self.def_over(op, dtype, axes))
    }

    /// Defines a tile over exactly `axes`, which `tile_axes` gave.
    pub fn def_over(&mut self, op: Op, dtype: DType, axes: Vec<AxisId>) -> ValueId {
        let f = &self.f;
        let indices = match &op {
            Op::Affine(affine) => std::slice::from_ref(affine),
            Op::Load(access) | Op::Dot { b: access, .. } => &access.index,
            _ => &[],
        };
        let cuts = (f.operands(&op, &mut Vec::new()).into_iter().map(|a| f.values[a].cuts))
            .chain(indices.iter().map(|index| f.cuts_of(index)))
            .chain(axes.iter().map(|&axis| f.axes[axis].cuts))
            .fold(0, |all, cuts| all | cuts);
        // A reduction across the cluster gives all its blocks the same result, unless the result is
        // itself divided among them.
        let in_cluster = |axes: &[AxisId]| axes.iter().any(|&axis| f.axes[axis].cluster);
        let uniform =
            matches!(&op, Op::Reduce { over, .. } if in_cluster(over) && !in_cluster(&axes));
        let cuts = if uniform { cuts & !RANK } else { cuts };
        let (range, multiple) = f.facts(&op, dtype);
        let id = self.f.values.push(Value { name: None, op, dtype, axes, cuts, range, multiple });
        self.push(Kind::Def(id));
        id
    }

    /// Puts axes into a tile's order, after checking that one tile can have them all.
    pub fn tile_axes(&self, axes: impl IntoIterator<Item = AxisId>) -> Result<Vec<AxisId>> {
        let f = &self.f;
        let mut axes = axes.into_iter().filter(|&a| !f.axes[a].is_unit()).unique().collect_vec();
        if axes.len() > MAX_AXES {
            return self.limit(format!("a tile has more axes than the limit of {MAX_AXES}"));
        }
        for (&a, &b) in axes.iter().tuple_combinations() {
            let shared = if f.idle_digits(&[a, b]).is_none() {
                "the same threads"
            } else if f.axes[a].vector > 1 && f.axes[b].vector > 1 {
                "a vector"
            } else if f.axes[a].cluster && f.axes[b].cluster {
                "the cluster"
            } else {
                continue;
            };
            let advice = self.advice(&[a, b], "lay one of them out another way");
            let (a, b) = (self.describe(a), self.describe(b));
            return self.invalid(format!(
                "{a} and {b} are both laid over {shared}, so one tile can't have both; {advice}"
            ));
        }
        if let Some(&axis) = axes.iter().find(|&&axis| f.axes[axis].span.is_none()) {
            return self.invalid(format!(
                "the length of {} is known only at run time; cut it with `blocks` or `steps` first",
                self.describe(axis)
            ));
        }
        let share = |axis: AxisId| f.axes[axis].per_thread();
        let held = axes.iter().copied().map(share).fold(1, usize::saturating_mul);
        if f.is_cuda() && held > MAX_UNROLLED {
            let shares = axes.iter().map(|&a| format!("{} of {}", share(a), self.describe(a)));
            return self.limit(format!(
                "a thread would hold {held} elements of this tile ({}), and the limit is \
                 {MAX_UNROLLED}; {}",
                shares.format(" × "),
                self.advice(
                    &axes,
                    "lay an axis `over` threads, or cut it with `blocks` or `steps`"
                )
            ));
        }
        axes.sort_by_key(|&axis| f.axes[axis].vector > 1);
        Ok(axes)
    }

    /// Which of `axes` the axis `new` takes the place of.
    fn source_of(&self, new: AxisId, axes: &[AxisId]) -> Result<Option<usize>> {
        self.f.source_of(new, axes).or_else(|_| {
            self.invalid(format!(
                "{} could stand for either of two axes here; make it from the one that is meant",
                self.describe(new)
            ))
        })
    }

    /// Advice for an error about these axes: the likeliest mistake, if one is apparent, and then
    /// `otherwise`.
    fn advice(&self, axes: &[AxisId], otherwise: &str) -> String {
        let axes = axes.iter().map(|&axis| &self.f.axes[axis]).collect_vec();
        if let Some(rest) = axes.iter().find(|axis| axis.rest_of.is_some()) {
            let name = rest.name.unwrap_or("axis");
            return format!("finish a `partial` with `.sum({name}.rest())`, or {otherwise}");
        }
        if axes.iter().tuple_combinations().any(|(a, b)| a.root != b.root && a.extent == b.extent) {
            return format!(
                "each `.axis()` makes a new axis, so make one for each dimension and use it \
                 throughout; or else {otherwise}"
            );
        }
        otherwise.into()
    }

    /// How a message refers to an axis.
    pub fn describe(&self, axis: AxisId) -> String {
        match &self.f.axes[axis] {
            Axis { name: Some(name), rest_of: None, .. } => format!("axis `{name}`"),
            Axis { name: Some(name), .. } => format!("axis `{name}.rest()`"),
            axis => format!("an unnamed axis of length {}", self.describe_size(axis.extent)),
        }
    }

    fn describe_size(&self, size: Size) -> String {
        match size {
            Size::Static(n) => n.to_string(),
            Size::Dim { param, axis } => format!("{}.dim({axis})", self.f.params[param].name),
        }
    }

    /// Fails unless `value` varies only along `axes`, which belong to `what`.
    fn require_within(&self, value: ValueId, axes: &[AxisId], what: &str) -> Result<()> {
        match self.f.values[value].axes.iter().find(|axis| !axes.contains(axis)) {
            None => Ok(()),
            Some(&extra) => self.invalid(format!(
                "the tile has {}, which {what} lacks; {}",
                self.describe(extra),
                self.advice(
                    &[&[extra], axes].concat(),
                    "reduce along it, or use the same axis in both"
                )
            )),
        }
    }
}
