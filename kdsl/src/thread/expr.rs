//! Expressions, and constructors that fold constants and identities.

use std::ops::{Add, Div, Mul, Rem, Sub};

use super::Intrinsic;
use crate::{
    DType,
    ir::{Binary, Unary},
};

/// A scalar, or on a CPU a vector of them. A pointer has the type that it points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub vector: bool,
}

impl Type {
    pub const WORDS: Self = Self { dtype: DType::I32, vector: true };
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        Self { dtype, vector: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub node: Box<Node>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// An integer or a `bool`.
    Int(i64),
    Float(f32),
    Text(String),
    Name(String),
    Builtin(Builtin),
    /// An element of an array, or a lane of a vector.
    At(Expr, Expr),
    /// A pointer plus a number of elements.
    Offset(Expr, Expr),
    Deref(Expr),
    AddressOf(Expr),
    Unary(Unary, Expr),
    Binary(Binary, Expr, Expr),
    /// With a scalar condition, only the chosen side is evaluated.
    Select(Expr, Expr, Expr),
    Cast(Expr),
    Bitcast(Expr),
    Splat(Expr),
    Call(Intrinsic, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Thread,
    Block,
    /// The blocks of the launch.
    Blocks,
    /// The vector 0, 1, 2, …
    Lanes,
}

impl Expr {
    pub fn new(node: Node, ty: impl Into<Type>) -> Self {
        Self { node: Box::new(node), ty: ty.into() }
    }

    pub fn int(n: i64) -> Self {
        Self::new(Node::Int(n), if i32::try_from(n).is_ok() { DType::I32 } else { DType::I64 })
    }

    pub fn truth() -> Self {
        Self::new(Node::Int(1), DType::Bool)
    }

    /// The number `n` as a scalar of this type.
    pub fn number(n: i16, dtype: DType) -> Self {
        let node = if dtype == DType::F32 { Node::Float(n.into()) } else { Node::Int(n.into()) };
        Self::new(node, dtype)
    }

    pub fn name(name: &str, ty: impl Into<Type>) -> Self {
        Self::new(Node::Name(name.into()), ty)
    }

    pub fn call(function: Intrinsic, args: impl Into<Vec<Self>>, ty: impl Into<Type>) -> Self {
        Self::new(Node::Call(function, args.into()), ty)
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Node::Int(n) = *self.node { Some(n) } else { None }
    }

    pub fn is_true(&self) -> bool {
        *self == Self::truth()
    }

    pub fn at(self, index: Self) -> Self {
        let ty = self.ty;
        Self::new(Node::At(self, index), ty)
    }

    pub fn lane(self, lane: Self) -> Self {
        let dtype = self.ty.dtype;
        Self::new(Node::At(self, lane), dtype)
    }

    /// This pointer plus a number of elements.
    pub fn offset(self, by: Self) -> Self {
        let dtype = self.ty.dtype;
        if by.as_int() == Some(0) { self } else { Self::new(Node::Offset(self, by), dtype) }
    }

    pub fn address(self) -> Self {
        let ty = self.ty;
        Self::new(Node::AddressOf(self), ty)
    }

    pub fn deref(self, vector: bool) -> Self {
        let dtype = self.ty.dtype;
        Self::new(Node::Deref(self), Type { dtype, vector })
    }

    pub fn cast(self, dtype: DType) -> Self {
        let ty = Type { dtype, ..self.ty };
        let is_integer = |dtype: DType| !dtype.is_float() && dtype != DType::Bool;
        match &*self.node {
            _ if self.ty == ty => self,
            // A change of sign is lost in a narrower integer.
            Node::Cast(word)
                if !ty.vector
                    && is_integer(dtype)
                    && dtype.size() < 4
                    && (word.ty.dtype, self.ty.dtype) == (DType::U32, DType::I32) =>
            {
                word.clone().cast(dtype)
            }
            _ => Self::new(Node::Cast(self), ty),
        }
    }

    /// Makes a scalar a vector, if `vector`.
    pub fn splat_if(self, vector: bool) -> Self {
        let ty = Type { vector, ..self.ty };
        if self.ty.vector || !vector { self } else { Self::new(Node::Splat(self), ty) }
    }

    pub fn and(self, other: Self) -> Self {
        self.binary(Binary::And, other)
    }

    pub fn select(self, a: Self, b: Self) -> Self {
        let vector = self.ty.vector || a.ty.vector || b.ty.vector;
        let (a, b) = (a.splat_if(vector), b.splat_if(vector));
        let ty = a.ty;
        if self.is_true() { a } else { Self::new(Node::Select(self, a, b), ty) }
    }

    pub fn binary(self, op: Binary, other: Self) -> Self {
        if let Some(folded) = self.fold(op, &other) {
            return folded;
        }
        let vector = self.ty.vector || other.ty.vector;
        let operands = if other.ty.dtype == DType::I64 { DType::I64 } else { self.ty.dtype };
        // C broadcasts a scalar by itself in arithmetic, but not in a call or a mask.
        let explicit =
            vector && (matches!(op, Binary::Min | Binary::Max) || operands == DType::Bool);
        let ty = Type { dtype: if op.compares() { DType::Bool } else { operands }, vector };
        Self::new(Node::Binary(op, self.splat_if(explicit), other.splat_if(explicit)), ty)
    }

    fn fold(&self, op: Binary, other: &Self) -> Option<Self> {
        if op == Binary::And && (self.is_true() || other.is_true()) {
            return Some(if self.is_true() { other } else { self }.clone());
        }
        let signed = |side: &Self| matches!(side.ty.dtype, DType::I32 | DType::I64);
        if !signed(self) || !signed(other) {
            return None;
        }
        Some(match (op, self.as_int(), other.as_int()) {
            (Binary::Add, Some(a), Some(b)) => Self::int(a.checked_add(b)?),
            (Binary::Sub, Some(a), Some(b)) => Self::int(a.checked_sub(b)?),
            (Binary::Mul, Some(a), Some(b)) => Self::int(a.checked_mul(b)?),
            (Binary::Div, Some(a), Some(b)) => Self::int(a.checked_div(b)?),
            (Binary::Rem, Some(a), Some(b)) => Self::int(a.checked_rem(b)?),
            (Binary::Min, Some(a), Some(b)) => Self::int(a.min(b)),
            (Binary::Min, _, Some(b)) => match &*self.node {
                Node::Binary(Binary::Min, x, a) => {
                    x.clone().binary(op, Self::int(a.as_int()?.min(b)))
                }
                _ => return None,
            },
            (Binary::Max, Some(a), Some(b)) => Self::int(a.max(b)),
            (Binary::Lt, Some(a), Some(b)) if a < b => Self::truth(),
            (Binary::Add, Some(0), _) | (Binary::Mul, Some(1), _) => other.clone(),
            (Binary::Add | Binary::Sub, _, Some(0)) | (Binary::Mul | Binary::Div, _, Some(1)) => {
                self.clone()
            }
            (Binary::Mul, _, Some(0)) | (Binary::Rem, _, Some(1)) if !self.ty.vector => {
                Self::int(0)
            }
            (Binary::Add, _, Some(n)) if n < 0 => self.clone() - Self::int(n.checked_neg()?),
            (Binary::Add, ..) => match &*other.node {
                Node::Binary(op @ (Binary::Add | Binary::Sub), a, b)
                    if !other.ty.vector && !self.ty.vector =>
                {
                    (self.clone() + a.clone()).binary(*op, b.clone())
                }
                _ => return None,
            },
            (Binary::Mul, _, Some(b)) => match &*self.node {
                Node::Binary(Binary::Mul, x, a) => {
                    let product = i32::try_from(a.as_int()?.checked_mul(b)?).ok()?;
                    x.clone() * Self::int(product.into())
                }
                _ => return None,
            },
            _ => return None,
        })
    }
}

impl From<usize> for Expr {
    fn from(n: usize) -> Self {
        Self::int(n as i64)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Expr>> $trait<T> for Expr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$trait, other.into())
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);

macro_rules! children {
    ($node:expr, $iter:ident) => {
        match $node {
            Node::Int(_) | Node::Float(_) | Node::Text(_) | Node::Name(_) | Node::Builtin(_) => {
                Vec::new()
            }
            Node::Deref(a) | Node::AddressOf(a) | Node::Unary(_, a) => vec![a],
            Node::Cast(a) | Node::Bitcast(a) | Node::Splat(a) => vec![a],
            Node::At(a, b) | Node::Offset(a, b) | Node::Binary(_, a, b) => vec![a, b],
            Node::Select(a, b, c) => vec![a, b, c],
            Node::Call(_, args) => args.$iter().collect(),
        }
    };
}

impl Node {
    pub fn children(&self) -> Vec<&Expr> {
        children!(self, iter)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        children!(self, iter_mut)
    }
}
