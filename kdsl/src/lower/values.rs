//! Tiles as expressions for the current element.

use super::{Lower, Place};
use crate::{
    DType, Slot,
    ir::{Binary, Op, ValueId, VarId},
    thread::{Expr, Intrinsic, Kind, Node, Type},
};

impl Lower<'_> {
    pub(super) fn value(&mut self, id: ValueId) -> Expr {
        match &self.values[id] {
            Some(place) => self.element_of(place),
            None => self.compute(id),
        }
    }

    /// Stores the current element of a tile: in its array, or else in a new constant.
    pub(super) fn define(&mut self, id: ValueId) {
        let element = self.compute(id);
        self.assign(id, element);
    }

    pub(super) fn assign(&mut self, id: ValueId, element: Expr) {
        match &self.values[id] {
            Some(place) => self.emit(Kind::Assign(self.element_of(place), None, element)),
            None => {
                let name = self.tile_name(&self.value_name(id));
                self.values[id] =
                    Some(Place { name: name.clone(), ty: element.ty, shape: Vec::new() });
                self.emit(Kind::Let(name, element));
            }
        }
    }

    pub(super) fn update(&mut self, var: VarId, op: Option<Binary>, value: ValueId) {
        let place = self.var(var);
        let value = self.value(value).splat_if(place.ty.vector);
        match &*value.node {
            // Without an explicit FMA, GCC reloads operands and spills accumulators when a tile
            // needs every register.
            Node::Binary(Binary::Mul, a, b)
                if op == Some(Binary::Add) && place.ty.vector && place.ty.dtype == DType::F32 =>
            {
                let args = [a.clone().splat_if(true), b.clone().splat_if(true), place.clone()];
                self.emit(Kind::Assign(place, None, Expr::call(Intrinsic::Fma, args, value.ty)));
            }
            _ => self.emit(Kind::Assign(place, op, value)),
        }
    }

    /// Whether this is a GPU's vector of bf16, each of which widens straight from its 32-bit word.
    fn is_loaded_in_pairs(&self, id: ValueId) -> bool {
        let value = &self.f.values[id];
        !self.backend.simd
            && value.dtype == DType::BF16
            && matches!(value.op, Op::Load(_))
            && self.vector_len(&value.axes) > 1
    }

    /// The `u32` that this `i32` is just a cast of, if no value changes by that.
    fn small_word(&self, id: ValueId) -> Option<ValueId> {
        let (value, &Op::Cast(word)) = (&self.f.values[id], &self.f.values[id].op) else {
            return None;
        };
        let dtypes = (self.f.values[word].dtype, value.dtype);
        let is_same = dtypes == (DType::U32, DType::I32) && value.range.low >= 0;
        (is_same && self.plan.inlined[id]).then_some(word)
    }

    fn compute(&mut self, id: ValueId) -> Expr {
        let value = &self.f.values[id];
        let (dtype, tile) = (value.dtype, self.tile_type(value.dtype, &value.axes));
        let ty = Type { dtype, vector: tile.vector && self.lane.is_none() };
        let result = match value.op {
            Op::Const(bits) if dtype == DType::F32 => {
                Expr::new(Node::Float(f32::from_bits(bits)), dtype)
            }
            Op::Const(bits) => Expr::new(Node::Int(bits.into()), dtype),
            Op::Affine(ref affine) => self.affine_lanes(affine),
            Op::Scalar(param) => self.param(Slot::Scalar { param }, dtype),
            // It stays a scalar where it can, so that a constant one folds away.
            Op::Valid(axis) => return self.all(&self.unproven(self.f.validity(axis, self.full))),
            Op::Unary(op, a) => Expr::new(Node::Unary(op, self.value(a)), ty),
            Op::Binary(..) if ty.vector && self.is_short_sum(id) => self.short_sum(id),
            Op::Binary(op, a, b) => self.value(a).binary(op, self.value(b)),
            Op::Select(condition, a, b) => {
                self.value(condition).select(self.value(a), self.value(b))
            }
            Op::Cast(a) if self.f.values[a].dtype == DType::Bool => {
                self.value(a).select(Expr::number(1, dtype), Expr::number(0, dtype))
            }
            Op::Cast(a) if self.is_loaded_in_pairs(a) => {
                let place: Vec<_> = self.value(a).node.children().into_iter().cloned().collect();
                Expr::call(Intrinsic::Bf16At, place, dtype)
            }
            Op::Cast(a) if self.f.values[a].dtype == DType::I64 => {
                Expr::call(Intrinsic::NarrowIndex { vector: ty.vector }, [self.value(a)], ty)
            }
            Op::Cast(a) if let Some(word) = self.small_word(a).filter(|_| !ty.vector) => {
                self.value(word).cast(dtype)
            }
            Op::Cast(a) => self.value(a).cast(dtype),
            Op::Bitcast(_) if let Some(float) = self.upper_half_of(id) => {
                Expr::call(Intrinsic::UpperHalf, [self.value(float)], dtype)
            }
            Op::Bitcast(a) => Expr::new(Node::Bitcast(self.value(a)), ty),
            Op::Dot4(a, b, scale) => self.dot4([a, b], scale, ty),
            Op::Load(ref access) => (self.backend.load_expression)(self, access),
            Op::Get(var) => self.var(var),
            Op::AcrossLanes(op, a) => {
                Expr::call(Intrinsic::AcrossLanes(op, dtype), [self.value(a)], dtype)
            }
            Op::Exchange(exchange) => self.exchanged(exchange),
            Op::ScatterSums { value, along, lanes } => self.scatter_sums(id, value, along, lanes),
            Op::Gather { value, along, lanes } => self.gather_lanes(id, value, along, lanes),
            Op::Reduce { .. } | Op::Dot { .. } => unreachable!("the passes expand these"),
        };
        let result = if self.plan.opaque[id] {
            Expr::call(Intrinsic::Wrapped, [result], ty)
        } else {
            result
        };
        result.splat_if(ty.vector)
    }
}
