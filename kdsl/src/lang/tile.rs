//! Tiles, and what can be done with them besides Rust's operators.

use super::{
    Axes, Axis, NameIt, Naming, View,
    trace::{Handle, Trace, make, with},
};
use crate::{
    DType,
    build::{self, Result},
    ir::{Binary, Bits, Kind, Source, Unary, ValueId, ViewId},
};

/// A value for each element of a set of axes. It never changes; see [`Var`](super::Var).
///
/// Arithmetic is on `f32`, `i32` and `u32`: narrower types widen by themselves, and a store
/// narrows again. Tiles with different axes broadcast to all of them.
#[derive(Clone, Copy, Debug)]
pub struct Tile(pub(super) Handle);

/// A [`Tile`], an [`Axis`] (as its index), a [`Scalar`](super::Scalar), or a Rust number, which
/// takes the type of the other operand.
#[diagnostic::on_unimplemented(
    message = "a kernel can't compute with `{Self}`",
    label = "this must be a tile, an axis, a `Scalar`, or an f32, i32, u32, usize or bool",
    note = "a `Var` gives its tile by `.get()`, and a tensor or a view by `.load(..)`"
)]
pub trait Operand: Copy {
    #[doc(hidden)]
    fn operand(self, trace: &Trace) -> Result<build::Operand>;
}

impl Operand for Tile {
    fn operand(self, trace: &Trace) -> Result<build::Operand> {
        trace.get(self.0).map(build::Operand::Tile)
    }
}

impl Operand for Axis {
    fn operand(self, trace: &Trace) -> Result<build::Operand> {
        trace.get(self.0).map(build::Operand::Axis)
    }
}

macro_rules! numbers {
    ($($number:ty => $variant:ident $convert:expr),*) => {$(
        impl Operand for $number {
            fn operand(self, _: &Trace) -> Result<build::Operand> {
                Ok(build::Operand::$variant($convert(self)))
            }
        }
    )*};
}

numbers!(
    f32 => Float f32::from,
    bool => Bool bool::from,
    i32 => Int i64::from,
    u32 => Unsigned u32::from,
    usize => Int |n| i64::try_from(n).unwrap_or(i64::MAX)
);

/// The operand as a tile. A Rust `u32` gives a `u32`, and any other integer an `i32` if it fits.
#[track_caller]
pub fn full(value: impl Operand) -> Tile {
    Tile(make(|t| value.operand(t).and_then(|value| t.tile(value, None))))
}

/// `a` where `condition` holds, and `b` elsewhere.
#[track_caller]
pub fn select(condition: impl Operand, a: impl Operand, b: impl Operand) -> Tile {
    Tile(make(|t| {
        let (condition, a, b) = (condition.operand(t)?, a.operand(t)?, b.operand(t)?);
        t.select(condition, a, b)
    }))
}

/// Σₖ `a` · `b`, over the other axes of both: in `f32` for floats, and in `i32` for 8-bit integers.
///
/// It runs on tensor cores if both have 16 or 8 bits, and the axes have the layout of an `mma`
/// fragment: with `[.., row, col] = threads([.., 8, 4])`, one axis of `a` ends in `.over(row)`, one
/// of `b` in `.over(col).vector(2)`, and `k` is `.over(col)` with a vector of 4 bytes or more. The
/// piece of `k` should then be a multiple of 32 bytes. An instruction covers 16 rows and 8 columns,
/// so a warp wastes least with multiples of those.
///
/// Otherwise it multiplies in true `f32` or `i32`, unless the kernel has called
/// [`require_tensor_cores`].
#[track_caller]
pub fn dot(a: Tile, b: View, k: Axis) -> Tile {
    a.then(|t, a| {
        let (b, k) = (t.f.views[t.get::<ViewId>(b.0)?].clone(), t.get(k.0)?);
        t.dot(a, b, k)
    })
}

/// Makes it an error for any [`dot`] of this kernel to miss a GPU's tensor cores. The error says
/// what to lay out differently. A CPU ignores it.
#[track_caller]
pub fn require_tensor_cores() {
    with(|t| {
        t.f.requires_tensor_cores = true;
        Ok(())
    });
}

/// The sum of the products of the four bytes of `a` and `b`, as `i32`.
///
/// `b` is `i32`, and its bytes are −127 to 127. If `a` is `i32` its bytes are signed; if `u32`,
/// they are 0 to 127. Outside those ranges the result depends on the device.
#[track_caller]
pub fn dot4(a: Tile, b: Tile) -> Tile {
    a.then(|t, a| t.get(b.0).and_then(|b| t.dot4(a, b)))
}

/// [`dot4`] times a scale that fits in `i16`. On a CPU the multiplication is free, as it is in
/// `dot4(a, b) * scale` where the compiler can see that the scale fits.
#[track_caller]
pub fn dot4_scaled(a: Tile, b: Tile, scale: impl Operand) -> Tile {
    dot4(a, b).then(|t, products| {
        let scale = scale.operand(t)?;
        let scale = t.unify(products.into(), scale)?.1;
        let short = t.cast(scale, DType::I16)?;
        t.binary(Binary::Mul, products.into(), short.into())
    })
}

#[track_caller]
pub(super) fn binary(op: Binary, a: impl Operand, b: impl Operand) -> Tile {
    Tile(make(|t| {
        let (a, b) = (a.operand(t)?, b.operand(t)?);
        t.binary(op, a, b)
    }))
}

macro_rules! methods {
    ($how:ident: $($(#[$doc:meta])* $name:ident $with:expr),* $(,)?) => {
        $(methods!(@$how $(#[$doc])* $name $with);)*
    };
    (@unary $(#[$doc:meta])* $name:ident $op:expr) => {
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self {
            self.unary($op)
        }
    };
    (@binary $(#[$doc:meta])* $name:ident $op:expr) => {
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self, other: impl Operand) -> Self {
            binary($op, self, other)
        }
    };
    (@cast $(#[$doc:meta])* $name:ident $dtype:expr) => {
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self {
            self.cast($dtype)
        }
    };
    (@reduce $(#[$doc:meta])* $name:ident $op:expr) => {
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self, along: impl Axes) -> Self {
            self.reduce($op, along, (), false)
        }
    };
}

impl Tile {
    #[track_caller]
    pub(super) fn then(
        self,
        make_from: impl FnOnce(&mut Trace, ValueId) -> Result<ValueId>,
    ) -> Self {
        Self(make(|t| make_from(t, t.get(self.0)?)))
    }

    #[track_caller]
    pub(super) fn unary(self, op: Unary) -> Self {
        self.then(|t, value| t.unary(op, value))
    }

    #[track_caller]
    fn reduce(self, op: Binary, along: impl Axes, to: impl Axes, partial: bool) -> Self {
        self.then(|t, value| {
            let (along, to) = (t.axes(along)?, t.axes(to)?);
            t.reduce(op, value, &along, &to, partial)
        })
    }

    /// The type of its elements.
    #[track_caller]
    pub fn dtype(self) -> DType {
        with(|t| Ok(t.dtype(t.get(self.0)?))).unwrap_or(DType::F32)
    }

    /// Converts. Floats round to the nearest even, and a float becomes an integer by dropping its
    /// fraction, if it is in range. A conversion to an 8-bit float saturates. Integers wrap, except
    /// that an `i64` saturates to `i32`, so that an index that doesn't fit is still outside its
    /// tensor.
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Self {
        self.then(|t, value| t.cast(value, dtype))
    }

    /// The same bits as another type of the same size.
    #[track_caller]
    pub fn bitcast(self, dtype: DType) -> Self {
        self.then(|t, value| t.bitcast(value, dtype))
    }

    methods!(cast:
        /// Converts to `f32`.
        f32 DType::F32,
        /// Rounds to `f16`.
        f16 DType::F16,
        /// Rounds to `bf16`.
        bf16 DType::BF16,
        /// Converts to `i32`.
        i32 DType::I32,
        /// Converts to `u32`.
        u32 DType::U32,
    );

    methods!(unary:
        /// |x|.
        abs Unary::Abs,
        /// eˣ.
        exp Unary::Exp,
        /// 2ˣ, which may be 0 below 2⁻¹²⁵.
        exp2 Unary::Exp2,
        /// The natural logarithm.
        ln Unary::Ln,
        /// ln(1 + x), accurate near 0.
        ln_1p Unary::Ln1p,
        /// √x.
        sqrt Unary::Sqrt,
        /// 1/√x.
        rsqrt Unary::Rsqrt,
        /// 1/x, as one instruction of a GPU, where `1.0 / x` is exact and takes about eight. A
        /// subnormal argument or result may count as 0.
        recip Unary::Recip,
        /// The nearest whole number, the even one on a tie.
        round Unary::Round,
    );

    methods!(binary:
        /// The larger of the two. If one is NaN, it is the other.
        maximum Binary::Max,
        /// The smaller of the two. If one is NaN, it is the other.
        minimum Binary::Min,
        /// Whether `self < other`.
        lt Binary::Lt,
        /// Whether `self <= other`.
        le Binary::Le,
        /// Whether `self > other`.
        gt Binary::Gt,
        /// Whether `self >= other`.
        ge Binary::Ge,
        /// Whether `self == other`.
        eq Binary::Eq,
        /// Whether `self != other`.
        ne Binary::Ne,
    );

    methods!(reduce:
        /// The sum along these axes, in an order that the shape and the layout fix. Every thread
        /// that held a term gets it.
        sum Binary::Add,
        /// The largest along these axes, ignoring NaNs.
        max Binary::Max,
        /// The smallest along these axes, ignoring NaNs.
        min Binary::Min,
    );

    /// Sums only what each thread (on a CPU, each SIMD lane) holds, which needs no communication.
    /// Each axis leaves its [`rest`](Axis::rest), to be summed after the loop.
    #[track_caller]
    pub fn partial(self, along: impl Axes) -> Self {
        self.reduce(Binary::Add, along, (), true)
    }

    /// `sum(along).to(to)` in one pass through shared memory, in which each thread finishes only
    /// its own elements. If a cluster shares `along`, give `to` a [`cluster`](Axis::cluster) too:
    /// each block then receives and finishes only its own share.
    #[track_caller]
    pub fn sum_to(self, along: impl Axes, to: impl Axes) -> Self {
        self.reduce(Binary::Add, along, to, false)
    }

    /// The same tile on other layouts of its axes, from [`spread`](super::spread) or
    /// [`Axis::piece`]. It moves through shared memory.
    #[track_caller]
    pub fn to(self, axes: impl Axes) -> Self {
        self.shared().with(axes).load()
    }

    /// Gathers along `axis`: the element at each `index`, or 0 for an index outside the piece. The
    /// tile moves through shared memory, so a cluster can't share `axis`.
    #[track_caller]
    pub fn at(self, axis: Axis, index: impl Operand) -> Self {
        let shared = View::new(|t| {
            let (value, axis) = (t.get::<ValueId>(self.0)?, t.get(axis.0)?);
            t.require_no_cluster(axis, "at")?;
            let mut axes = t.f.values[value].axes.clone();
            axes.extend((!axes.contains(&axis)).then_some(axis));
            t.tile_axes(axes.iter().copied())?;
            t.share(value, axes)
        });
        shared.at(axis, index).load()
    }

    /// Names one of the library's own tiles.
    #[track_caller]
    pub(super) fn named(self, name: &'static str) -> Self {
        Naming(&self).name(name);
        self
    }

    /// Each element's partner along `axis`.
    #[track_caller]
    pub(super) fn exchange(self, axis: Axis, bits: Bits) -> Self {
        self.then(|t, value| {
            let axis = t.get(axis.0)?;
            t.exchange(value, [axis; 2], Source::Bits(bits))
        })
    }

    /// Puts the tile in shared memory (on a CPU, in scratch memory), where any thread can read it.
    #[track_caller]
    pub fn shared(self) -> View {
        View::new(|t| {
            let value = t.get::<ValueId>(self.0)?;
            let axes = t.f.values[value].axes.clone();
            t.share(value, axes)
        })
    }

    /// Prints each element with its index when the kernel runs, and returns the tile.
    #[track_caller]
    pub fn debug(self, label: &str) -> Self {
        with(|t| {
            let value = t.get(self.0)?;
            let value = if t.dtype(value) == DType::Bool {
                t.cast(value, DType::I32)
            } else {
                t.widen(value)
            }?;
            t.push(Kind::Print(label.into(), value));
            Ok(())
        });
        self
    }
}
