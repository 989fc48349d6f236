//! Where lowering differs between the kinds of device.

use super::Lower;
use crate::{
    DType, Target,
    ir::{Access, ValueId},
    thread::Expr,
};

#[derive(Clone, Copy)]
pub struct Backend {
    /// Whether a vector is one value of a SIMD type, and not one more dimension of an array.
    pub simd: bool,
    /// Whether predication is nearly free, so that no loop is split to avoid a mask.
    pub has_predicates: bool,
    /// The type of loops' counters.
    pub index_type: DType,
    /// A nest of at most this many iterations is unrolled.
    pub unrolled_trips: usize,
    /// Defines the current element of a tile that is loaded.
    pub load: fn(&mut Lower<'_>, ValueId, &Access),
    /// The same load as a part of its user's expression, where the plan allows that.
    pub load_expression: fn(&mut Lower<'_>, &Access) -> Expr,
    pub store: fn(&mut Lower<'_>, &Access, ValueId),
}

const GPU: Backend = Backend {
    simd: false,
    has_predicates: true,
    index_type: DType::I32,
    // An array stays in registers only if all its indices are constants.
    unrolled_trips: usize::MAX,
    load: |lower, id, access| lower.gpu_load(id, access),
    load_expression: |lower, access| lower.gpu_element(access),
    store: |lower, access, value| lower.gpu_store(access, value),
};

const CPU: Backend = Backend {
    simd: true,
    has_predicates: false,
    // Addresses are 64-bit, and narrower indices would hide the loops' strides.
    index_type: DType::I64,
    unrolled_trips: 64,
    load: |lower, id, access| lower.cpu_define_load(id, access),
    load_expression: |lower, access| lower.cpu_load(access),
    store: |lower, access, value| lower.cpu_store(access, value),
};

impl Backend {
    pub fn of(target: Target) -> Self {
        if target.is_cuda() { GPU } else { CPU }
    }
}
