//! Specialises a handwritten source by `#define`s, and launches it on tensors that fit.

use std::fmt::Display;

use kdsl::{DType, Role, Target};
use kdsl_runtime::{Grid, Handwritten, Language, Queue, RawArg};

use crate::{
    Error, Result,
    harness::{Problem, Tensors, check_workspace},
};

/// A launch keeps its arguments on the stack, so that it allocates nothing, like a DSL kernel's.
const MAX_ARGUMENTS: usize = 8;

/// Builds a [`Launch`]. Add the arguments in the order that the kernel takes them.
pub(crate) struct Kernel<'a> {
    problem: &'a Problem,
    target: Target,
    defines: String,
    arguments: Vec<Argument>,
}

enum Argument {
    Tensor {
        name: &'static str,
        role: Role,
        dtype: DType,
        len: usize,
    },
    /// The workspace, of at least this many bytes, as an output.
    Workspace(usize),
    Value(RawArg<'static>),
}

impl<'a> Kernel<'a> {
    pub fn new(problem: &'a Problem, target: Target) -> Self {
        Self { problem, target, defines: String::new(), arguments: Vec::new() }
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        self.defines += &format!("#define {name} {value}\n");
        self
    }

    pub fn sizes<const N: usize>(self, sizes: [(&str, usize); N]) -> Self {
        sizes.into_iter().fold(self, |kernel, (name, size)| kernel.define(name, size))
    }

    pub fn flag(self, name: &str, on: bool) -> Self {
        self.define(name, u8::from(on))
    }

    /// Passes a tensor. Each launch checks that it is contiguous, is aligned to 16 bytes, and has
    /// this type and this shape's number of elements.
    pub fn tensor(self, role: Role, name: &'static str, dtype: DType, shape: &[usize]) -> Self {
        let len = shape.iter().copied().fold(1, usize::saturating_mul);
        self.pass(Argument::Tensor { name, role, dtype, len })
    }

    /// Defines `HAS_NAME`, and passes the tensor, or a null pointer if the problem lacks it.
    pub fn optional(self, role: Role, name: &'static str, dtype: DType, shape: &[usize]) -> Self {
        let has = self.problem.has(name);
        let kernel = self.flag(&format!("HAS_{}", name.to_uppercase()), has);
        match has {
            true => kernel.tensor(role, name, dtype, shape),
            false => kernel.pass(Argument::Value(RawArg::U64(0))),
        }
    }

    /// An [optional](Self::optional) tensor of `len` floats. Also defines `NAME` as its type.
    pub fn bias(self, name: &'static str, len: usize) -> Self {
        let dtype = self.problem.layout(name).map_or(DType::F32, |layout| layout.dtype);
        self.define(&name.to_uppercase(), dtype).optional(Role::Weights, name, dtype, &[len])
    }

    /// Passes a dimension that has been validated, and so fits an `int`.
    pub fn int(self, value: usize) -> Self {
        self.pass(Argument::Value(RawArg::I32(value.try_into().expect("a valid dimension"))))
    }

    pub fn float(self, value: f32) -> Self {
        self.pass(Argument::Value(RawArg::F32(value)))
    }

    /// Passes the workspace, of which the kernel uses this many bytes.
    pub fn workspace(self, bytes: usize) -> Self {
        self.pass(Argument::Workspace(bytes))
    }

    fn pass(mut self, argument: Argument) -> Self {
        self.arguments.push(argument);
        self
    }

    /// The function `entry` of `source`, on `blocks` blocks of `threads` threads.
    ///
    /// # Safety
    /// With these defines and this grid, the kernel must take the arguments given, stay within
    /// the shapes given, and be free of races.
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
    /// The kernel for an ordinary launch, and for a programmatic dependent launch.
    kernels: [Handwritten; 2],
    grid: Grid,
    arguments: Vec<Argument>,
}

impl Launch {
    /// Gives each CPU thread this many floats of scratch memory.
    pub fn scratch(self, floats: usize) -> Self {
        Self { grid: self.grid.shared_bytes(4 * floats), ..self }
    }

    /// Runs its blocks in clusters of this many.
    pub fn cluster(self, blocks: u32) -> Self {
        Self { grid: self.grid.cluster([blocks, 1, 1]), ..self }
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        let bytes = |argument: &Argument| match *argument {
            Argument::Workspace(bytes) => Some(bytes),
            _ => None,
        };
        self.arguments.iter().find_map(bytes).unwrap_or(0)
    }

    pub(super) fn run(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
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
        // as they were described.
        unsafe { queue.launch_raw(kernel, grid, &raw[..self.arguments.len()]) }
    }
}

impl Argument {
    fn resolve<'t>(&self, tensors: &'t Tensors) -> Result<RawArg<'t>> {
        match *self {
            Self::Value(value) => Ok(value),
            Self::Workspace(bytes) => {
                check_workspace(Some(&tensors.workspace), bytes)?;
                Ok(RawArg::Out("workspace", &tensors.workspace))
            }
            Self::Tensor { name, role, dtype, len } => {
                let tensor = tensors
                    .get(name)
                    .filter(|tensor| tensor.dtype() == dtype && tensor.len() == len)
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
    }
}
