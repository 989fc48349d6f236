//! Random element-wise expressions.

use kdsl::DType::{self, *};

use super::dice::Dice;

pub const DTYPES: [DType; 16] =
    [F32, F32, F32, F32, F16, BF16, BF16, E4M3, E5M2, I64, I32, U32, I16, U16, I8, U8];

/// What a term can load, or take its index from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// `x[m, k]`
    X,
    /// `w[n, k]`
    W,
    /// `cube[m, n, k]`
    Cube,
    /// `c[m, n]`, which may be the output.
    C,
}

/// How a load indexes its tensor, and how the elements reach their threads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub index: Index,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Index {
    Direct,
    /// The rows that a table names.
    LoadedRows,
    /// Each row twice.
    HalvedRows,
    /// The rows that a variable names, which only shared memory can take to other threads.
    HeldRows,
    // These are along the last dimension.
    Shifted(i32),
    Reversed,
    Strided,
    /// By an index that isn't linear, and may be outside.
    Scrambled,
    /// Each element this many times over, as packed weights are read.
    Repeated(usize),
    /// In pages of four, which a table names.
    Paged,
    /// Taken apart by `/` and `%` of this many steps, and put together again.
    Folded(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Registers,
    Staged,
    /// Loaded on another layout, with this vector, and moved through shared memory.
    Moved(usize),
}

impl Route {
    pub fn roll(dice: &mut Dice, source: Source) -> Self {
        let kind = dice.between(0, 11);
        let index = match kind {
            // Other blocks may be writing the other elements of `c`.
            _ if source == Source::C => Index::Direct,
            0 => Index::Shifted(dice.around_zero(9)),
            1 => dice.pick(&[Index::Reversed, Index::Strided]),
            2 => dice.pick(&[Index::Scrambled, Index::LoadedRows, Index::HalvedRows]),
            3 => {
                let repeated = Index::Repeated(dice.pick(&[2, 3, 8]));
                dice.pick(&[Index::HeldRows, repeated, Index::Paged])
            }
            _ => Index::Direct,
        };
        let via = match dice.between(0, 9) {
            0 | 1 => Via::Staged,
            2 => Via::Moved(dice.pick(&[1, 2, 4, 8])),
            _ => Via::Registers,
        };
        // Only a staged view's divisions are rewritten.
        let is_folded = matches!(kind, 4 | 5) && via == Via::Staged && source != Source::C;
        Self { index: if is_folded { Index::Folded(kind - 3) } else { index }, via }
    }

    pub fn gathers(self) -> bool {
        self.gathers_rows()
            || matches!(
                self.index,
                Index::Scrambled | Index::Repeated(_) | Index::Paged | Index::Folded(_)
            )
    }

    pub fn gathers_rows(self) -> bool {
        matches!(self.index, Index::LoadedRows | Index::HalvedRows | Index::HeldRows)
    }
}

#[derive(Clone, Debug)]
pub enum Term {
    Load(Source, Route),
    /// The index along the first or the last dimension of a source.
    Index(Source, usize),
    Constant(i32),
    FloatScalar,
    IntScalar,
    /// The reduction's result.
    Total,
    Gather(Box<Term>),
    /// Times the words of `bytes[n, 4 * k]`, as this type, perhaps with a scale.
    Dot4(DType, Box<Term>, Option<Box<Term>>),
    Cast(DType, Box<Term>),
    Unary(&'static str, Box<Term>),
    Binary(&'static str, DType, Box<[Term; 2]>),
    /// A comparison of the first two chooses between the second and the third.
    Select(&'static str, DType, Box<[Term; 3]>),
    /// The same as whole numbers, by way of a scan, a sort or the like along k, which is undone.
    Undone(&'static str, Box<Term>),
    /// With the two of each pair along k swapped, where k allows pairs.
    Swapped(Box<Term>),
    /// A few random bits, with this as the counter.
    Random(Box<Term>),
    /// Bound by `let`, and perhaps used twice.
    Named(bool, Box<Term>),
}

impl Term {
    pub fn load(dice: &mut Dice, source: Source) -> Self {
        Self::Load(source, Route::roll(dice, source))
    }

    /// This term, and all within it.
    pub fn parts(&self) -> Vec<&Self> {
        let inner: Vec<&Self> = match self {
            Self::Gather(a) | Self::Cast(_, a) | Self::Unary(_, a) | Self::Named(_, a) => vec![a],
            Self::Undone(_, a) | Self::Swapped(a) | Self::Random(a) => vec![a],
            Self::Dot4(_, a, scale) => scale.iter().chain([a]).map(Box::as_ref).collect(),
            Self::Binary(.., sides) => sides.iter().collect(),
            Self::Select(.., sides) => sides.iter().collect(),
            _ => Vec::new(),
        };
        inner.into_iter().flat_map(Self::parts).chain([self]).collect()
    }
}

const UNARY: [&str; 17] = [
    "neg",
    "abs",
    "exp",
    "exp2",
    "ln",
    "ln_1p",
    "sqrt",
    "rsqrt",
    "round",
    "not",
    "bits",
    "abs_i32",
    "tanh",
    "unsigned",
    "recip",
    "truncated",
    "truncated",
];
const ON_FLOATS: [&str; 8] = ["+", "+", "-", "*", "*", "/", "min", "max"];
const ON_INTEGERS: [&str; 12] = ["+", "-", "*", "/", "%", "min", "max", "&", "|", "^", "<<", ">>"];
const TESTS: [&str; 10] = ["<", "<=", ">", ">=", "==", "!=", "and", "or", "xor", "count"];

/// What may appear in a term.
#[derive(Clone, Copy)]
pub struct Palette<'a> {
    pub sources: &'a [Source],
    pub total: bool,
}

impl Palette<'_> {
    /// A term that varies along all the axes of `source`.
    pub fn over(self, dice: &mut Dice, source: Source) -> Term {
        let load = Term::load(dice, source);
        let load = match dice.between(0, 7) {
            0 | 1 => Term::Undone(dice.pick(&["scan", "sort", "top_k", "fetch"]), load.into()),
            _ => load,
        };
        let load = if dice.one_in(4) { Term::Swapped(load.into()) } else { load };
        if dice.one_in(4) { load } else { self.join(dice, load) }
    }

    /// A term that uses `first`.
    pub fn join(self, dice: &mut Dice, first: Term) -> Term {
        let depth = dice.between(0, 2);
        let sides = [first, self.term(dice, depth)];
        Term::Binary(dice.pick(&["+", "-", "*"]), dice.pick(&[F32, F32, F32, I32]), sides.into())
    }

    fn term(self, dice: &mut Dice, depth: usize) -> Term {
        let (source, dtype) = (dice.pick(self.sources), dice.pick(&[F32, F32, I32, I32, U32]));
        if depth == 0 {
            return match dice.between(0, 9) {
                0 | 1 => Term::Index(source, dice.between(0, 1)),
                2 => Term::Constant(dice.around_zero(9)),
                3 => Term::FloatScalar,
                4 => Term::IntScalar,
                5 if self.total => Term::Total,
                _ => Term::load(dice, source),
            };
        }
        let inner = |dice: &mut Dice| {
            let depth = dice.between(0, depth - 1);
            self.term(dice, depth)
        };
        match dice.between(0, 12) {
            12 => Term::Random(inner(dice).into()),
            0 => Term::Gather(inner(dice).into()),
            1 if self.sources.contains(&Source::W) => {
                let scale = dice.one_in(2).then(|| inner(dice).into());
                Term::Dot4(dice.pick(&[I32, U32]), inner(dice).into(), scale)
            }
            2 => Term::Cast(dice.pick(&DTYPES), inner(dice).into()),
            3 | 4 => Term::Unary(dice.pick(&UNARY), inner(dice).into()),
            5 | 6 => Term::Select(dice.pick(&TESTS), dtype, [(); 3].map(|()| inner(dice)).into()),
            7 => Term::Named(dice.one_in(2), inner(dice).into()),
            _ => {
                let op = dice.pick(if dtype == F32 { &ON_FLOATS[..] } else { &ON_INTEGERS });
                Term::Binary(op, dtype, [(); 2].map(|()| inner(dice)).into())
            }
        }
    }
}
