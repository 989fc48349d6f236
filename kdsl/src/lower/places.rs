//! Where a thread keeps its share of a tile, and under what name.

use super::{Lower, plan::shape};
use crate::{
    DType,
    ir::{AxisId, Binary, Op, ValueId, VarId},
    thread::{Expr, Kind, Storage, Type},
};

/// On a CPU, a larger array goes in scratch memory, as does every array once the stack holds
/// `STACK_BYTES`.
const STACK_ARRAY_BYTES: usize = 4 << 10;
const STACK_BYTES: usize = 256 << 10;

/// The storage to give a tile, unless it is too large for a CPU's stack.
#[derive(Clone, Copy)]
enum Wanted {
    Registers { zeroed: bool },
    Scratch,
}

/// Where a tile or a variable is stored.
#[derive(Clone)]
pub struct Place {
    pub name: String,
    pub ty: Type,
    /// The axes that index it.
    pub shape: Vec<AxisId>,
}

/// What the result of an operation is called, where the kernel gives it no name.
fn noun(op: Binary) -> &'static str {
    match op {
        Binary::Add => "total",
        Binary::Sub => "difference",
        Binary::Mul => "product",
        Binary::Div => "quotient",
        Binary::Rem => "remainder",
        Binary::Min => "smaller",
        Binary::Max => "larger",
        _ if op.compares() => "holds",
        _ => "bits",
    }
}

impl Lower<'_> {
    pub(super) fn vector_len(&self, axes: &[AxisId]) -> usize {
        self.f.vector_axis(axes).map_or(1, |axis| self.f.axes[axis].vector)
    }

    pub(super) fn tile_type(&self, dtype: DType, axes: &[AxisId]) -> Type {
        Type { dtype, vector: self.backend.simd && self.vector_len(axes) > 1 }
    }

    /// Returns whether the declaration itself made it zero.
    pub(super) fn declare_var(&mut self, id: VarId, zero: bool) -> bool {
        let var = &self.f.vars[id];
        let wanted = if self.plan.in_memory[id] {
            Wanted::Scratch
        } else {
            Wanted::Registers { zeroed: zero }
        };
        let (place, zeroed) =
            self.allocate(var.name.unwrap_or("acc"), var.dtype, &var.axes, wanted);
        self.vars[id] = Some(place);
        zeroed
    }

    pub(super) fn allocate_value(&mut self, id: ValueId) {
        let (value, name) = (&self.f.values[id], self.value_name(id));
        let zero = matches!(&value.op, Op::Load(access) if self.skips_elements(access));
        let wanted = Wanted::Registers { zeroed: zero };
        self.values[id] = Some(self.allocate(&name, value.dtype, &value.axes, wanted).0);
    }

    /// `let x = x.load(..)` is natural in Rust, but in C the pointer has the name.
    pub(super) fn tile_name(&mut self, name: &str) -> String {
        let taken = self.tensor_names.iter().any(|tensor| tensor == name);
        self.names.local(&if taken { format!("{name}_tile") } else { name.into() })
    }

    pub(super) fn value_name(&self, id: ValueId) -> String {
        let (f, value) = (self.f, &self.f.values[id]);
        match (value.name, &value.op) {
            (Some(name), _) => name.into(),
            (_, Op::Load(access)) => {
                format!("{}_in", f.buffers[access.buffer].name.unwrap_or("staged"))
            }
            (_, Op::Get(var)) => format!("old_{}", f.vars[*var].name.unwrap_or("acc")),
            (_, Op::Cast(from)) => format!("{}_{}", self.origin_name(*from), value.dtype),
            (_, Op::Binary(op, ..)) => noun(*op).into(),
            (_, Op::Select(..)) => "chosen".into(),
            (_, Op::Exchange(_)) => "moved".into(),
            _ => "value".into(),
        }
    }

    /// The name of a tile, or of the tensor or variable that it comes straight from.
    fn origin_name(&self, id: ValueId) -> String {
        let (f, value) = (self.f, &self.f.values[id]);
        match (value.name, &value.op) {
            (None, Op::Load(access)) => f.buffers[access.buffer].name.unwrap_or("staged").into(),
            (None, Op::Get(var)) => f.vars[*var].name.unwrap_or("acc").into(),
            _ => self.value_name(id),
        }
    }

    /// The current element of a place; on a CPU, its whole vector unless a lane is chosen.
    pub(super) fn element_of(&self, place: &Place) -> Expr {
        let mut element = Expr::name(&place.name, place.ty);
        for &axis in place.shape.iter().filter(|&&axis| self.f.axes[axis].registers() > 1) {
            element = element.at(self.register(axis));
        }
        match &self.lane {
            Some(lane) if place.ty.vector => element.lane(lane.clone()),
            Some(lane) if !self.backend.simd && self.vector_len(&place.shape) > 1 => {
                element.at(lane.clone())
            }
            _ => element,
        }
    }

    pub(super) fn var(&self, var: VarId) -> Expr {
        self.element_of(self.vars[var].as_ref().expect("a variable is declared before its uses"))
    }

    pub(super) fn declare(
        &mut self,
        name: String,
        ty: Type,
        dims: &[usize],
        storage: Storage,
    ) -> Place {
        self.emit(Kind::Declare { name: name.clone(), ty, dims: dims.into(), storage });
        Place { name, ty, shape: Vec::new() }
    }

    /// Room in a CPU's scratch memory, until the innermost scope ends.
    pub(super) fn scratch_storage(&mut self, bytes: usize) -> Storage {
        let start = self.scratch;
        self.scratch = start.saturating_add(bytes).saturating_add(63) & !63;
        self.shared_bytes = self.shared_bytes.max(self.scratch);
        Storage::Shared(start)
    }

    /// Declares a thread's share of a tile, and returns it with whether it is zeroed.
    fn allocate(
        &mut self,
        name: &str,
        dtype: DType,
        axes: &[AxisId],
        wanted: Wanted,
    ) -> (Place, bool) {
        let (f, ty, shape) = (self.f, self.tile_type(dtype, axes), shape(self.f, axes));
        let lanes = self.vector_len(axes);
        let registers = shape.iter().map(|&axis| f.axes[axis].registers());
        let dims: Vec<_> =
            registers.chain((!self.backend.simd).then_some(lanes)).filter(|&len| len > 1).collect();
        let bytes = dims.iter().copied().fold(dtype.size().max(4) * lanes, usize::saturating_mul);
        self.stack_bytes += if bytes <= STACK_ARRAY_BYTES { bytes } else { 0 };
        let spills = bytes > STACK_ARRAY_BYTES || self.stack_bytes > STACK_BYTES;
        let storage = match wanted {
            Wanted::Scratch if dims.is_empty() => Storage::Registers,
            Wanted::Scratch => self.scratch_storage(bytes),
            _ if spills && !f.is_cuda() && !dims.is_empty() => self.scratch_storage(bytes),
            Wanted::Registers { zeroed: true } => Storage::ZeroedRegisters,
            Wanted::Registers { zeroed: false } => Storage::Registers,
        };
        let name = self.tile_name(name);
        (
            Place { shape, ..self.declare(name, ty, &dims, storage) },
            storage == Storage::ZeroedRegisters,
        )
    }
}
