//! Keeps a CPU's kernel small enough to compile quickly.
//!
//! The C compiler's time grows faster than the unrolled code. A loop with a long body gains least
//! from being unrolled, so those are rolled up first, and small tiles of accumulators stay in
//! registers.

use crate::{
    DType, Isa, Target,
    ir::{Binary, Unary},
    thread::{Expr, Intrinsic, Kind, Node, Stmt},
};

/// About how many operations GCC gets through in a second.
const BUDGET: usize = 6000;
/// A nest this small is always left unrolled.
const SMALL: usize = 64;

pub fn limit(body: &mut [Stmt], target: Target) {
    let mut most = BUDGET;
    while size(body, target) > BUDGET && most >= SMALL {
        roll_up(body, most, target);
        most = most * 2 / 3;
    }
}

/// Rolls up the loops that would unroll to more than `most` operations, the outermost first.
fn roll_up(body: &mut [Stmt], most: usize, target: Target) {
    for stmt in body {
        let is_large = size(std::slice::from_ref(stmt), target) > most;
        match &mut stmt.kind {
            Kind::For { unroll, body, .. } if is_large => {
                *unroll = false;
                roll_up(body, most, target);
            }
            Kind::If(_, then, otherwise) if is_large => {
                [then, otherwise].into_iter().for_each(|side| roll_up(side, most, target))
            }
            _ => {}
        }
    }
}

/// The operations that the C compiler sees, once it has unrolled and inlined.
fn size(body: &[Stmt], target: Target) -> usize {
    let of_stmt = |stmt: &Stmt| match &stmt.kind {
        Kind::Let(_, value) | Kind::Do(value) => operations(value, target),
        Kind::Assign(place, _, value) => 1 + operations(place, target) + operations(value, target),
        Kind::For { range: [start, end], unroll: true, body, .. } => {
            let trips = end.as_int().zip(start.as_int()).map_or(1, |(end, start)| end - start);
            size(body, target).saturating_mul(trips.max(1) as usize)
        }
        Kind::For { body, .. } => 8 + size(body, target),
        Kind::If(condition, then, otherwise) => {
            4 + operations(condition, target) + size(then, target) + size(otherwise, target)
        }
        Kind::Declare { .. } | Kind::Break | Kind::Return => 0,
    };
    body.iter().map(of_stmt).fold(0, usize::saturating_add)
}

fn operations(expr: &Expr, target: Target) -> usize {
    use Intrinsic::{AcrossLanes, LoadFirst, LoadLanes, StoreFirst, StoreLanes, Stream, Transpose};
    let own = match &*expr.node {
        Node::Call(LoadFirst(_) | LoadLanes(_) | StoreFirst(_) | StoreLanes(_), _) => 24,
        Node::Call(Stream(_) | Transpose, _) => 40,
        Node::Call(Intrinsic::PairProducts | Intrinsic::VectorDot4(_), _)
            if target == Target::Cpu(Isa::Generic) =>
        {
            24
        }
        Node::Call(AcrossLanes(..), _) => 10,
        Node::Unary(Unary::Neg | Unary::Not | Unary::Abs, _) => 1,
        Node::Unary(..) => 24,
        Node::Cast(from) if expr.ty.dtype.is_narrow_float() || from.ty.dtype.size() == 1 => 10,
        Node::Select(..) | Node::Binary(Binary::Min | Binary::Max, ..) => 4,
        // Most arithmetic on indices folds away.
        Node::Binary(..) | Node::Cast(_) if expr.ty == DType::I64.into() => 0,
        Node::Binary(..) | Node::Cast(_) | Node::Call(..) | Node::Deref(_) | Node::Splat(_) => 1,
        _ => 0,
    };
    own + expr.node.children().into_iter().map(|child| operations(child, target)).sum::<usize>()
}
