//! The syntax tree of a PTX module. It borrows names from the text.

use rustc_hash::FxHashMap;

use super::lines::{LineTable, Position};
use crate::Error;
use crate::types::{Class, Type, truth};

#[derive(Debug, Default)]
pub(crate) struct Source<'a> {
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
    pub lines: LineTable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Global,
    Const,
    Shared,
    Local,
    Param,
}

#[derive(Debug)]
pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub line: u32,
    pub storage: Storage,
    pub element: Type,
    pub align: u32,
    /// In bytes. It is 0 for an array declared with `[]`, as dynamic shared memory is.
    pub size: u32,
    pub initial: Vec<Initial<'a>>,
}

/// One element of a variable's initialiser.
#[derive(Debug)]
pub(crate) enum Initial<'a> {
    Literal(Literal),
    /// A symbol's address plus an offset, shifted right by `shift` bits.
    Address {
        symbol: &'a str,
        offset: u64,
        shift: u32,
    },
}

/// An `.entry` or a `.func`.
#[derive(Debug, Default)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    pub line: u32,
    /// The length of its text.
    pub bytes: usize,
    pub is_entry: bool,
    /// Why it couldn't be read, which matters only to a kernel that can reach it.
    pub error: Option<Error>,
    /// Its results, then its parameters, then the variables of its body.
    pub variables: Vec<Variable<'a>>,
    pub result_count: usize,
    pub param_count: usize,
    pub required_block: Option<[u32; 3]>,
    pub max_block: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    pub max_registers: Option<u32>,
    /// How many blocks must fit on a multiprocessor, or 0.
    pub min_blocks: u32,
    /// Each scope's enclosing scope. Scope 0 is the function's own, and has none.
    pub parents: Vec<Option<usize>>,
    pub names: FxHashMap<(usize, &'a str), Name<'a>>,
    /// Declarations such as `%r<12>`, by scope and stem: the type and the count.
    pub register_ranges: FxHashMap<(usize, &'a str), (Type, u64)>,
    pub statements: Vec<Statement<'a>>,
}

/// What a name inside a function stands for.
#[derive(Clone, Debug)]
pub(crate) enum Name<'a> {
    Register(Type),
    /// The index of the statement that follows the label.
    Label(usize),
    /// An index into [`Function::variables`].
    Variable(usize),
    /// The labels of a `.branchtargets` table.
    Targets(Vec<&'a str>),
}

impl<'a> Function<'a> {
    /// What `name` means in `scope`, and the scope that declares it.
    pub fn lookup(&self, scope: usize, name: &'a str) -> Option<(usize, Name<'a>)> {
        std::iter::successors(Some(scope), |&scope| self.parents[scope]).find_map(|scope| {
            let declared = self.names.get(&(scope, name)).cloned();
            Some((scope, declared.or_else(|| self.numbered_register(scope, name))?))
        })
    }

    fn numbered_register(&self, scope: usize, name: &'a str) -> Option<Name<'a>> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let &(ty, count) = self.register_ranges.get(&(scope, stem))?;
        (name[stem.len()..].parse::<u64>().ok()? < count).then_some(Name::Register(ty))
    }
}

#[derive(Debug)]
pub(crate) struct Statement<'a> {
    pub position: Position,
    pub scope: usize,
    /// The guard's register, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
    /// For a load that the compiler widened, a bit for each byte that the program asked for.
    pub used_bytes: Option<u32>,
}

#[derive(Debug)]
pub(crate) enum Operand<'a> {
    /// A register, label, function or variable, with the offset that may follow a variable.
    Name(&'a str, u64),
    /// A special register with a component, such as `%tid.x`.
    Component(&'a str, &'a str),
    Literal(Literal),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Pair(Box<[Operand<'a>; 2]>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
    /// `[base + offset]`
    Address(Option<&'a str>, u64),
    /// `[base, {x, y}]`: an [`Operand::Address`] of a tensor map or a texture, and what follows it.
    Indexed(Vec<Operand<'a>>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Literal {
    Integer(u64),
    Single(u32),
    Double(f64),
}

impl Literal {
    /// The literal's bits when it is used as a value of type `ty`.
    pub fn bits(self, ty: Type) -> u64 {
        let float = matches!(ty.class, Class::Float(_));
        let bits = match self {
            Self::Integer(value) if ty.class == Class::Predicate => truth(value != 0),
            Self::Integer(value) => value,
            Self::Single(bits) if float && ty.bits == 64 => {
                f64::from(f32::from_bits(bits)).to_bits()
            }
            Self::Single(bits) => bits.into(),
            Self::Double(value) if ty.bits == 64 => value.to_bits(),
            Self::Double(value) => (value as f32).to_bits().into(),
        };
        bits & ty.mask()
    }
}
