//! Turns a kernel's syntax tree, and that of each function it calls, into a [`Kernel`].
//!
//! Anything that the simulator doesn't implement is refused here, with its line, before it runs.

mod access;
mod bitwise;
mod bulk;
mod compare;
mod control;
mod convert;
mod float;
mod formula;
mod integer;
mod link;
mod matrix;
mod mbarrier;
mod modifiers;
mod operands;
mod reconverge;
mod symbols;
mod sync;
mod warpgroup;
mod wmma;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::modifiers::Modifiers;
use self::warpgroup::Declared;
use crate::code::{Guard, InitialValue, Kernel, Op, Reg, RegisterUse, Routine, Slot};
use crate::ptx::ast::{Function, Source, Statement};
use crate::types::Type;

pub(crate) use self::link::{Refusal, kernels};
pub(crate) use self::symbols::Symbols;

/// An error's message. The line and the instruction are added in one place.
type Decoded<T = ()> = Result<T, String>;

/// What is shared by all the functions of one kernel.
struct Linker<'a> {
    source: &'a Source<'a>,
    symbols: &'a Symbols<'a>,
    kernel: Kernel,
    /// The functions to decode, by index in the module, in order of discovery.
    wanted: Vec<usize>,
    /// The bytes of text that the module's kernels have been decoded from so far.
    linked_bytes: usize,
    constants: FxHashMap<InitialValue, Slot>,
    /// Slots for values that live within one PTX instruction.
    temporaries: Vec<Slot>,
    /// The carry flag.
    carry: Reg,
    /// The address of each shared variable, by its function (if it has one) and index.
    shared: FxHashMap<(Option<usize>, usize), u32>,
    /// `None` unless the kernel names dynamic shared memory.
    dynamic_alignment: Option<u32>,
    /// The registers that some instruction reads.
    read: FxHashSet<Slot>,
    /// Whether the kernel has a fence or a release, without which atomics order nothing.
    releases: bool,
    may_recurse: bool,
    calls_pointers: bool,
}

/// What belongs to the function being decoded.
struct Locals<'a> {
    function: &'a Function<'a>,
    routine: Routine,
    registers: FxHashMap<Declared<'a>, Reg>,
    /// The registers that a `wgmma` may be using, whose every use must be checked.
    watched: FxHashSet<Declared<'a>>,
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
    /// The registers that it reads.
    inputs: SmallVec<[Slot; 8]>,
    /// What it does to watched registers.
    uses: Option<RegisterUse>,
}

/// An instruction's opcode and modifiers, as written.
fn spelling(statement: &Statement<'_>) -> String {
    statement.modifiers.iter().fold(statement.opcode.to_owned(), |text, word| text + "." + word)
}

impl Decoder<'_, '_> {
    /// Decodes the instruction, and gives its guard. If it became several ops, one of them might
    /// overwrite the predicate, so the guard is a copy, and the op that makes the copy is given
    /// too.
    fn guarded(&mut self) -> Decoded<(Option<Guard>, Option<Op>)> {
        self.instruction()?;
        self.modifiers.finish()?;
        if let Some(uses) = self.uses.take().filter(|_| self.statement.opcode != "wgmma") {
            self.ops.insert(0, Op::UseRegisters(Box::new(uses)));
        }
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
            "wmma" => self.wmma(),
            "wgmma" | "setmaxnreg" => self.warpgroup(),
            "mbarrier" => self.mbarrier(),
            "tensormap" => self.tensor_map(),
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
