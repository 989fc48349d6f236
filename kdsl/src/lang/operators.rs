//! Rust's operators on tiles, axes, scalars and variables.

use std::ops;

use super::{Axis, Operand, Scalar, Tile, Var, tile::binary};
use crate::ir::{Binary, Unary};

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        operators!(@left $trait $method $op: Tile, Axis, Scalar<f32>, Scalar<i32>);
        operators!(@number $trait $method $op: f32, i32, u32, usize);
    )*};
    (@left $trait:ident $method:ident $op:ident: $($left:ty),*) => {$(
        operators!(@one $trait $method $op [T: Operand] $left, T);
    )*};
    (@number $trait:ident $method:ident $op:ident: $($left:ty),*) => {$(
        operators!(@one $trait $method $op [] $left, Tile);
        operators!(@one $trait $method $op [] $left, Axis);
        operators!(@one $trait $method $op [T: Copy] $left, Scalar<T>);
    )*};
    (@one $trait:ident $method:ident $op:ident [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Tile;

            #[track_caller]
            fn $method(self, other: $right) -> Tile {
                binary(Binary::$op, self, other)
            }
        }
    };
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
);

macro_rules! assignments {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$trait<T> for Var {
            #[track_caller]
            fn $method(&mut self, other: T) {
                self.update(Some(Binary::$op), other);
            }
        }
    )*};
}

assignments!(AddAssign add_assign Add, SubAssign sub_assign Sub, MulAssign mul_assign Mul);

impl ops::Neg for Tile {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Tile {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
