//! What the rivals share: specialising a handwritten source by `#define`s, and launching it.

pub(crate) mod cublas;
#[cfg(test)]
mod tests;

use std::fmt::{Display, Write};

use kdsl::{Role, Target};
use kdsl_runtime::{Device, Grid, Handwritten, Language, Queue, RawArg};

use crate::{
    Error, Result, Tunables,
    harness::{Layout, Plan, Problem, Tensors},
};

const MAX_ARGUMENTS: usize = 8;
const STORES: [&str; 2] = ["cached", "streaming"];

/// A kernel that is being described. Its arguments are given in the order that it takes them.
pub(crate) struct Kernel<'a> {
    problem: &'a Problem,
    target: Target,
    defines: String,
    arguments: Vec<Argument>,
}

enum Argument {
    Tensor(&'static str, Role, Layout),
    /// The workspace, of at least this many bytes, as an output.
    Workspace(usize),
    Value(RawArg<'static>),
}

impl<'a> Kernel<'a> {
    pub fn new(problem: &'a Problem, target: Target) -> Self {
        Self { problem, target, defines: String::new(), arguments: Vec::new() }
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        writeln!(self.defines, "#define {name} {value}").expect("a string takes any text");
        self
    }

    pub fn sizes<const N: usize>(self, sizes: [(&str, usize); N]) -> Self {
        sizes.into_iter().fold(self, |kernel, (name, size)| kernel.define(name, size))
    }

    pub fn flag(self, name: &str, on: bool) -> Self {
        self.define(name, u8::from(on))
    }

    /// Defines `NAME` as an optional tensor's type, and `HAS_NAME`.
    pub fn optional_type(self, tensor: &str) -> Self {
        let (name, layout) = (tensor.to_uppercase(), self.problem.layout(tensor));
        self.define(&name, layout.map_or("f32", |layout| layout.dtype.name()))
            .flag(&format!("HAS_{name}"), layout.is_some())
    }

    /// Passes tensors of the problem. One that is not in use is a null pointer.
    pub fn tensors(mut self, role: Role, names: &[&'static str]) -> Self {
        self.arguments.extend(names.iter().map(|&name| match self.problem.layout(name) {
            Some(layout) => Argument::Tensor(name, role, layout.clone()),
            None => Argument::Value(RawArg::U64(0)),
        }));
        self
    }

    /// Passes a dimension, which the harness has kept within an `int`.
    pub fn int(mut self, value: usize) -> Self {
        self.arguments.push(Argument::Value(RawArg::I32(value as i32)));
        self
    }

    pub fn float(mut self, value: f32) -> Self {
        self.arguments.push(Argument::Value(RawArg::F32(value)));
        self
    }

    /// Passes the workspace, of which the kernel uses this many bytes.
    pub fn workspace(mut self, bytes: usize) -> Self {
        self.arguments.push(Argument::Workspace(bytes));
        self
    }

    /// The function `entry` of `source`, on `blocks` blocks of `threads` threads.
    ///
    /// # Safety
    /// With these defines and this grid, the kernel must take the arguments given, stay within
    /// the problem's tensors, and be free of races.
    pub unsafe fn launch(
        self,
        source: &str,
        entry: &str,
        blocks: usize,
        threads: usize,
    ) -> Result<Launch> {
        let narrow = |count: usize, what: &str| {
            u32::try_from(count).map_err(|_| Error::Limit(format!("{count} {what} are too many")))
        };
        let grid = Grid::new(narrow(blocks, "blocks")?, narrow(threads, "threads")?);
        let (language, prelude, extension) = match self.target.is_cuda() {
            true => (Language::Cuda, include_str!("prelude.cuh"), "cu"),
            false => (Language::C, include_str!("prelude.h"), "c"),
        };
        let kernels = [0, 1].map(|dependent| {
            let text = format!(
                "#define DEPENDENT {dependent}\n{}#line 1 \"prelude\"\n{prelude}\
                 #line 1 \"rival.{extension}\"\n{source}",
                self.defines
            );
            Handwritten::new(language, text, entry)
        });
        Ok(Launch { kernels, grid, arguments: self.arguments })
    }
}

/// One launch of a handwritten kernel.
pub(crate) struct Launch {
    /// Its plain form and its dependent one.
    kernels: [Handwritten; 2],
    grid: Grid,
    arguments: Vec<Argument>,
}

impl Launch {
    /// Gives each CPU thread this many floats of scratch memory.
    pub fn scratch(self, floats: usize) -> Self {
        Self { grid: self.grid.shared_bytes(4 * floats), ..self }
    }

    fn run(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
        if self.grid.block_count() == 0 {
            return Ok(());
        }
        let mut raw = [RawArg::U64(0); MAX_ARGUMENTS];
        for (raw, argument) in raw.iter_mut().zip(&self.arguments) {
            *raw = argument.resolve(tensors)?;
        }
        let dependent = queue.options().dependent;
        let (kernel, grid) =
            (&self.kernels[usize::from(dependent)], self.grid.dependent(dependent));
        // SAFETY: the promise made to `Kernel::launch`, for tensors that `resolve` has found to be
        // the problem's.
        unsafe { queue.launch_raw(kernel, grid, &raw[..self.arguments.len()]) }
    }
}

impl Argument {
    fn resolve<'t>(&self, tensors: &'t Tensors) -> Result<RawArg<'t>> {
        let (name, role, tensor) = match self {
            Self::Value(value) => return Ok(*value),
            Self::Workspace(bytes) => {
                let fits = tensors.workspace.size_in_bytes() >= *bytes;
                ("workspace", Role::Out, fits.then_some(&tensors.workspace))
            }
            Self::Tensor(name, role, Layout { dtype, shape }) => {
                let found = tensors.get(name);
                (
                    *name,
                    *role,
                    found.filter(|found| found.dtype() == *dtype && found.shape() == shape),
                )
            }
        };
        let tensor = tensor
            .filter(|tensor| tensor.is_contiguous() && tensor.address().is_multiple_of(16))
            .ok_or_else(|| {
                Error::Invalid(format!("`{name}` is not as the rival was planned for"))
            })?;
        Ok(match role {
            Role::Out => RawArg::Out(name, tensor),
            Role::Weights => RawArg::Weights(name, tensor),
            _ => RawArg::In(name, tensor),
        })
    }
}

/// A rival's launches, in order, and the tunables that shaped them.
pub(crate) struct Launches {
    pub launches: Vec<Launch>,
    pub tunables: Tunables,
}

impl Launches {
    pub fn one(launch: Launch, tunables: Tunables) -> Self {
        Self { launches: vec![launch], tunables }
    }
}

impl Plan for Launches {
    fn tunables(&self) -> Tunables {
        self.tunables.clone()
    }

    fn workspace_bytes(&self) -> usize {
        let arguments = self.launches.iter().flat_map(|launch| &launch.arguments);
        let bytes = |argument: &Argument| match *argument {
            Argument::Workspace(bytes) => bytes,
            _ => 0,
        };
        arguments.map(bytes).max().unwrap_or(0)
    }

    fn launch(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
        self.launches.iter().try_for_each(|launch| launch.run(queue, tensors))
    }
}

/// Every combination of these values.
pub(crate) fn combinations(space: &[(&str, &[usize])]) -> Vec<Tunables> {
    space.iter().fold(vec![Tunables::new()], |so_far, &(name, values)| {
        itertools::iproduct!(so_far, values)
            .map(|(tunables, &value)| tunables.with(name, value))
            .collect()
    })
}

/// Refuses a tunable's value unless it `fits`.
pub(crate) fn require(fits: bool, what: &str) -> Result<()> {
    fits.then_some(()).ok_or_else(|| Error::Limit(format!("the handwritten kernel needs {what}")))
}

/// The most elements, up to `widest`, by which rows of this length can move in aligned packs.
pub(crate) fn pack_length(row: usize, widest: usize) -> usize {
    1 << (row | widest).trailing_zeros()
}

/// The tunable `stores` of a CPU kernel, and whether it is `streaming`.
pub(crate) fn stores(problem: &Problem, device: &Device, pinned: &Tunables) -> (Tunables, bool) {
    // The last-level cache is shared, so a problem leaves it well before it would fill it.
    let large = problem.bytes() > device.info().cache_bytes / 4;
    let stream = pinned.word("stores").map_or(large, |word| word == STORES[1]);
    (Tunables::new().with("stores", STORES[usize::from(stream)]), stream)
}

/// Both values of that tunable.
pub(crate) fn each_kind_of_store() -> Vec<Tunables> {
    STORES.map(|word| Tunables::new().with("stores", word)).into()
}
