//! The prologue and the epilogue that every schedule applies around its GEMM.

use kdsl::{Operand, prelude::*};

use crate::op::{Choice, Formula};

/// What a layer applies to its sums.
#[derive(Choice, Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    #[default]
    None,
    /// x·Φ(x), by the error function.
    Gelu,
    /// GELU's approximation by tanh.
    GeluTanh,
}

impl Activation {
    pub(crate) fn formula(self) -> Formula {
        match self {
            Self::None => Formula::X,
            Self::Gelu => Formula::X.gelu(),
            Self::GeluTanh => Formula::X.gelu_tanh(),
        }
    }
}

/// `x` as a GEMM reads it: after a formula, and rounded to its own type again.
#[derive(Clone, Copy)]
pub(crate) struct Prologue {
    pub x: In<2>,
    pub formula: Formula,
    pub operand: [Option<In<2>>; 4],
}

impl Prologue {
    pub fn new(x: In<2>, formula: Formula, operand: [Option<In<2>>; 4]) -> Self {
        Self { x, formula, operand }
    }

    pub fn load(self, m: Axis, k: Axis) -> Tile {
        self.of(self.x.load((m, k)), m, k)
    }

    /// With zeros past the end of a row.
    pub fn load_padded(self, m: impl Operand, k: Tile) -> Tile {
        let x = self.x.load((m, k));
        match self.formula == Formula::X {
            true => x,
            false => select(k.lt(self.x.dim(1)), self.of(x, m, k).f32(), 0.0),
        }
    }

    /// From elements that are loaded already.
    pub fn of(self, x: Tile, m: impl Operand, k: impl Operand) -> Tile {
        self.formula.apply(x, self.operand, (m, k)).cast(self.x.dtype())
    }
}

/// The end of a GEMM: `y = formula(sums + bias) + start`.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue {
    bias: Option<In<1>>,
    formula: Formula,
    operand: [Option<In<2>>; 4],
    /// Receives the formula's argument.
    saved: Option<Out<2>>,
    start: Option<In<2>>,
    y: Out<2>,
}

impl Epilogue {
    pub fn new(
        bias: Option<In<1>>,
        formula: Formula,
        operand: [Option<In<2>>; 4],
        saved: Option<Out<2>>,
        y: Out<2>,
    ) -> Self {
        Self { bias, formula, operand, saved, start: None, y }
    }

    /// Only a bias.
    pub fn plain(bias: Option<In<1>>, y: Out<2>) -> Self {
        Self::new(bias, Formula::X, [None; 4], None, y)
    }

    /// Adds `start` last. It may be `y` itself, which then accumulates.
    pub fn added_to(self, start: Option<In<2>>) -> Self {
        Self { start, ..self }
    }

    pub fn store(self, m: Axis, n: impl Operand, sums: Tile) {
        self.finish(m, n, sums, |out, values| out.store((m, n), values));
    }

    /// Stores 16 bytes a thread, whatever the layout of `sums`, by way of shared memory.
    #[helper]
    pub fn store_spread(self, m: Axis, n: Axis, sums: Tile) {
        self.finish(m, n, sums, |out, values| {
            let [m, n] = spread([m, n], 16 / out.dtype().size());
            let finished = values.cast(out.dtype()).shared();
            out.store((m, n), finished.with((m, n)).load());
        });
    }

    #[helper]
    fn finish(self, m: Axis, n: impl Operand, sums: Tile, store: impl Fn(Out<2>, Tile)) {
        let linear = self.bias.map_or(sums, |bias| sums + bias.load(n));
        if let Some(saved) = self.saved {
            store(saved, linear);
        }
        let added = |y: Tile| self.start.map_or(y, |start| y + start.load((m, n)));
        store(self.y, added(self.formula.apply(linear, self.operand, (m, n))));
    }
}
