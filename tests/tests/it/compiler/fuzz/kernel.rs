//! The kernel that a [`Recipe`] describes.

use kdsl::prelude::*;

use super::{
    recipe::{Exit, Extent, Layout, Recipe, Reduction, State},
    term::{Route, Source, Term},
};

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
    counter: Out<1>,
    factor: Scalar<f32>,
    count: Scalar<i32>,
    seed: u64,
    plain: bool,
) {
    let recipe = &if plain { Recipe::new(seed).plain() } else { Recipe::new(seed) };
    let digits = threads(recipe.threads);
    let (y, z) = if recipe.streams { (y.streaming(0), z.streaming(64)) } else { (y, z) };
    let (inputs, outputs) = (Inputs { x, w, cube, c, table, bytes, factor, count }, (y, echo, z));
    let body = Body { recipe, digits, inputs, outputs, workspace: (parts, counter) };
    let (m, n) = (body.lay(cube.axis(0), 0), body.lay(cube.axis(1), 1));
    body.each(m, 0, &mut |m| body.each(n, 1, &mut |n| body.run(m, n)));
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

impl Body<'_> {
    fn lay(&self, axis: Axis, dim: usize) -> Axis {
        let layout = &self.recipe.layouts[dim];
        let cut = if layout.reversed { Axis::blocks_reversed } else { Axis::blocks };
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

    #[helper]
    fn run(&self, m: Axis, n: Axis) {
        let Inputs { x, count, .. } = self.inputs;
        let (whole, mut part) = (x.axis(1), None);
        let k = match self.recipe.extent {
            Extent::Whole if self.recipe.layouts[2].aligned => whole.aligned_to(x.view((m, 0))),
            Extent::Whole => whole,
            Extent::Between(start, end) => whole.range(start, end),
            Extent::FromScalar => whole.range(count, whole.extent() - 1),
            Extent::ToScalar => whole.range(0, count * 4),
            Extent::Causal => whole.range(0, m.end()),
            Extent::Split(parts) => {
                let len = self.recipe.sizes[2] / parts;
                let (outer, inner) = whole.split(len);
                part = Some((outer.blocks(1), len));
                inner
            }
        };
        let k = self.lay(k, 2);
        let at = At { m, n, k, part: part.map(|(outer, len)| outer * len), total: None };
        let (total, at) = self.reduce(at);
        let Some((outer, _)) = part else { return self.finish(At { total: Some(total), ..at }) };
        let (parts, counter) = self.workspace;
        parts.store((outer, m, n), total.f32());
        last_block(outer, counter, m.start() * self.recipe.sizes[1] + n.start(), || {
            let all = parts.axis(0);
            let total = self.combine(parts.load((all, m, n)), [all]);
            self.finish(At { total: Some(total), ..at });
        });
    }

    fn combine<const N: usize>(&self, tile: Tile, along: [Axis; N]) -> Tile {
        match self.recipe.reduction {
            Reduction::Max => tile.max(along),
            Reduction::Min => tile.min(along),
            _ => tile.sum(along),
        }
    }

    /// What one piece of k adds to the total.
    #[helper]
    fn piece(&self, at: At) -> Tile {
        let (recipe, At { m, n, k, .. }) = (self.recipe, at);
        let masked = |tile: Tile| match recipe.extent {
            Extent::Causal => select(k.index().le(m), tile, 0),
            _ => tile,
        };
        let terms = || masked(self.term(&recipe.term, at));
        match (recipe.reduction, recipe.both) {
            (Reduction::Dot(staged), _) => {
                let right = self.view(Source::W, Route::Direct, at);
                let dtype = if recipe.fragments { self.inputs.w.dtype() } else { DType::F32 };
                dot(terms().cast(dtype), if staged { right.stage() } else { right }, k)
            }
            (Reduction::Partial, true) => terms().cast(self.dtype()).partial((n, k)),
            (Reduction::Partial, false) => terms().cast(self.dtype()).partial(k),
            (_, true) => self.combine(terms().cast(self.dtype()), [n, k]),
            (_, false) => self.combine(terms().cast(self.dtype()), [k]),
        }
    }

    /// The total's type.
    fn dtype(&self) -> DType {
        match (self.recipe.reduction, &self.recipe.term) {
            (Reduction::Dot(_), _) => DType::F32,
            (_, Term::Binary(_, dtype, _)) => *dtype,
            _ => DType::F32,
        }
    }

    /// The total, and the axes that it has.
    #[helper]
    fn reduce(&self, at: At) -> (Tile, At) {
        let (recipe, At { m, n, k, .. }) = (self.recipe, at);
        let sign = match recipe.reduction {
            Reduction::None => return (self.inputs.c.load((m, n)), at),
            Reduction::Online => return (self.online(at), at),
            _ if recipe.state != State::Var => return (self.sum_in_memory(at), at),
            Reduction::Partial => 0,
            _ if recipe.layouts[2].steps.is_empty() && !recipe.plain => {
                return (self.piece(at), at);
            }
            Reduction::Max => -1,
            Reduction::Min => 1,
            _ => 0,
        };
        let start = match self.dtype() {
            DType::F32 if sign != 0 => full(sign as f32 * f32::INFINITY),
            dtype => full(sign * i32::MAX).cast(dtype),
        };
        let mut total = match (recipe.reduction, recipe.both) {
            (Reduction::Partial, true) => Var::full((m, n.rest(), k.rest()), start),
            (Reduction::Partial, false) => Var::full((m, n, k.rest()), start),
            _ => Var::full((m, n), start),
        };
        self.each(k, 2, &mut |k| match recipe.reduction {
            Reduction::Max => total.set(total.get().maximum(self.piece(At { k, ..at }))),
            Reduction::Min => total.set(self.piece(At { k, ..at }).minimum(total.get())),
            _ if recipe.branches => {
                let early = k.start().lt(self.inputs.count);
                for taken in [early, !early] {
                    when(taken, || total += self.piece(At { k, ..at }));
                }
            }
            _ => total += self.piece(At { k, ..at }),
        });
        match (recipe.reduction, recipe.exit) {
            (_, Exit::SummedTo(vector, shares)) => {
                let blocks = recipe.layouts[2].cluster.filter(|_| shares);
                let [m, n] = spread([blocks.into_iter().fold(m, Axis::cluster), n], vector);
                (total.get().sum_to(k.rest(), (m, n)), At { m, n, ..at })
            }
            (Reduction::Partial, _) if recipe.both => (total.get().sum((n.rest(), k.rest())), at),
            (Reduction::Partial, _) => (total.get().sum(k.rest()), at),
            _ => (total.get(), at),
        }
    }

    #[helper]
    fn online(&self, at: At) -> Tile {
        let (mut most, mut sum) = (Var::full((at.m, at.n), -64.0), Var::zeros((at.m, at.n)));
        self.each(at.k, 2, &mut |k| {
            let terms = self.term(&self.recipe.term, At { k, ..at }).f32().minimum(64);
            let before = most.get();
            most.set(before.maximum(terms.max(k)));
            sum *= (before - most.get()).exp2();
            sum -= (terms - most.get()).exp2().sum(k);
        });
        sum.get() + most.get()
    }

    #[helper]
    fn sum_in_memory(&self, at: At) -> Tile {
        let (At { m, n, .. }, parts) = (at, self.workspace.0);
        let [columns, rows] = spread([n, m], 2);
        let shared = (self.recipe.state == State::Shared).then(|| View::zeros((m, n)));
        let load =
            |m, n| shared.map_or_else(|| parts.load((0, m, n)), |view| view.with((m, n)).load());
        let store = |m, n, tile: Tile| match shared {
            Some(view) => view.with((m, n)).store(tile),
            None => parts.store((0, m, n), tile),
        };
        self.each(at.k, 2, &mut |k| {
            store(m, n, load(m, n) - self.piece(At { k, ..at }).f32());
            // Twice is no change, however many trips there are.
            (0..2).for_each(|_| store(rows, columns, -load(rows, columns)));
        });
        load(m, n)
    }

    #[helper]
    fn finish(&self, at: At) {
        let (recipe, At { m, n, k, .. }, (y, echo, z)) = (self.recipe, at, self.outputs);
        let result = || fit(self.term(&recipe.finish, at), y.dtype());
        match recipe.exit {
            Exit::Reversed => y.store((m, n.extent() - 1 - n), result()),
            Exit::Moved(vector) => {
                let [rows, columns] = spread([m, n], vector);
                y.store((rows, columns), Var::full((m, n), result()).get().to((rows, columns)));
            }
            _ => y.store((m, n), result()),
        }
        if let Some(vector) = recipe.echo {
            let [n, m] = spread([n, m], vector);
            echo.store((m, n), fit(y.load((m, n)), echo.dtype()));
        }
        if let Some(again) = &recipe.again {
            self.each(k, 2, &mut |k| {
                z.store((m, n, k), fit(self.term(again, At { k, ..at }), z.dtype()));
            });
        }
    }

    fn view(&self, source: Source, route: Route, at: At) -> View {
        let (Inputs { x, w, cube, c, .. }, At { m, n, k, .. }) = (&self.inputs, at);
        let index = match route {
            Route::Shifted(by) => Some(at.k_index() + by),
            Route::Reversed => Some(self.recipe.sizes[2] - 1 - at.k_index()),
            Route::Strided => Some(at.k_index() * 2),
            Route::Scrambled => Some((at.k_index() * 5 + 1) % (self.recipe.sizes[2] + 2)),
            _ => at.part.map(|_| at.k_index()),
        };
        match (source, index) {
            (Source::X, None) => x.view((m, k)),
            (Source::X, Some(k)) => x.view((m, k)),
            (Source::W, None) => w.view((n, k)),
            (Source::W, Some(k)) => w.view((n, k)),
            (Source::Cube, None) => cube.view((m, n, k)),
            (Source::Cube, Some(k)) => cube.view((m, n, k)),
            (Source::C, _) => c.view((m, n)),
        }
    }

    fn load(&self, source: Source, route: Route, at: At) -> Tile {
        let view = self.view(source, route, at);
        if self.recipe.prefetches {
            view.prefetch();
        }
        let moved = |axes: [Axis; 2], vector| view.with(spread(axes, vector)).load().to(axes);
        match (route, source) {
            _ if self.recipe.plain => view.load(),
            (Route::Staged, _) => view.stage().load(),
            (Route::Moved(vector), Source::X) => moved([at.m, at.k], vector),
            (Route::Moved(vector), Source::W) => moved([at.k, at.n], vector),
            (Route::Moved(vector), Source::C) => moved([at.m, at.n], vector),
            (Route::Moved(1 | 2), Source::Cube) => view.load().shared().load(),
            (Route::Moved(vector), Source::Cube) => {
                let (scratch, others) =
                    (View::zeros((at.k, at.m, at.n)), spread([at.m, at.n, at.k], vector));
                scratch.with(others).store(view.with(others).load().f32());
                scratch.load()
            }
            _ => view.load(),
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

/// The tile as a float or as an integer, whichever `dtype` is.
fn fit(tile: Tile, dtype: DType) -> Tile {
    match (tile.dtype().is_float(), dtype.is_float()) {
        (true, false) => tile.i32(),
        (false, true) => tile.f32(),
        _ => tile,
    }
}

#[helper]
fn named(tile: Tile, twice: bool) -> Tile {
    let kept = tile;
    if twice { kept * kept - kept } else { kept }
}

fn unary(op: &str, a: Tile) -> Tile {
    match op {
        "neg" => -a.f32(),
        "abs" => a.f32().abs(),
        "exp" => (a.f32() * 0.125).exp(),
        "exp2" => a.f32().minimum(4).exp2(),
        "ln" => (a.f32().abs() + 0.5).ln(),
        "ln_1p" => a.f32().abs().ln_1p(),
        "sqrt" => a.f32().abs().sqrt(),
        "rsqrt" => (a.f32().abs() + 1).rsqrt(),
        "round" => a.f32().round(),
        "tanh" => a.f32().minimum(9).tanh(),
        "not" => !a.i32(),
        "abs_i32" => a.i32().abs(),
        "unsigned" => a.f32().abs().u32(),
        _ => (a.f32().abs() + 1).bitcast(DType::U32) >> 26,
    }
}

fn binary(op: &str, [a, b]: [Tile; 2]) -> Tile {
    // An integer divisor is a single positive number.
    let divisor = || if a.dtype() == DType::F32 { b } else { full(3).cast(a.dtype()) };
    match op {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / divisor(),
        "%" => a % divisor(),
        "min" => a.minimum(b),
        "max" => a.maximum(b),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "<<" => a << (b & 3),
        _ => a >> b,
    }
}

fn choose(test: &str, [a, b, c]: [Tile; 3]) -> Tile {
    let condition = match test {
        "<" => a.lt(b),
        "<=" => a.le(b),
        ">" => a.gt(b),
        ">=" => a.ge(b),
        "==" => a.eq(b),
        "!=" => a.ne(b),
        "and" => a.lt(b) & !c.lt(1),
        "or" => select(a.lt(2), b.gt(c), false) | a.gt(c),
        "xor" => a.lt(b) ^ c.gt(0),
        _ => return a.lt(b).cast(c.dtype()) + c,
    };
    select(condition, b, c)
}
