//! The thread IR: what one thread does, as typed statements that print as either CUDA C or C.

mod expr;
mod hopper;
mod intrinsic;
mod text;
mod verify;

pub use expr::{Builtin, Expr, Node, Type};
pub use hopper::Hopper;
pub use intrinsic::{Hints, Intrinsic};
pub use verify::verify;

use crate::{DType, Location, Options, Slot, ir::Binary};

pub struct Routine {
    pub options: Options,
    pub threads: usize,
    pub cluster: usize,
    /// The second argument of `__launch_bounds__`.
    pub resident_blocks: usize,
    pub params: Vec<Parameter>,
    /// Bytes of shared memory, or of a CPU's scratch memory.
    pub shared_bytes: usize,
    pub shared_align: usize,
    /// Whether it makes non-temporal stores, which need a fence at the end.
    pub streams: bool,
    pub body: Vec<Stmt>,
}

pub struct Parameter {
    pub name: String,
    pub slot: Slot,
    /// For a pointer, the type that it points to.
    pub dtype: DType,
    pub written: bool,
}

#[derive(Clone, Debug)]
pub struct Stmt {
    pub kind: Kind,
    pub at: Option<Location>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Let(String, Expr),
    /// A variable, or an array of them if it has `dims`.
    Declare {
        name: String,
        ty: Type,
        dims: Vec<usize>,
        storage: Storage,
    },
    /// `place = value`, or `place = op(place, value)`.
    Assign(Expr, Option<Binary>, Expr),
    For {
        name: String,
        ty: Type,
        range: [Expr; 2],
        step: Expr,
        unroll: bool,
        body: Vec<Stmt>,
    },
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    Break,
    Return,
    /// A call, for its effect.
    Do(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    Registers,
    ZeroedRegisters,
    /// At this many bytes into the block's shared or scratch memory.
    Shared(usize),
}

/// Whether `body` has this expression anywhere.
pub fn mentions(body: &[Stmt], wanted: &Expr) -> bool {
    fn has(expr: &Expr, wanted: &Expr) -> bool {
        expr == wanted || expr.node.children().into_iter().any(|child| has(child, wanted))
    }
    body.iter().any(|stmt| match &stmt.kind {
        Kind::Let(_, value) | Kind::Do(value) => has(value, wanted),
        Kind::Assign(place, _, value) => has(place, wanted) || has(value, wanted),
        Kind::For { range, step, body, .. } => {
            range.iter().chain([step]).any(|bound| has(bound, wanted)) || mentions(body, wanted)
        }
        Kind::If(condition, then, otherwise) => {
            has(condition, wanted) || mentions(then, wanted) || mentions(otherwise, wanted)
        }
        Kind::Declare { .. } | Kind::Break | Kind::Return => false,
    })
}
