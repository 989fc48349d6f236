//! From what a block does to tiles, to what a thread does to its share of them.
//!
//! A thread's share is an array with a dimension for each axis of which it holds several
//! registers. Loops with constant bounds walk it, so the C compiler keeps it in registers. A
//! vector is one more dimension on a GPU, and the elements' type on a CPU.

mod addresses;
mod arrays;
mod atomics;
mod backend;
mod cpu;
mod dot4;
mod emit;
mod exchanges;
mod fusion;
mod gpu;
mod grid;
mod hints;
mod indices;
mod names;
mod nests;
mod overflow;
mod places;
mod plan;
mod producer;
mod products;
mod runs;
mod shuffles;
mod statements;
mod streaming;
mod sweep;
mod tensor_cores;
mod truncation;
mod unrolling;
mod values;
mod warpgroups;

use std::collections::BTreeMap;

pub use names::identifier;

use self::{
    backend::Backend, emit::Counter, indices::Global, names::Names, places::Place, plan::Plan,
};
use crate::{
    Error, Location, Slot,
    build::MAX_NODES,
    ir::{Affine, Arena, AxisId, Function, LoopId, PANEL_ALIGN, ValueId, VarId},
    thread::{Expr, Parameter, Routine, Stmt},
};

struct Lower<'a> {
    f: &'a Function,
    backend: Backend,
    plan: &'a Plan,
    names: Names,
    at: Option<Location>,
    /// The statements of the innermost open body.
    out: Vec<Stmt>,
    /// What is declared once at the top, when first needed.
    prologue: BTreeMap<Global, (Expr, Stmt)>,
    params: BTreeMap<Slot, Parameter>,
    tensor_names: Vec<String>,
    values: Arena<ValueId, Option<Place>>,
    vars: Arena<VarId, Option<Place>>,
    steps: Arena<LoopId, Expr>,
    counters: Vec<Counter>,
    /// Expressions that the enclosing conditions prove positive.
    known: Vec<Affine>,
    /// The current register of each axis that an enclosing loop runs over.
    registers: Vec<(AxisId, Expr)>,
    /// Overrides of an axis's local index, for instructions with an addressing of their own.
    locals: Vec<(AxisId, Expr)>,
    /// The current element of the vector. On a CPU, `None` stands for all of them.
    lane: Option<Expr>,
    /// The loop of which only full iterations are being lowered.
    full: Option<LoopId>,
    /// The innermost open loop whose first iteration is peeled.
    peeled: Option<LoopId>,
    /// The axis of which only unmasked vectors are being lowered.
    interior: Option<AxisId>,
    /// The shifted axis whose index has a name here, that name, and whether it was used.
    named_index: Option<(AxisId, Expr, bool)>,
    /// On a GPU, a shifted axis and the variable that says its current register is clear of both
    /// edges.
    inside: Option<(AxisId, Expr)>,
    /// Whether this version of the nest makes non-temporal stores, or `None` if no version does.
    streaming: Option<bool>,
    has_streamed: bool,
    in_last_block: bool,
    /// A CPU's scratch memory in use here, and the most so far.
    scratch: usize,
    shared_bytes: usize,
    stack_bytes: usize,
    /// The copies of a statement that unrolling the open loops makes, and the total so far.
    copies: usize,
    unrolled: usize,
}

pub fn lower(f: &Function) -> Result<Routine, Error> {
    let mut names = Names::default();
    let shared_bytes = f.shared_bytes();
    let producer = (!f.producer.is_empty()).then(|| f.as_producer());
    let producer = producer.as_ref().map(|producer| (producer, Plan::new(producer)));
    let mut lower = Lower {
        f,
        backend: Backend::of(f.options.target),
        plan: &Plan::new(f),
        tensor_names: f.params.iter().map(|param| names.global(param.name)).collect(),
        names,
        at: None,
        out: Vec::new(),
        prologue: BTreeMap::new(),
        params: BTreeMap::new(),
        values: f.values.table(None),
        vars: f.vars.table(None),
        steps: f.loops.table(0.into()),
        counters: Vec::new(),
        known: Vec::new(),
        registers: Vec::new(),
        locals: Vec::new(),
        lane: None,
        full: None,
        peeled: None,
        interior: None,
        named_index: None,
        inside: None,
        streaming: None,
        has_streamed: false,
        in_last_block: false,
        scratch: shared_bytes,
        shared_bytes,
        stack_bytes: 0,
        copies: 1,
        unrolled: 0,
    };
    if let Some((producer, plan)) = &producer {
        lower.producer(producer, plan);
    }
    lower.block(&f.body);
    lower.prologue.retain(|key, _| f.persistent.is_none() || !key.is_of_tile());
    let (bytes, most) = (lower.shared_bytes, f.options.target.max_shared_bytes());
    if bytes > most {
        return Err(Error::limit(format!(
            "a block's tiles take {bytes} bytes, and the limit is {most}; cut an axis with \
             `blocks` or `steps`"
        )));
    }
    if lower.unrolled > MAX_NODES {
        return Err(Error::limit(format!(
            "unrolled, the kernel has {} statements, and the limit is {MAX_NODES}; give a thread \
             smaller tiles, with `over`, `blocks` or `steps`",
            lower.unrolled
        )));
    }
    if lower.backend.simd {
        unrolling::limit(&mut lower.out, f.options.target);
    }
    arrays::gather(&mut lower.out, !lower.backend.simd);
    Ok(Routine {
        options: f.options,
        threads: f.launched_threads(),
        cluster: f.cluster,
        resident_blocks: f.resident_blocks.unwrap_or(1),
        params: lower.params.into_values().collect(),
        shared_bytes: bytes,
        shared_align: if f.is_hopper() { PANEL_ALIGN } else { 16 },
        streams: lower.has_streamed,
        body: lower.prologue.into_values().map(|global| global.1).chain(lower.out).collect(),
    })
}
