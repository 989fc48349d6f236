//! The kernel that a [`Recipe`] describes.

use kdsl::prelude::*;

use super::{
    operations::{binary, choose, fit, named, unary, undone},
    recipe::{Exit, Extent, Layout, Recipe, Reduction, State},
    term::{Index, Route, Source, Term, Via},
};

pub const MAX_CLUSTER: usize = 4;
const NOT_FOUND: i32 = 999;
const DIRECT: Route = Route { index: Index::Direct, via: Via::Registers };

#[kernel]
pub fn random(
    x: In<2>,
    w: Weights<2>,
    cube: In<3>,
    c: In<2>,
    table: In<1>,
    bytes: Weights<2>,
    #[in_place(c)] y: Out<2>,
    echo: Out<2>,
    z: Out<3>,
    parts: Out<3>,
    tally: Out<1>,
    counter: Out<1>,
    factor: Scalar<f32>,
    count: Scalar<i32>,
    seed: u64,
    plain: bool,
) {
    let recipe = &if plain { Recipe::new(seed).plain() } else { Recipe::new(seed) };
    let mut digits = threads(recipe.threads);
    if recipe.warpgroups {
        [digits[0], digits[2], digits[3]] = warpgroups(recipe.threads[0] / 4);
    }
    if recipe.persistent {
        persistent();
    }
    if recipe.fragments && !plain {
        require_tensor_cores();
    }
    recipe.resident.into_iter().for_each(resident_blocks);
    let (w, c) = if recipe.reads_once { (w.read_once(), c.read_once()) } else { (w, c) };
    let (y, z) = if recipe.streams { (y.streaming(0), z.streaming(64)) } else { (y, z) };
    let (inputs, outputs) = (Inputs { x, w, cube, c, table, bytes, factor, count }, (y, echo, z));
    let body = Body { recipe, digits, inputs, outputs, tally, workspace: (parts, counter) };
    let rows =
        if recipe.some_rows { cube.axis(0).range(count - 3, count * 3) } else { cube.axis(0) };
    let run = |m, n| body.each(m, 0, &mut |m| body.each(n, 1, &mut |n| body.run(m, n)));
    match recipe.layouts[0] {
        Layout { strided: true, blocks: Some(piece), .. } => {
            let n = body.lay(cube.axis(1), 1);
            rows.grid_steps(piece).for_each(|m| run(body.lay(m, 0), n));
        }
        _ => run(body.lay(rows, 0), body.lay(cube.axis(1), 1)),
    }
}

struct Inputs {
    x: In<2>,
    w: In<2>,
    cube: In<3>,
    c: In<2>,
    table: In<1>,
    bytes: In<2>,
    factor: Scalar<f32>,
    count: Scalar<i32>,
}

struct Body<'a> {
    recipe: &'a Recipe,
    digits: [Digit; 4],
    inputs: Inputs,
    outputs: (Out<2>, Out<2>, Out<3>),
    tally: Out<1>,
    workspace: (Out<3>, Out<1>),
}

/// The element that a term is evaluated at.
#[derive(Clone, Copy)]
struct At {
    m: Axis,
    n: Axis,
    k: Axis,
    /// Where this block's part of k begins, if k is split.
    part: Option<Tile>,
    total: Option<Tile>,
}

impl At {
    fn k_index(self) -> Tile {
        self.part.map_or_else(|| self.k.index(), |part| part + self.k)
    }
}

fn reversed(axis: Axis) -> Tile {
    axis.extent() - 1 - axis
}

impl Body<'_> {
    fn lay(&self, axis: Axis, dim: usize) -> Axis {
        let layout = &self.recipe.layouts[dim];
        let cut = |axis: Axis, piece| match layout.grouped {
            _ if layout.strided => axis,
            Some(group) => axis.blocks_grouped(piece, group),
            None if layout.reversed => axis.blocks_reversed(piece),
            None => axis.blocks(piece),
        };
        let axis = layout.blocks.into_iter().fold(axis, cut);
        let axis = layout.cluster.into_iter().fold(axis, Axis::cluster);
        let axis = layout.padded.into_iter().fold(axis, Axis::padded);
        let axis = layout.digits.iter().fold(axis, |axis, &digit| axis.over(self.digits[digit]));
        layout.vector.into_iter().fold(axis, Axis::vector)
    }

    fn each(&self, axis: Axis, dim: usize, body: &mut dyn FnMut(Axis)) {
        fn nest(axis: Axis, steps: &[usize], stages: usize, body: &mut dyn FnMut(Axis)) {
            let Some((&step, inner)) = steps.split_first() else { return body(axis) };
            axis.steps(step).stages(stages).for_each(|piece| nest(piece, inner, stages, body));
        }
        let Layout { steps, stages, .. } = &self.recipe.layouts[dim];
        nest(axis, steps, stages.unwrap_or(1), body);
    }

    /// Visits each step of k, perhaps under one of two opposite conditions.
    fn each_step(&self, at: At, body: &mut dyn FnMut(At)) {
        self.each(at.k, 2, &mut |k| {
            if self.recipe.extent == Extent::Stopped && !self.recipe.layouts[2].aligned {
                last_trip_if(k.end().ge(self.inputs.count * 4));
            }
            if !self.recipe.branches {
                return body(At { k, ..at });
            }
            // An aligned piece begins elsewhere in each row.
            let start = if self.recipe.layouts[2].aligned { full(3) } else { k.start() };
            let early = start.lt(self.inputs.count);
            [early, !early].into_iter().for_each(|taken| when(taken, || body(At { k, ..at })));
        });
    }

    #[helper]
    fn run(&self, m: Axis, n: Axis) {
        let (recipe, Inputs { x, count, .. }) = (self.recipe, &self.inputs);
        let (whole, mut outer, mut part) = (x.axis(1), None, None);
        let k = match recipe.extent {
            Extent::Whole | Extent::Stopped => whole,
            Extent::Between(start, end) => whole.range(start, end),
            Extent::FromScalar => whole.range(*count, whole.extent() - 1),
            Extent::ToScalar => whole.range(0, *count * 4),
            Extent::Loaded => {
                let bound = |at| self.inputs.bytes.load((0, at)) & 15;
                whole.range(bound(0) - 8, bound(1) * 5)
            }
            Extent::Causal => whole.range(0, m.end()),
            Extent::Split(parts) => {
                let len = recipe.sizes[2] / parts;
                let (parts, inner) = whole.split(len);
                let parts = parts.blocks(1);
                (outer, part) = (Some(parts), Some(parts * len));
                inner
            }
        };
        let first = part.unwrap_or(full(0));
        let k = if recipe.layouts[2].aligned { k.aligned_to(x.view((m, first))) } else { k };
        let at = At { m, n, k: self.lay(k, 2), part, total: None };
        let (pending, rests) = self.reduce(at, outer);
        if let Some(again) = &recipe.again {
            self.again(again, At { total: Some(pending.sum(rests)), ..at });
        }
        let at = self.complete(pending, rests, at);
        let (Some(outer), Some(total)) = (outer, at.total) else { return self.finish(at) };
        let ((parts, counter), At { m, n, .. }) = (self.workspace, at);
        parts.store((outer, m, n), total.f32());
        // Where a cluster shares the result, each of its ranks has a last block of its own.
        let [m_shared, n_shared, k_shared] = recipe.layouts.each_ref().map(|layout| layout.cluster);
        let ranks = m_shared
            .or(n_shared)
            .or(k_shared.filter(|_| matches!(recipe.exit, Exit::SummedTo(_, true))));
        let rank = ranks.map_or(full(0), |ranks| axis(ranks).cluster(ranks).start());
        last_block(
            outer,
            counter,
            (m.block() * recipe.sizes[1] + n.block()) * MAX_CLUSTER + rank,
            || {
                let all = parts.axis(0);
                let total = self.combine(parts.load((all, m, n)), [all; 2]);
                self.finish(At { total: Some(total), ..at });
            },
        );
    }

    fn combine(&self, tile: Tile, along: [Axis; 2]) -> Tile {
        match self.recipe.reduction {
            Reduction::Max => tile.max(along),
            Reduction::Min | Reduction::Search => tile.min(along),
            _ => tile.sum(along),
        }
    }

    fn reduced_axes(&self, at: At) -> [Axis; 2] {
        [if self.recipe.both { at.n } else { at.k }, at.k]
    }

    /// `tile`, with `fill` for the indices of k that take no part.
    fn masked(&self, at: At, tile: Tile, fill: Tile) -> Tile {
        match self.recipe.extent {
            Extent::Causal => select(at.k.index().le(at.m), tile, fill),
            Extent::Stopped => select(at.k.index().lt(self.inputs.count * 4), tile, fill),
            _ => tile,
        }
    }

    /// What one piece of k adds to the total.
    #[helper]
    fn piece(&self, at: At) -> Tile {
        let (recipe, along, term) =
            (self.recipe, self.reduced_axes(at), self.term(&self.recipe.term, at));
        let terms = |term: Tile| self.masked(at, term.cast(self.dtype()), self.start());
        match recipe.reduction {
            Reduction::Dot(route) => {
                let right = self.view(Source::W, route.index, at);
                let right =
                    if route.via == Via::Staged && !recipe.plain { right.stage() } else { right };
                let dtype = recipe.factors[0];
                let copy = axis(recipe.copies);
                let left =
                    if recipe.copies > 1 { terms(term) * (copy + 1).f32() } else { terms(term) };
                let product = dot(left.cast(dtype), right, at.k).f32().sum(copy);
                if recipe.both { product.sum(at.n) } else { product }
            }
            Reduction::Partial => terms(term).partial(along),
            Reduction::Search => {
                let hits = select(term.f32().gt(0), at.k_index(), i32::MAX);
                self.masked(at, hits, full(i32::MAX)).min(along).minimum(NOT_FOUND)
            }
            _ => self.combine(terms(term), along),
        }
    }

    /// The total's type.
    fn dtype(&self) -> DType {
        match (self.recipe.reduction, &self.recipe.term) {
            (Reduction::Dot(_), _) => DType::F32,
            (Reduction::Search, _) => DType::I32,
            (_, Term::Binary(_, dtype, _)) => *dtype,
            _ => DType::F32,
        }
    }

    /// The total of no terms.
    fn start(&self) -> Tile {
        let sign = match self.recipe.reduction {
            Reduction::Search => return full(NOT_FOUND),
            Reduction::Max => -1,
            Reduction::Min => 1,
            _ => 0,
        };
        match self.dtype() {
            DType::F32 if sign != 0 => full(sign as f32 * f32::INFINITY),
            dtype => full(sign * i32::MAX).cast(dtype),
        }
    }

    fn join(&self, total: Tile, piece: Tile) -> Tile {
        match self.recipe.reduction {
            Reduction::Max => total.maximum(piece),
            Reduction::Min | Reduction::Search => piece.minimum(total),
            // Only a total in memory comes here, and its plain form subtracts too.
            _ => total - piece,
        }
    }

    /// The total, and the axes along which it must still be summed.
    #[helper]
    fn reduce(&self, at: At, outer: Option<Axis>) -> (Tile, [Axis; 2]) {
        let (recipe, At { m, n, .. }, none) = (self.recipe, at, [axis(1); 2]);
        let is_partial = recipe.reduction == Reduction::Partial;
        let rests = if is_partial { self.reduced_axes(at).map(Axis::rest) } else { none };
        let mut total = match recipe.reduction {
            Reduction::None => return (self.load(Source::C, DIRECT, at), none),
            Reduction::Online => return (self.online(at, outer), none),
            _ if recipe.state != State::Var => {
                let add = |total, at| self.join(total, self.piece(at).sum(rests).f32());
                return (self.in_memory(at, outer, add), none);
            }
            _ if recipe.layouts[2].steps.is_empty() && !is_partial && !recipe.branches => {
                return (self.piece(at), none);
            }
            _ if is_partial && recipe.both => Var::full((m, rests[0], rests[1]), self.start()),
            _ => Var::full((m, n, rests[1]), self.start()),
        };
        self.each_step(at, &mut |at| match recipe.reduction {
            Reduction::Max | Reduction::Min | Reduction::Search => {
                total.set(self.join(total.get(), self.piece(at)))
            }
            _ => total += self.piece(at),
        });
        (total.get(), rests)
    }

    /// The total, on the layouts in which it is finished.
    fn complete(&self, pending: Tile, rests: [Axis; 2], at: At) -> At {
        let Exit::SummedTo(vector, shares) = self.recipe.exit else {
            return At { total: Some(pending.sum(rests)), ..at };
        };
        let (pending, rests) =
            match self.recipe.reduction == Reduction::Partial && !self.recipe.both {
                true => (pending, rests),
                false => (Var::full((at.m, at.n), pending.sum(rests)).get(), [axis(1); 2]),
            };
        let blocks = self.recipe.layouts[2].cluster.filter(|_| shares);
        let [m, n] = spread([blocks.into_iter().fold(at.m, Axis::cluster), at.n], vector);
        At { m, n, total: Some(pending.sum_to(rests, (m, n))), ..at }
    }

    #[helper]
    fn online(&self, at: At, outer: Option<Axis>) -> Tile {
        let mut most = Var::full((at.m, at.n), -64.0);
        let mut step = |sum: Tile, at: At| {
            let terms = self.term(&self.recipe.term, at).f32().minimum(64);
            let (before, along) = (most.get(), self.reduced_axes(at));
            most.set(before.maximum(self.masked(at, terms, full(-64.0)).max(along)));
            let top = if self.recipe.both { most.get().max(at.n) } else { most.get() };
            sum * (before - most.get()).exp2()
                - self.masked(at, (terms - top).exp2(), full(0.0)).sum(along)
        };
        if self.recipe.state != State::Var {
            return self.in_memory(at, outer, step) + most.get();
        }
        let mut sum = Var::zeros((at.m, at.n));
        self.each_step(at, &mut |at| sum.set(step(sum.get(), at)));
        sum.get() + most.get()
    }

    /// A total that each `step` changes.
    #[helper]
    fn in_memory(
        &self,
        at: At,
        outer: Option<Axis>,
        mut step: impl FnMut(Tile, At) -> Tile,
    ) -> Tile {
        let (At { m, n, .. }, parts, part) = (at, self.workspace.0, outer.map_or(full(0), full));
        let [columns, rows] = spread([n, m], 2);
        let shared = (self.recipe.state == State::Shared).then(|| View::zeros((m, n)));
        let load =
            |m, n| shared.map_or_else(|| parts.load((part, m, n)), |view| view.with((m, n)).load());
        let store = |m, n, tile: Tile| match shared {
            Some(view) => view.with((m, n)).store(tile),
            None => parts.store((part, m, n), tile),
        };
        self.each_step(at, &mut |at| {
            store(m, n, step(load(m, n), at));
            // Negating twice changes nothing, but needs barriers between the layouts.
            (0..2).for_each(|_| store(rows, columns, -load(rows, columns)));
        });
        load(m, n)
    }

    #[helper]
    fn again(&self, term: &Term, at: At) {
        let z = self.outputs.2;
        let mut store = |k: Axis| {
            let (at, value) = (At { k, ..at }, |at| fit(self.term(term, at), z.dtype()));
            match self.recipe.extent {
                Extent::Causal | Extent::Split(_) => {
                    z.store((at.m, at.n, self.masked(at, at.k_index(), full(-1))), value(at));
                }
                _ => z.store((at.m, at.n, k), value(at)),
            }
            if let Some((op, is_shared)) = self.recipe.tally {
                self.tally(op, is_shared, at);
            }
        };
        // In a fragment, n and k lie over the same threads.
        match self.recipe.fragments {
            true => at.k.piece().steps(2).for_each(store),
            false => self.each(at.k, 2, &mut store),
        }
    }

    /// Takes each element into one of the seven of `tally`, or into none.
    #[helper]
    fn tally(&self, op: &str, is_shared: bool, at: At) {
        let value = self.inputs.bytes.load((at.n, at.k_index())) - at.m;
        let place = self.masked(at, (at.m * 3 + at.n + at.k_index()) % 9 - 1, full(-1));
        let apply = |view: View, value: Tile| match op {
            "add" => view.atomic_add(value),
            "min" => view.atomic_min(value),
            "max" => view.atomic_max(value),
            "f32" => view.atomic_add_unordered(value.f32()),
            _ => unreachable!("no atomic is named {op}"),
        };
        if !is_shared {
            apply(self.tally.view(place), value);
            return;
        }
        let bin = self.tally.axis(0).over(self.digits[3]);
        let none = match op {
            "min" => i32::MAX,
            "max" => i32::MIN,
            _ => 0,
        };
        let bins = View::full(bin, full(none).cast(self.tally.dtype()));
        apply(bins.at(bin, place), value);
        apply(self.tally.view(bin), bins.load());
    }

    #[helper]
    fn finish(&self, at: At) {
        let (recipe, At { m, n, .. }, (y, echo, _)) = (self.recipe, at, self.outputs);
        let result = fit(self.term(&recipe.finish, at), y.dtype());
        match recipe.exit {
            Exit::Reversed => y.store((m, reversed(n)), result),
            Exit::Moved(vector) => {
                let [rows, columns] = spread([m, n], vector);
                y.store((rows, columns), Var::full((m, n), result).get().to((rows, columns)));
            }
            _ if recipe.holds_result => y.store((m, n), Var::full((m, n), result).get()),
            _ => y.store((m, n), result),
        }
        if let Some(vector) = recipe.echo {
            let [n, m] = spread([n, m], vector);
            echo.store((m, n), fit(self.own_elements(*y, m, n).load(), echo.dtype()));
        }
    }

    /// The elements of `y`, or of the `c` that it may be, that this block writes.
    fn own_elements(&self, tensor: In<2>, m: Axis, n: Axis) -> View {
        match self.recipe.exit {
            Exit::Reversed => tensor.view((m, reversed(n))),
            _ => tensor.view((m, n)),
        }
    }

    fn view(&self, source: Source, index: Index, at: At) -> View {
        let (Inputs { x, w, cube, c, table, .. }, At { m, n, k, .. }) = (&self.inputs, at);
        let (first, len) = (if source == Source::W { n } else { m }, self.recipe.sizes[2]);
        let (row, column) = match index {
            Index::Direct => (None, at.part.map(|_| at.k_index())),
            Index::Shifted(by) => (None, Some(at.k_index() + by)),
            Index::Reversed => (None, Some(len - 1 - at.k_index())),
            Index::Strided => (None, Some(at.k_index() * 2)),
            Index::Scrambled => (None, Some((at.k_index() * 5 + 1) % (len + 2))),
            Index::LoadedRows => (Some(table.load(first % 3).i32()), None),
            Index::HeldRows => (Some(Var::full((), first * 2 % 5).get()), None),
            Index::Repeated(times) => (None, Some(at.k_index() / times)),
            Index::Paged => {
                let page = table.load(at.k_index() / 4 % 7).i32().minimum(99).maximum(-1);
                (None, Some(page * 4 + at.k_index() % 4))
            }
            Index::Folded(steps) => {
                let c = steps * self.recipe.layouts[2].steps.last().unwrap_or(&len);
                let row = at.k_index() / c;
                (None, Some((row / 3 * 3 + row % 3) * c + at.k_index() % c))
            }
            Index::HalvedRows => (Some(first / 2), None),
        };
        let matrix = if source == Source::W { w } else { x };
        match (source, row, column) {
            (Source::C, ..) => self.own_elements(*c, m, n),
            (Source::Cube, Some(row), _) => cube.view((row, n, at.k_index())),
            (Source::Cube, _, Some(column)) => cube.view((m, n, column)),
            (Source::Cube, ..) => cube.view((m, n, k)),
            (_, Some(row), _) => matrix.view((row, at.k_index())),
            (_, _, Some(column)) => matrix.view((first, column)),
            _ => matrix.view((first, k)),
        }
    }

    fn load(&self, source: Source, route: Route, at: At) -> Tile {
        let view = self.view(source, route.index, at);
        if self.recipe.prefetches {
            view.prefetch();
        }
        let moved = |axes: [Axis; 2], vector| view.with(spread(axes, vector)).load().to(axes);
        match (route.via, source) {
            _ if self.recipe.plain => view.load(),
            (Via::Registers, _) => view.load(),
            (Via::Staged, _) => view.stage().load(),
            (Via::Moved(vector), Source::X) => moved([at.m, at.k], vector),
            (Via::Moved(vector), Source::W) => moved([at.k, at.n], vector),
            (Via::Moved(vector), Source::C) => moved([at.m, at.n], vector),
            (Via::Moved(vector @ 4..), Source::Cube) => {
                let (scratch, others) =
                    (View::zeros((at.k, at.m, at.n)), spread([at.m, at.n, at.k], vector));
                scratch.with(others).store(view.with(others).load().f32());
                scratch.load()
            }
            (Via::Moved(_), Source::Cube) => view.load().shared().load(),
        }
    }

    fn term(&self, term: &Term, at: At) -> Tile {
        let of = |term: &Term, dtype: DType| fit(self.term(term, at), dtype).cast(dtype);
        match term {
            &Term::Load(source, route) => self.load(source, route, at),
            Term::Index(Source::X | Source::Cube | Source::C, 0) => at.m.index(),
            Term::Index(Source::W, 0) | Term::Index(Source::C, _) => at.n.index(),
            Term::Index(..) => at.k_index(),
            &Term::Constant(n) => full(n),
            Term::FloatScalar => full(self.inputs.factor),
            Term::IntScalar => full(self.inputs.count),
            Term::Total => at.total.expect("the recipe uses the total only after the reduction"),
            Term::Gather(index) => self.inputs.table.load(of(index, DType::I32)),
            Term::Dot4(dtype, a, scale) => {
                let mask = if *dtype == DType::U32 { 0x7f7f_7f7f } else { u32::MAX };
                let a = ((of(a, DType::U32) * 0x9e37_79b1u32) & mask).cast(*dtype);
                let b = self.inputs.bytes.bitcast(DType::I32).load((at.n, at.k_index()));
                match scale {
                    Some(scale) => dot4_scaled(a, b, of(scale, DType::I32)) >> 12,
                    None => dot4(a, b) % 64,
                }
            }
            Term::Undone(op, a) => undone(op, of(a, DType::I32) & 0xfff, at.k),
            Term::Swapped(a) if self.recipe.has_pairs() => {
                let pairs = at.k.pairs();
                let (even, odd) = self.term(a, at).split_pairs(pairs);
                join_pairs(odd, even, pairs)
            }
            Term::Swapped(a) => self.term(a, at),
            Term::Random(a) => random_bits((self.inputs.count, 1), (of(a, DType::I32), 2)).1 >> 29,
            Term::Cast(dtype, a) => of(a, *dtype),
            Term::Unary(op, a) => unary(op, self.term(a, at)),
            Term::Binary(op, dtype, sides) => binary(op, sides.each_ref().map(|a| of(a, *dtype))),
            Term::Select(test, dtype, sides) => {
                choose(test, sides.each_ref().map(|a| of(a, *dtype)))
            }
            Term::Named(twice, a) => named(self.term(a, at), *twice),
        }
    }
}
