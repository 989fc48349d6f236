//! Tiles, the operations that define them, and variables.

use super::{Access, Affine, AxisId, Cuts, Digit, Exchange, Name, Range, ValueId, VarId};
use crate::DType;

/// A tile.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub name: Name,
    pub op: Op,
    pub dtype: DType,
    /// Without unit axes. An axis with a vector comes last.
    pub axes: Vec<AxisId>,
    /// The cuts along which it may differ from block to block.
    pub cuts: Cuts,
    /// For an integer, the range of its valid elements, and a number that divides them all.
    pub range: Range,
    pub multiple: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The bits of an `f32`, a `u32` or a `bool`. An `i32` constant is `Affine`.
    Const(u32),
    Affine(Affine),
    /// The run-time scalar at this position in the parameters.
    Scalar(usize),
    /// Whether an element of the axis is valid.
    Valid(AxisId),
    Unary(Unary, ValueId),
    Binary(Binary, ValueId, ValueId),
    Select(ValueId, ValueId, ValueId),
    Cast(ValueId),
    Bitcast(ValueId),
    /// The sum of the four products of two words' bytes, times a 16-bit scale.
    Dot4(ValueId, ValueId, Option<ValueId>),
    Load(Access),
    /// The variable as it is now.
    Get(VarId),
    /// Combines along `over`. The result may lay the other axes out anew. If `partial`, each thread
    /// combines only what it holds, and the result has the rest of each axis.
    Reduce {
        op: Binary,
        value: ValueId,
        over: Vec<AxisId>,
        partial: bool,
    },
    /// Σₖ a · b.
    Dot {
        a: ValueId,
        b: Access,
        k: AxisId,
    },
    Exchange(Exchange),
    /// Combines the lanes of a CPU's vector. Only passes make it.
    AcrossLanes(Binary, ValueId),
    /// A reduce-scatter within a warp: sums across `lanes`, and distributes the registers of
    /// `along` among them. The result has that axis over `lanes` too. Only passes make it.
    ScatterSums {
        value: ValueId,
        along: AxisId,
        lanes: Digit,
    },
    /// An all-gather across `lanes`, which undoes the distribution that `ScatterSums` made as
    /// `along`.
    Gather {
        value: ValueId,
        along: AxisId,
        lanes: Digit,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Neg,
    Not,
    Abs,
    Exp,
    Exp2,
    Ln,
    Ln1p,
    Sqrt,
    Rsqrt,
    Recip,
    Round,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Lt,
    Le,
    Gt,
    Ge,
    Eq,
    Ne,
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Gt | Self::Ge | Self::Eq | Self::Ne)
    }

    /// C's operator, or else the kernel's method.
    pub fn spelling(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::Min => "minimum",
            Self::Max => "maximum",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::Eq => "==",
            Self::Ne => "!=",
        }
    }
}

/// A tile that statements can change.
#[derive(Clone, Debug, PartialEq)]
pub struct Var {
    pub name: Name,
    pub dtype: DType,
    pub axes: Vec<AxisId>,
}
