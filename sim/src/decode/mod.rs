//! Turns a kernel's syntax tree, and that of each function it calls, into a [`Kernel`].
//!
//! Anything that the simulator doesn't implement is refused here, with its line, before it runs.

mod access;
mod bitwise;
mod compare;
mod control;
mod convert;
mod float;
mod formula;
mod integer;
mod matrix;
mod modifiers;
mod operands;
mod rank;
mod symbols;
mod sync;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use self::modifiers::Modifiers;
use crate::code::{
    FIRST_FREE_SLOT, Guard, Instruction, Kernel, Op, PC_BITS, Pc, Reg, Routine, Scope,
    SharedVariable, Slot, Start, ZERO,
};
use crate::ptx::ast::{Function, Source, Statement, Storage};
use crate::ptx::lines::Position;
use crate::types::Type;
use crate::{Entry, Error, Param};

pub(crate) use self::symbols::Symbols;

/// An error's message. The line and the instruction are added in one place.
type Decoded<T = ()> = Result<T, String>;

const MAX_PARAM_BYTES: u32 = 32_764;
const MAX_STACK_BYTES: u32 = 512 << 10;
/// Room for recursion, beyond one frame of each function.
const RECURSION_BYTES: u32 = 16 << 10;

/// What is shared by all the functions of one kernel.
struct Linker<'a> {
    source: &'a Source<'a>,
    symbols: &'a Symbols<'a>,
    kernel: Kernel,
    /// The functions to decode, by index in the module, in order of discovery.
    wanted: Vec<usize>,
    constants: FxHashMap<Start, Slot>,
    /// Slots for values that live within one PTX instruction.
    temporaries: Vec<Slot>,
    carry: Reg,
    /// The address of each shared variable, by its function (if it has one) and index.
    shared: FxHashMap<(Option<usize>, usize), u32>,
    dynamic_alignment: u32,
    read: FxHashSet<Slot>,
    releases: bool,
    may_recurse: bool,
}

/// What belongs to the function being decoded.
struct Locals<'a> {
    function: &'a Function<'a>,
    routine: Routine,
    registers: FxHashMap<(usize, &'a str), Reg>,
    /// Where each variable lies in the frame or, for a kernel's parameter, among the parameters.
    places: Vec<Range<u32>>,
}

/// Decodes one PTX instruction into one or more [`Op`]s.
struct Decoder<'a, 'd> {
    linker: &'d mut Linker<'a>,
    locals: &'d mut Locals<'a>,
    statement: &'a Statement<'a>,
    modifiers: Modifiers<'a>,
    ops: Vec<Op>,
    temporaries_used: usize,
}

/// Decodes the entry that has this index among the module's functions.
pub(crate) fn kernel<'a>(
    source: &'a Source<'a>,
    symbols: &'a Symbols<'a>,
    entry: usize,
) -> Result<Kernel, Error> {
    let mut slots = vec![Start::Undefined; FIRST_FREE_SLOT as usize];
    slots[ZERO as usize] = Start::Constant(0);
    let kernel = Kernel {
        entry: Entry::default(),
        code: Vec::new(),
        positions: Vec::new(),
        slots,
        routines: Vec::new(),
        shared: vec![SharedVariable { name: "dynamic memory".into(), range: 0..0 }],
        stack_bytes: 0,
        scopes: Default::default(),
    };
    let mut linker = Linker {
        source,
        symbols,
        kernel,
        wanted: vec![entry],
        constants: FxHashMap::from_iter([(Start::Constant(0), ZERO)]),
        temporaries: Vec::new(),
        carry: Reg::ZERO,
        shared: FxHashMap::default(),
        dynamic_alignment: 16,
        read: FxHashSet::default(),
        releases: false,
        may_recurse: false,
    };
    linker.carry = Reg::word(linker.new_slot(Start::Undefined));
    while let Some(&function) = linker.wanted.get(linker.kernel.routines.len()) {
        linker.routine(function)?;
    }
    Ok(linker.finish())
}

impl<'a> Linker<'a> {
    fn new_slot(&mut self, start: Start) -> Slot {
        self.kernel.slots.push(start);
        self.kernel.slots.len() as Slot - 1
    }

    /// The slot of a value that no instruction writes.
    fn constant(&mut self, start: Start) -> Slot {
        if let Some(&slot) = self.constants.get(&start) {
            return slot;
        }
        let slot = self.new_slot(start);
        self.constants.insert(start, slot);
        slot
    }

    fn want(&mut self, function: usize) {
        if !self.wanted.contains(&function) {
            self.wanted.push(function);
        }
    }

    fn note_scope(&mut self, scope: Scope, releases: bool) {
        self.releases |= releases;
        if !self.kernel.scopes.contains(&scope) {
            self.kernel.scopes.push(scope);
        }
    }

    fn routine(&mut self, index: usize) -> Result<(), Error> {
        let function = &self.source.functions[index];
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
        rank::assign(code, locals.routine.start);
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
        let frame_pointer = if function.is_entry { ZERO } else { self.new_slot(Start::Undefined) };
        if function.is_entry {
            self.kernel.entry = describe(function, &places);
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
        Ok(Locals { function, routine, registers: FxHashMap::default(), places })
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
        };
        let (guard, saved_guard) = decoder.guarded().map_err(|message| {
            Error::ptx(statement.position.line, format!("`{}`: {message}", spelling(statement)))
        })?;
        let ops = decoder.ops;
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
        self.kernel.code.push(Instruction { op, guard, rank: 0, counted });
        self.kernel.positions.push(position);
        Ok(())
    }

    fn finish(self) -> Kernel {
        let mut kernel = self.kernel;
        // Callees rank before their callers, so lanes that skip a call wait for those that make it.
        let mut end = kernel.code.len();
        for routine in kernel.routines.iter().rev() {
            let later = (kernel.code.len() - end) as u32;
            kernel.code[routine.start as usize..end].iter_mut().for_each(|one| one.rank += later);
            end = routine.start as usize;
        }
        for instruction in &mut kernel.code {
            if let Op::Atomic(atomic) = &mut instruction.op {
                atomic.result.take_if(|result| !self.read.contains(&result.low));
            }
        }
        let dynamic_start =
            kernel.entry.static_shared_bytes.next_multiple_of(self.dynamic_alignment);
        kernel.shared[0].range = dynamic_start..dynamic_start;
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

/// An instruction's opcode and modifiers, as written.
fn spelling(statement: &Statement<'_>) -> String {
    statement.modifiers.iter().fold(statement.opcode.to_owned(), |text, word| text + "." + word)
}

impl Decoder<'_, '_> {
    /// Decodes the instruction. Gives its guard and, if there are several ops, of which one might
    /// write the guard, an op that first copies it.
    fn guarded(&mut self) -> Decoded<(Option<Guard>, Option<Op>)> {
        self.instruction()?;
        self.modifiers.finish()?;
        let Some((name, negated)) = self.statement.guard else { return Ok((None, None)) };
        let predicate = self.named_value(name, 0, Type::PRED)?;
        if self.ops.len() == 1 {
            return Ok((Some(Guard { slot: predicate.low, negated }), None));
        }
        let copy = self.temporary(32);
        self.copy(copy, predicate, Type::PRED);
        Ok((Some(Guard { slot: copy.low, negated }), self.ops.pop()))
    }

    fn instruction(&mut self) -> Decoded {
        match self.statement.opcode {
            "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max"
                if !self.modifiers.has_float() =>
            {
                self.integer()
            }
            "addc" | "subc" | "madc" | "mul24" | "mad24" | "rem" | "sad" => self.integer(),
            "dp4a" | "dp2a" => self.dot_product(),
            "vabsdiff2" => self.differences(16),
            "vabsdiff4" => self.differences(8),
            "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rcp" | "sqrt" | "rsqrt" | "sin"
            | "cos" | "lg2" | "ex2" | "tanh" => self.float_arithmetic(),
            "abs" | "neg" | "copysign" => self.float_sign(),
            "min" | "max" => self.float_extreme(),
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" => self.logic(),
            "shl" | "shr" | "shf" => self.shift(),
            "popc" | "clz" | "bfind" | "fns" | "brev" | "bfe" | "bfi" | "szext" | "bmsk" => {
                self.bit_field()
            }
            "prmt" => self.permute(),
            "setp" | "set" => self.compare(),
            "selp" | "slct" => self.select(),
            "testp" => self.classify(),
            "mov" => self.mov(),
            "cvt" => self.convert(),
            "cvta" | "isspacep" | "mapa" | "getctarank" => self.convert_address(),
            "ld" | "ldu" | "st" => self.transfer(),
            "atom" | "red" => self.atomic(),
            "cp" => self.async_copy(),
            "ldmatrix" | "stmatrix" | "movmatrix" => self.fragments(),
            "mma" => self.mma(),
            "bar" | "barrier" => self.barrier(),
            "fence" | "membar" => self.fence(),
            "shfl" | "vote" | "match" | "redux" | "elect" => self.collective(),
            _ => self.control(),
        }
    }

    fn emit(&mut self, op: Op) -> Decoded {
        self.ops.push(op);
        Ok(())
    }
}
