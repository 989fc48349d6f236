//! A CPU's matrix products: cache blocking, packing and a register-tiled microkernel.
//!
//! ```text
//! for a chunk of k, short enough for the first-level cache
//!     pack the first factor's rows, if they lie across k and are used many times
//!     for a few registers of the second factor's own axis
//!         pack them into a panel, unless the vectors lie along k
//!         for a few rows of the first factor's own axis
//!             tile = 0;  for k { tile += a · b };  sums += tile
//! ```

mod prefetch;

use itertools::Itertools;

use super::Lower;
use crate::{
    DType,
    ir::{Affine, AxisId, Binary, Lanes, Less, Op, Products, ValueId},
    thread::{Expr, Intrinsic, Kind, Node, Storage, Type},
};

const FLOAT: Type = Type { dtype: DType::F32, vector: false };
const FLOATS: Type = Type { dtype: DType::F32, vector: true };

/// The steps along k in a chunk. Products of bytes add up exactly in `f32` over this many.
const CHUNK: usize = 256;
/// The same where each step is a vector of each row.
const VECTOR_CHUNK: usize = 96;
/// More rows than this have no general registers left for their addresses.
const MAX_ROWS: usize = 12;

/// Some registers of a factor's own axis, if it has one.
#[derive(Clone)]
struct Group {
    axis: Option<AxisId>,
    first: Expr,
    len: usize,
}

impl Group {
    /// A member's element at a step along k, among packed rows.
    fn packed(&self, rows: &Expr, step: &Expr, member: Expr) -> Expr {
        rows.clone().at(self.first.clone() * CHUNK + step.clone() * self.len + member)
    }
}

/// The steps along k that one tile sums, counted from `first`.
#[derive(Clone)]
struct Chunk {
    first: Expr,
    len: Expr,
}

/// For `m × n` sums whose vectors run along k: the fewest loads that one step can take, and the
/// rows and columns of the register tile that achieves it. The registers hold its accumulators, a
/// vector of each row, and one more.
fn inner_tile(m: usize, n: usize, registers: usize) -> (usize, (usize, usize)) {
    let tiles = (1..=n.min(8)).filter_map(|columns| {
        let rows = Some((registers - 1) / (columns + 1)).filter(|&rows| rows > 0)?.min(MAX_ROWS);
        Some((m.div_ceil(rows) * n + n.div_ceil(columns) * m, (rows, columns)))
    });
    tiles.min_by_key(|tile| tile.0).expect("one column fits")
}

impl Lower<'_> {
    pub(super) fn products(&mut self, mut products: Products) {
        let f = self.f;
        let (axes, registers) = (&f.vars[products.var].axes, f.options.target.vector_registers());
        let own_axis = |[own, other]: [ValueId; 2]| {
            let has = |tile: ValueId, axis| f.values[tile].axes.contains(axis);
            let own = axes.iter().filter(|axis| has(own, axis) && !has(other, axis));
            own.copied().max_by_key(|&axis| f.axes[axis].registers())
        };
        let len = |axis: Option<AxisId>| axis.map_or(1, |axis| f.axes[axis].registers());
        let [a, b] = products.factors;
        let (mut m, mut n) = (own_axis([a, b]), own_axis([b, a]));
        let (rows, columns) = match products.lanes {
            Lanes::AlongK => {
                let (loads, tile) = inner_tile(len(m), len(n), registers);
                let (loads_if_swapped, swapped) = inner_tile(len(n), len(m), registers);
                if loads_if_swapped < loads {
                    (m, n, products.factors) = (n, m, [b, a]);
                    swapped
                } else {
                    tile
                }
            }
            _ => {
                n = f.vector_axis(axes);
                m = m.filter(|_| m != n);
                let columns = len(n).min(if len(m) <= 2 { 4 } else { 2 });
                ((registers - 1 - columns) / columns, columns)
            }
        };
        let batch = axes.iter().copied().filter(|&axis| ![m, n].contains(&Some(axis)));
        self.each_register_unrolling(&batch.collect_vec(), 1, &mut |this| {
            this.each_chunk(products, &|this, chunk| {
                let is_used_often = products.lanes != Lanes::AlongK && len(n) >= 4 * columns;
                let packed = m
                    .filter(|_| is_used_often)
                    .and_then(|m| this.pack_rows(products, chunk, m, rows.min(MAX_ROWS)));
                this.each_group(n, columns, &|this, columns| {
                    let is_reused = len(m) > rows.min(MAX_ROWS) && products.lanes == Lanes::Columns;
                    let packs = is_reused || matches!(products.lanes, Lanes::Transposed(_));
                    let panel = packs.then(|| this.pack(products, chunk, columns));
                    this.each_group(m, rows.min(MAX_ROWS), &|this, rows| {
                        this.microkernel(
                            products,
                            chunk,
                            [rows, columns],
                            [packed.as_ref(), panel.as_ref()],
                        )
                    });
                });
            });
        });
    }

    /// The registers of the piece that may have a valid element.
    fn valid_registers(&mut self, id: AxisId, width: usize) -> Expr {
        (self.valid_elements(id) + (width - 1)) / width
    }

    fn valid_elements(&mut self, id: AxisId) -> Expr {
        let axis = &self.f.axes[id];
        let span = axis.span.unwrap_or(1);
        let is_full = self.full.is_some() && axis.ragged_in == self.full;
        match axis.end.clone().filter(|_| !is_full) {
            Some(end) => self.at_most(end - axis.origin.clone(), span),
            None => span.into(),
        }
    }

    fn at_most(&mut self, len: Affine, most: usize) -> Expr {
        let (range, exact) = (self.f.range(&len), self.sum(&len, !self.f.fits(&len)));
        if range.high <= most as i64 { exact } else { exact.binary(Binary::Min, most.into()) }
    }

    fn each_chunk(&mut self, products: Products, lower: &dyn Fn(&mut Self, &Chunk)) {
        let (k, axis) = (products.k[0], &self.f.axes[products.k[0]]);
        let (width, most) = match products.lanes {
            Lanes::AlongK => (axis.vector, VECTOR_CHUNK),
            _ => (1, CHUNK),
        };
        let (steps, longest) =
            (self.valid_registers(k, width), axis.span.unwrap_or(1).div_ceil(width));
        if longest <= most {
            let len = self.constant("steps", steps);
            return lower(self, &Chunk { first: 0.into(), len });
        }
        self.repeat("chunk", [0.into(), steps.clone()], most, false, |this, first| {
            let len = match steps.as_int() {
                Some(steps) if steps % most as i64 == 0 => most.into(),
                _ => {
                    this.constant("steps", (steps - first.clone()).binary(Binary::Min, most.into()))
                }
            };
            lower(this, &Chunk { first, len });
        });
    }

    /// Names `value`, unless it is a number.
    fn constant(&mut self, name: &str, value: Expr) -> Expr {
        if value.as_int().is_some() {
            return value;
        }
        let name = self.names.local(name);
        let named = Expr::name(&name, value.ty);
        self.emit(Kind::Let(name, value));
        named
    }

    /// Cuts the registers of an axis into groups of at most `most`. Their sizes differ by one at
    /// most, since a lone register would leave the multipliers waiting.
    fn each_group(&mut self, axis: Option<AxisId>, most: usize, lower: &dyn Fn(&mut Self, &Group)) {
        let Some(id) = axis else { return lower(self, &Group { axis, first: 0.into(), len: 1 }) };
        let this = &self.f.axes[id];
        let (all, stem) = (this.registers(), this.name.unwrap_or("i"));
        let len = all.div_ceil(all.div_ceil(most));
        let may_stop = len < all && this.end.is_some();
        let valid = if may_stop { self.valid_registers(id, this.vector) } else { all.into() };
        let valid = self.constant(&format!("{stem}_len"), valid);
        // Groups of `len` and `len - 1` add up to any count from `(len - 1)²` on. A smaller count
        // is overshot.
        let covered = if all >= (len - 1).pow(2) { valid.clone() } else { all.into() };
        let shorter = (Expr::from(len) - covered.clone() % len) % len;
        let split = (covered - shorter * (len - 1)).binary(Binary::Max, 0.into());
        let split = self.constant(&format!("{stem}_split"), split);
        let stops_early = valid.as_int().is_none() && split.as_int().is_some();
        let longer = if stops_early {
            valid.clone().binary(Binary::Min, split.clone())
        } else {
            split.clone()
        };
        let ends_even =
            len == 1 || split.as_int().is_some_and(|at| at >= valid.as_int().unwrap_or(all as i64));
        let runs = [([0.into(), longer], len), ([split, valid], len - 1)];
        for (range, len) in runs.into_iter().take(if ends_even { 1 } else { 2 }) {
            if range[1].as_int() != Some(0) {
                self.repeat(&format!("{stem}_tile"), range, len, false, |this, first| {
                    lower(this, &Group { axis, first, len })
                });
            }
        }
    }

    /// Lowers something for each register of a group, given its position there.
    fn each_member(&mut self, group: &Group, lower: impl FnOnce(&mut Self, Expr)) {
        let Some(axis) = group.axis else { return lower(self, 0.into()) };
        let name = self.f.axes[axis].name.unwrap_or("i");
        self.repeat(name, [0.into(), group.len.into()], 1, true, |this, member| {
            this.registers.push((axis, group.first.clone() + member.clone()));
            lower(this, member);
            this.registers.pop();
        });
    }

    /// Copies a chunk of some columns to `panel[step][column]`, where they lie in the order of use.
    fn pack(&mut self, products: Products, chunk: &Chunk, columns: &Group) -> Expr {
        let (b, k, lanes) = (products.factors[1], products.k[1], self.f.lanes());
        let steps = self.f.axes[k].span.unwrap_or(1).min(CHUNK).next_multiple_of(lanes);
        let name = self.names.local("panel");
        let panel = Expr::name(&name, FLOATS);
        let storage = self.scratch_storage(steps * columns.len * lanes * 4);
        self.declare(name, FLOATS, &[steps, columns.len], storage);
        let name = self.f.axes[k].name.unwrap_or("k");
        let Lanes::Transposed(column) = products.lanes else {
            self.repeat(name, [0.into(), chunk.len.clone()], 1, false, |this, step| {
                this.each_member(columns, |this, member| {
                    let vector = this.at_register(b, k, chunk.first.clone() + step.clone());
                    this.emit(Kind::Assign(panel.clone().at(step).at(member), None, vector));
                });
            });
            return panel;
        };
        let registers = (chunk.len.clone() + (lanes - 1)) / lanes;
        self.repeat(name, [0.into(), registers], 1, false, |this, register| {
            this.registers.push((k, chunk.first.clone() / lanes + register.clone()));
            this.each_member(columns, |this, member| {
                let name = this.names.local("square");
                let square = Expr::name(&name, FLOATS);
                this.declare(name, FLOATS, &[lanes], Storage::Registers);
                this.repeat("row", [0.into(), lanes.into()], 1, true, |this, row| {
                    let register = (columns.first.clone() + member.clone()) * lanes + row.clone();
                    this.registers.push((column, register));
                    this.prefetch_next_trip(b, k);
                    let vector = this.value(b).splat_if(true);
                    this.registers.pop();
                    this.emit(Kind::Assign(square.clone().at(row), None, vector));
                });
                let to = panel.clone().at(register * lanes).at(member).address();
                this.call(Intrinsic::Transpose, [to, columns.len.into(), square]);
            });
            this.registers.pop();
        });
        panel
    }

    /// Packs a chunk of a first factor that is contiguous across its rows, so that each group of
    /// rows is read sequentially. Unpacked, every step along k would touch another cache line.
    fn pack_rows(
        &mut self,
        products: Products,
        chunk: &Chunk,
        m: AxisId,
        most: usize,
    ) -> Option<Expr> {
        let (f, a, k) = (self.f, products.factors[0], products.k[0]);
        let Op::Load(access) = &f.values[a].op else { return None };
        if f.pitch(access, m) != Some(1)
            || f.axes[k].vector > 1
            || !self.exceeds_l1(&f.values[a].axes)
        {
            return None;
        }
        // A group may overshoot the last row.
        let (len, name) = ((f.axes[m].registers() + most) * CHUNK, self.names.local("packed"));
        let (packed, storage) = (Expr::name(&name, FLOAT), self.scratch_storage(len * 4));
        self.declare(name, FLOAT, &[len], storage);
        self.each_group(Some(m), most, &|this, rows| {
            this.repeat(
                f.axes[k].name.unwrap_or("k"),
                [0.into(), chunk.len.clone()],
                1,
                false,
                |this, step| {
                    // With all loads before any store, the C compiler moves them as vectors.
                    let name = this.names.local("column");
                    let column = Expr::name(&name, FLOAT);
                    this.declare(name, FLOAT, &[rows.len], Storage::Registers);
                    this.each_member(rows, |this, member| {
                        let element = this.element_at(a, k, chunk.first.clone() + step.clone());
                        this.emit(Kind::Assign(column.clone().at(member), None, element));
                    });
                    this.each_member(rows, |this, member| {
                        let to = rows.packed(&packed, &step, member.clone());
                        this.emit(Kind::Assign(to, None, column.at(member)));
                    });
                },
            );
        });
        Some(packed)
    }

    /// One element of the first factor at a step along k, to be broadcast.
    fn element_at(&mut self, a: ValueId, k: AxisId, step: Expr) -> Expr {
        if self.f.axes[k].vector == 1 {
            return self.at_register(a, k, step);
        }
        match &self.values[a] {
            Some(_) => {
                let row = self.at_register(a, k, 0.into()).address();
                Expr::call(Intrinsic::PointerAs(DType::F32), [row], DType::F32).at(step)
            }
            None => {
                let lanes = self.f.lanes();
                self.at_lane(step.clone() % lanes, |this| this.at_register(a, k, step / lanes))
            }
        }
    }

    /// The microkernel: sums a chunk of k for a group of rows by a group of columns.
    fn microkernel(
        &mut self,
        products: Products,
        chunk: &Chunk,
        groups: [&Group; 2],
        packed: [Option<&Expr>; 2],
    ) {
        let Products { var, factors: [a, b], k, lanes } = products;
        let name = self.names.local("tile");
        let tile = Expr::name(&name, FLOATS);
        self.declare(name, FLOATS, &groups.map(|group| group.len), Storage::ZeroedRegisters);
        self.prefetch_sums(var, groups);
        if packed[1].is_some() {
            self.prefetch_panel(products, chunk, groups);
        }
        let factor = |this: &mut Self, side: usize, step: &Expr, member: Expr| {
            let at = chunk.first.clone() + step.clone();
            let element = match (side, packed[side]) {
                (0, Some(packed)) => groups[0].packed(packed, step, member),
                (0, _) if lanes != Lanes::AlongK => this.element_at(a, k[0], at),
                (1, Some(panel)) => panel.clone().at(step.clone()).at(member),
                _ => this.at_register([a, b][side], k[side], at),
            };
            // Left to itself GCC loads it again for each product.
            let is_reloaded = lanes == Lanes::AlongK && matches!(*element.node, Node::Deref(_));
            match is_reloaded && groups[1 - side].len > 1 {
                true => Expr::call(Intrinsic::InRegister, [element], FLOATS),
                false => element.splat_if(true),
            }
        };
        let (held, streamed) = if lanes == Lanes::AlongK { (0, 1) } else { (1, 0) };
        let multiply = |this: &mut Self, step: Expr| {
            if lanes != Lanes::AlongK {
                this.prefetch_rows(a, k[0], groups[0], &step);
            }
            let name = this.names.local(["left", "right"][held]);
            let vectors = Expr::name(&name, FLOATS);
            this.declare(name, FLOATS, &[groups[held].len], Storage::Registers);
            this.each_member(groups[held], |this, member| {
                let vector = factor(this, held, &step, member.clone());
                this.emit(Kind::Assign(vectors.clone().at(member), None, vector));
            });
            this.each_member(groups[streamed], |this, outer| {
                let vector = factor(this, streamed, &step, outer.clone());
                let vector = this.constant(["left", "right"][streamed], vector);
                this.each_member(groups[held], |this, inner| {
                    let other = vectors.at(inner.clone());
                    let (row, column) = if held == 0 { (inner, outer) } else { (outer, inner) };
                    let sum = tile.clone().at(row).at(column);
                    this.emit(Kind::Assign(sum, Some(Binary::Add), vector * other));
                });
            });
        };
        let name = self.f.axes[k[0]].name.unwrap_or("k");
        let edges = self.f.validity(k[0], self.full);
        let is_cut = |edge: &Less| self.f.uniform_run(edge, k[0]) < self.f.axes[k[0]].vector;
        let mut whole = chunk.len.clone();
        // A vector that the edge crosses gets a loop of its own, so that the others need no masks.
        let has_tail = lanes == Lanes::AlongK && edges.iter().any(is_cut);
        if has_tail {
            let left = self.valid_elements(k[0]) / self.f.lanes() - chunk.first.clone();
            let left = left.binary(Binary::Min, whole).binary(Binary::Max, 0.into());
            whole = self.constant("whole", left);
        }
        self.interior = (lanes == Lanes::AlongK).then_some(k[0]);
        self.repeat(name, [0.into(), whole.clone()], 1, false, multiply);
        self.interior = None;
        if has_tail {
            self.repeat(name, [whole, chunk.len.clone()], 1, false, multiply);
        }
        self.each_member(groups[0], |this, row| {
            this.each_member(groups[1], |this, column| {
                let sum = tile.at(row).at(column).cast(this.f.vars[var].dtype);
                this.emit(Kind::Assign(this.var(var), Some(Binary::Add), sum));
            });
        });
    }
}
