//! Lays out a kernel and the functions that it may call, and joins their code.

use std::collections::hash_map;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::modifiers::Modifiers;
use super::{Decoded, Decoder, Linker, Locals, Symbols, reconverge, spelling, warpgroup};
use crate::address::of_function;
use crate::code::{
    FIRST_FREE_SLOT, Guard, InitialValue, Instruction, Kernel, Op, PC_BITS, Pc, Reg, Routine,
    Scope, SharedVariable, Slot, ZERO,
};
use crate::ptx::MAX_BYTES;
use crate::ptx::ast::{Function, Source, Statement, Storage};
use crate::ptx::lines::Position;
use crate::{Entry, Error, Param};

const MAX_PARAM_BYTES: u32 = 32_764;
const MAX_STACK_BYTES: u32 = 512 << 10;
/// Room for recursion, beyond one frame of each function.
const RECURSION_BYTES: u32 = 16 << 10;

/// The name of a kernel that can't be run, and why.
pub(crate) type Refusal = (String, Error);

/// Decodes each of the module's entries that is `wanted`, with just the functions that it can reach.
pub(crate) fn kernels<'a>(
    source: &'a Source<'a>,
    symbols: &'a Symbols<'a>,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Result<Kernel, Refusal>>, Error> {
    let (mut kernels, mut linked_bytes) = (Vec::new(), 0);
    let functions = source.functions.iter().enumerate();
    for (index, entry) in functions.filter(|(_, one)| one.is_entry && wanted(one.name)) {
        let mut linker = Linker::new(source, symbols, index, linked_bytes);
        let linked = linker.link();
        linked_bytes = linker.linked_bytes;
        kernels.push(match linked {
            Ok(()) => Ok(linker.finish()),
            Err(error) if linked_bytes > MAX_BYTES => return Err(error),
            Err(error) => Err((entry.name.to_owned(), error)),
        });
    }
    Ok(kernels)
}

impl<'a> Linker<'a> {
    fn new(
        source: &'a Source<'a>,
        symbols: &'a Symbols<'a>,
        entry: usize,
        linked_bytes: usize,
    ) -> Self {
        let mut slots = vec![InitialValue::Undefined; FIRST_FREE_SLOT as usize];
        slots[ZERO as usize] = InitialValue::Constant(0);
        let kernel = Kernel {
            slots,
            shared: vec![SharedVariable { name: "dynamic memory".into(), range: 0..0 }],
            ..Kernel::default()
        };
        let mut linker = Self {
            source,
            symbols,
            kernel,
            wanted: vec![entry],
            linked_bytes,
            constants: FxHashMap::from_iter([(InitialValue::Constant(0), ZERO)]),
            temporaries: Vec::new(),
            carry: Reg::ZERO,
            shared: FxHashMap::default(),
            dynamic_alignment: None,
            read: FxHashSet::default(),
            releases: false,
            may_recurse: false,
            calls_pointers: false,
        };
        linker.carry = Reg::word(linker.new_slot(InitialValue::Undefined));
        linker
    }

    pub(super) fn new_slot(&mut self, start: InitialValue) -> Slot {
        self.kernel.slots.push(start);
        self.kernel.slots.len() as Slot - 1
    }

    /// The slot of a value that no instruction writes.
    pub(super) fn constant(&mut self, start: InitialValue) -> Slot {
        if let Some(&slot) = self.constants.get(&start) {
            return slot;
        }
        let slot = self.new_slot(start);
        self.constants.insert(start, slot);
        slot
    }

    /// Adds a function to those that must be linked.
    pub(super) fn want(&mut self, function: usize) {
        if let hash_map::Entry::Vacant(place) = self.kernel.callable.entry(of_function(function)) {
            place.insert(self.wanted.len());
            self.wanted.push(function);
        }
    }

    /// Links every function whose address is taken, for a call through a pointer.
    pub(super) fn want_all(&mut self) {
        if !std::mem::replace(&mut self.calls_pointers, true) {
            self.symbols.pointed_to.iter().for_each(|&index| self.want(index));
        }
    }

    /// Counts text against the limit as it is decoded. Each kernel gets its own copy of a function,
    /// and each `brx` its own copy of a table, so the decoded code could grow with the square of
    /// the text.
    pub(super) fn count_text(&mut self, bytes: usize) -> Decoded {
        self.linked_bytes += bytes;
        if self.linked_bytes > MAX_BYTES {
            return Err(format!(
                "with each function and table counted for each use, the text is past the limit of {} MiB",
                MAX_BYTES >> 20
            ));
        }
        Ok(())
    }

    pub(super) fn note_scope(&mut self, scope: Scope, releases: bool) {
        self.releases |= releases;
        if !self.kernel.scopes.contains(&scope) {
            self.kernel.scopes.push(scope);
        }
    }

    /// Decodes the entry, and then each function that the code so far has named.
    fn link(&mut self) -> Result<(), Error> {
        while let Some(&function) = self.wanted.get(self.kernel.routines.len()) {
            self.routine(function)?;
        }
        Ok(())
    }

    fn routine(&mut self, index: usize) -> Result<(), Error> {
        let function = &self.source.functions[index];
        function.error.clone().map_or(Ok(()), Err)?;
        let in_function = |message| Error::ptx(function.line, message);
        self.count_text(function.bytes).map_err(in_function)?;
        let mut locals = self.lay_out(index)?;
        let mut starts = Vec::with_capacity(function.statements.len() + 1);
        for statement in &function.statements {
            starts.push(self.kernel.code.len() as Pc);
            self.statement(&mut locals, statement)?;
        }
        starts.push(self.kernel.code.len() as Pc);
        let last = function.statements.last().map(|statement| statement.position);
        let op = if function.is_entry { Op::Exit } else { Op::Return };
        self.push(
            op,
            None,
            false,
            last.unwrap_or(Position { line: function.line, location: None }),
        )?;

        let code = &mut self.kernel.code[locals.routine.start as usize..];
        // Until now a branch has named its target by statement.
        for instruction in code.iter_mut() {
            match &mut instruction.op {
                Op::Branch(target) => *target = starts[*target as usize],
                Op::BranchTable { targets, .. } => {
                    targets.iter_mut().for_each(|to| *to = starts[*to as usize])
                }
                _ => {}
            }
        }
        reconverge::assign(code, locals.routine.start).map_err(in_function)?;
        self.kernel.routines.push(locals.routine);
        Ok(())
    }

    /// Places a function's parameters and local variables.
    fn lay_out(&mut self, index: usize) -> Result<Locals<'a>, Error> {
        let function = &self.source.functions[index];
        let signature = function.result_count + function.param_count;
        let mut places = vec![0..0; function.variables.len()];
        let (mut frame_bytes, mut param_bytes) = (0u32, 0u32);
        // Local arrays come last, so that an overrun leaves the stack and is caught.
        for storage in [Storage::Param, Storage::Local] {
            let variables = function.variables.iter().enumerate();
            for (at, variable) in variables.filter(|(_, variable)| variable.storage == storage) {
                let (end, limit, what) = if function.is_entry && at < signature {
                    (&mut param_bytes, MAX_PARAM_BYTES, "parameters")
                } else {
                    (&mut frame_bytes, MAX_STACK_BYTES, "local memory")
                };
                let start = end.next_multiple_of(variable.align);
                *end = start + variable.size;
                places[at] = start..*end;
                if *end > limit {
                    return Err(Error::ptx(
                        variable.line,
                        format!("more than {limit} bytes of {what}"),
                    ));
                }
            }
        }
        let frame_pointer =
            if function.is_entry { ZERO } else { self.new_slot(InitialValue::Undefined) };
        if function.is_entry {
            self.kernel.entry = describe(function, &places);
            self.kernel.register_budget = warpgroup::register_budget(function);
        }
        let routine = Routine {
            function: index,
            start: self.kernel.code.len() as Pc,
            frame_bytes,
            frame_pointer,
            results: places[..function.result_count].to_vec(),
            params: places[function.result_count..signature].to_vec(),
            slots: vec![frame_pointer],
        };
        let watched = warpgroup::watched_registers(function);
        Ok(Locals { function, routine, registers: FxHashMap::default(), watched, places })
    }

    fn statement(
        &mut self,
        locals: &mut Locals<'a>,
        statement: &'a Statement<'a>,
    ) -> Result<(), Error> {
        let modifiers = Modifiers::new(&statement.modifiers);
        let mut decoder = Decoder {
            linker: self,
            locals,
            statement,
            modifiers,
            ops: Vec::new(),
            temporaries_used: 0,
            inputs: Default::default(),
            uses: None,
        };
        let (guard, saved_guard) = decoder.guarded().map_err(|message| {
            Error::ptx(statement.position.line, format!("`{}`: {message}", spelling(statement)))
        })?;
        let Decoder { ops, inputs, .. } = decoder;
        if !ops.iter().all(|op| matches!(op, Op::Compute(_) | Op::Clock(_) | Op::Nothing)) {
            let pc = self.kernel.code.len() as Pc;
            self.kernel.inputs.extend(inputs.into_iter().map(|slot| (pc, slot)));
        }
        if let Some(op) = saved_guard {
            self.push(op, None, false, statement.position)?;
        }
        for (index, op) in ops.into_iter().enumerate() {
            self.push(op, guard, index == 0, statement.position)?;
        }
        Ok(())
    }

    fn push(
        &mut self,
        op: Op,
        guard: Option<Guard>,
        counted: bool,
        position: Position,
    ) -> Result<(), Error> {
        if self.kernel.code.len() >= 1 << PC_BITS {
            return Err(Error::ptx(
                position.line,
                format!("more than {} instructions", 1 << PC_BITS),
            ));
        }
        self.kernel.code.push(Instruction { op, guard, topo_index: 0, counted });
        self.kernel.positions.push(position);
        Ok(())
    }

    fn finish(self) -> Kernel {
        let mut kernel = self.kernel;
        // Callees come before their callers, so lanes that skip a call wait for those that make it.
        let mut end = kernel.code.len();
        for routine in kernel.routines.iter().rev() {
            let later = (kernel.code.len() - end) as u32;
            kernel.code[routine.start as usize..end]
                .iter_mut()
                .for_each(|one| one.topo_index += later);
            end = routine.start as usize;
        }
        for instruction in &mut kernel.code {
            if let Op::Atomic(atomic) = &mut instruction.op {
                atomic.result.take_if(|result| !self.read.contains(&result.low));
            }
        }
        // The padding before dynamic memory comes out of the block's allowance too.
        let fixed = &mut kernel.entry.static_shared_bytes;
        *fixed = fixed.next_multiple_of(self.dynamic_alignment.map_or(1, |align| align.max(16)));
        kernel.shared[0].range = *fixed..*fixed;
        let frames =
            kernel.routines.iter().map(|routine| routine.frame_bytes.next_multiple_of(16) + 16);
        let recursion = if self.may_recurse { RECURSION_BYTES } else { 0 };
        kernel.stack_bytes =
            frames.fold(recursion, u32::saturating_add).min(MAX_STACK_BYTES).next_multiple_of(64);
        if !self.releases {
            kernel.scopes.clear();
        }
        kernel
    }
}

fn describe(function: &Function<'_>, places: &[Range<u32>]) -> Entry {
    let params = function.variables.iter().zip(places).take(function.param_count).map(
        |(variable, place)| Param {
            name: variable.name.to_owned(),
            offset: place.start as usize,
            size: place.len(),
        },
    );
    Entry {
        name: function.name.to_owned(),
        params: params.collect(),
        static_shared_bytes: 0,
        required_block: function.required_block,
        max_threads: function.max_block.map(|shape| shape.into_iter().fold(1, u32::saturating_mul)),
        cluster: function.cluster,
    }
}
