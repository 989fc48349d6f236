//! What a kernel did wrong, as data and as a sentence.

use std::fmt;
use std::path::Path;

/// The class of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access outside every allocation, or outside the block's shared or local memory.
    OutOfBounds,
    /// An access whose address is not a multiple of its size.
    Misaligned,
    /// An undefined value reached a global store, an address, a branch or a guard.
    Uninitialized,
    /// Two conflicting accesses that nothing orders.
    Race,
    /// A divergent barrier, or threads that wait for each other for ever.
    Barrier,
    /// A dependent launch touched its predecessor's data before `griddepcontrol.wait`.
    EarlyAccess,
    /// A loop can never end, or the kernel ran past its step limit.
    Timeout,
    /// The kernel executed `trap` or an illegal instruction, or failed an `assert`.
    Trap,
}

impl FaultKind {
    /// The kind's name in reports, such as `out-of-bounds`.
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned",
            Self::Uninitialized => "uninitialized",
            Self::Race => "race",
            Self::Barrier => "barrier",
            Self::EarlyAccess => "early-access",
            Self::Timeout => "timeout",
            Self::Trap => "trap",
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A line of the source that the PTX was compiled from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// The file, as the PTX's `.file` directive spells it.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
}

/// An instruction's place in the PTX and in its source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The line of the PTX text, from 1.
    pub ptx_line: u32,
    /// The instruction's `.loc`, then each line that it was inlined at: the last is in the kernel's
    /// own body. Of a very long chain, only the ends are kept. Empty when the PTX has no line
    /// information. A caller that generated the source may rewrite this before it prints the fault.
    pub source: Vec<SourceLine>,
}

impl Site {
    /// Whether it is at this line, or inlined there. `at` may give only the end of a path. If it
    /// names a `.ptx` file, its line is a line of the PTX.
    pub(crate) fn is_at(&self, at: &SourceLine) -> bool {
        let is_same =
            |own: &SourceLine| own.line == at.line && Path::new(&own.file).ends_with(&at.file);
        self.source.iter().any(is_same) || at.file.ends_with(".ptx") && at.line == self.ptx_line
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((outermost, inlined)) = self.source.split_last() else {
            return write!(f, "PTX line {}", self.ptx_line);
        };
        write!(f, "{}:{} (", outermost.file, outermost.line)?;
        if let Some(innermost) = inlined.first() {
            write!(f, "inlined from {}:{}, ", innermost.file, innermost.line)?;
        }
        write!(f, "PTX line {})", self.ptx_line)
    }
}

/// One thread's part in a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// What the thread did, as a verb phrase: `reads`, `writes`, `waits`.
    pub action: &'static str,
    /// The thread's block.
    pub block: [u32; 3],
    /// The thread within its block.
    pub thread: [u32; 3],
    /// The instruction.
    pub site: Site,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, block: [bx, by, bz], thread: [tx, ty, tz], site } = self;
        write!(f, "thread ({tx}, {ty}, {tz}) of block ({bx}, {by}, {bz}) {action} at {site}")
    }
}

/// A PTX state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Space {
    /// Device memory: allocations, and a module's `.global` and `.const` variables.
    Global,
    /// A block's shared memory.
    Shared,
    /// A thread's local memory.
    Local,
    /// The kernel's parameters.
    Param,
}

/// The memory that a fault concerns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The state space.
    pub space: Space,
    /// The name of the allocation or variable that holds the address, or lies nearest to it.
    pub name: String,
    /// Bytes from its start: negative, or past `len`, when out of bounds.
    pub offset: i64,
    /// Its size in bytes.
    pub len: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = match self.space {
            Space::Global => "",
            Space::Shared => "shared ",
            Space::Local => "local ",
            Space::Param => "parameter ",
        };
        write!(f, "byte {} of {space}`{}` ({} bytes)", self.offset, self.name, self.len)
    }
}

/// Something that a kernel did which CUDA leaves undefined, or which never ends.
///
/// Its `Display` form is the whole message, without the kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The class of fault.
    pub kind: FaultKind,
    /// What went wrong, without the place or the threads.
    pub summary: String,
    /// The memory concerned, if any.
    pub place: Option<Place>,
    /// The thread that faulted. For a race, the earlier access follows; for a barrier, a thread
    /// that waits elsewhere; for undefined data, the loads that it may have come from.
    pub accesses: Vec<Access>,
    /// For a race, a sentence that says what would order the accesses. For some other faults, one
    /// that gives a likely cause.
    pub advice: Option<String>,
}

impl Fault {
    pub(crate) fn new(
        kind: FaultKind,
        summary: impl Into<String>,
        place: Option<Place>,
        accesses: Vec<Access>,
    ) -> Self {
        Self { kind, summary: summary.into(), place, accesses, advice: None }
    }

    /// Adds the advice that `remedy` would order the accesses.
    pub(crate) fn advising(self, remedy: &str) -> Self {
        Self { advice: Some(format!("{remedy} would order them")), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        if let Some(place) = &self.place {
            write!(f, ", at {place}")?;
        }
        for (index, access) in self.accesses.iter().enumerate() {
            write!(f, "{} {access}", if index == 0 { ":" } else { ";" })?;
        }
        self.advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
    }
}
