//! The compilers that turn source into something to load: NVRTC, nvcc, and the system's `cc`.

mod build_dir;
mod c_headers;
mod cc;
mod discovery;
mod handwritten;
mod library;
mod nvcc;
mod nvrtc;
mod project;
mod prune;
mod resources;
mod toolkit;
mod wheels;

use kdsl::{Isa, Target};

pub use cc::Cc;
pub(crate) use discovery::CUBLAS;
pub(crate) use handwritten::Source;
pub use handwritten::{Handwritten, Language};
pub(crate) use library::Library;
pub use nvrtc::Nvrtc;
pub use project::Project;
pub(crate) use project::Scanned;
pub use resources::Resources;
pub use toolkit::Toolkit;

use crate::{Error, Result};

/// What to compile a source to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Artifact {
    Cubin { sm: u32 },
    Ptx { sm: u32, lines: bool },
    SharedObject(Isa),
}

/// A compiler's output, and its log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Image {
    pub bytes: Vec<u8>,
    pub log: String,
}

/// Starts the log of an image whose entry had a C++ name, so that the cache keeps its symbol.
const SYMBOL: &str = "The entry's symbol is ";
/// Starts a line of the log that is to be shown whenever the image is loaded.
const WARNING: &str = "Warning for the user: ";

impl Image {
    fn with_warning(mut self, sentence: &str) -> Self {
        self.log = format!("{WARNING}{sentence}\n{}", self.log);
        self
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.log.lines().filter_map(|line| line.strip_prefix(WARNING))
    }

    fn with_symbol(mut self, symbol: Option<&str>) -> Self {
        if let Some(symbol) = symbol {
            self.log = format!("{SYMBOL}{symbol}\n{}", self.log);
        }
        self
    }

    /// The entry's symbol in the compiled code.
    pub fn symbol<'a>(&'a self, source: &'a Source) -> &'a str {
        self.log.strip_prefix(SYMBOL).and_then(|rest| rest.lines().next()).unwrap_or(&source.entry)
    }
}

/// A path without the characters that would break a PTX string, into which compilers copy it.
fn plain_path(path: &str) -> String {
    path.replace(|c: char| c.is_control() || "\"\\".contains(c), "_")
}

impl Artifact {
    /// What the target's own hardware loads.
    pub fn native(target: Target) -> Self {
        match target {
            Target::Cuda(sm) => Self::Cubin { sm },
            Target::Cpu(isa) => Self::SharedObject(isa),
            _ => Self::SharedObject(Isa::Generic),
        }
    }

    /// The compiler's options. They name every instruction set that the result may use.
    pub fn flags(self, source: &Source) -> Vec<String> {
        match self {
            Self::Cubin { sm } => {
                vec![
                    format!("-arch=sm_{}", architecture(sm, source, true)),
                    "--ptxas-options=-v".into(),
                ]
            }
            Self::Ptx { sm, lines } => {
                let arch = format!("-arch=compute_{}", architecture(sm, source, lines));
                [arch].into_iter().chain(lines.then(|| "-lineinfo".into())).collect()
            }
            Self::SharedObject(isa) => Cc::flags(isa).into_iter().map(String::from).collect(),
        }
    }

    /// The compiler's name and version.
    pub fn compiler(self) -> Result<String> {
        match self {
            Self::SharedObject(_) => Ok(Cc::find()?.version().into()),
            Self::Cubin { sm } | Self::Ptx { sm, .. } => Ok(nvrtc(sm)?.version().into()),
        }
    }

    /// The same, and the version of CUDA's headers if the source reads them.
    pub fn toolchain(self, source: &Source) -> Result<String> {
        let headers = match (self, &source.project) {
            (Self::Cubin { sm } | Self::Ptx { sm, .. }, Some(project)) => {
                project.headers(nvrtc(sm)?)?
            }
            _ => None,
        };
        Ok(self.compiler()? + &headers.map(|one| one.version()).unwrap_or_default())
    }

    pub fn compile(self, source: &Source) -> Result<Image> {
        match self {
            Self::SharedObject(_) => Cc::find()?.compile(source, &self.flags(source)),
            Self::Cubin { sm } => refuse_lost_pipelining(
                nvrtc(sm)?.compile(source, &self.flags(source), true)?,
                source,
            ),
            Self::Ptx { sm, .. } => nvrtc(sm)?.compile(source, &self.flags(source), false),
        }
    }
}

/// `sm_90a` adds these to `sm_90`. Its cubins run on the same cards, but its PTX on no later one.
const HOPPER_ONLY: [&str; 4] = ["wgmma", "setmaxnreg", "tensormap.replace", "multicast::cluster"];

/// The architecture's name in a flag, such as `90a`. A project's headers may use Hopper's own
/// instructions too, so it always gets `sm_90a` unless the result must run on later cards.
fn architecture(sm: u32, source: &Source, for_this_sm_only: bool) -> String {
    let may_need = for_this_sm_only && source.project.is_some();
    let is_specific =
        sm == 90 && (may_need || HOPPER_ONLY.iter().any(|word| source.text.contains(word)));
    if is_specific { "90a".into() } else { sm.to_string() }
}

/// Refuses a cubin in which ptxas serialised `wgmma` or ignored `setmaxnreg`: it is correct, but
/// far slower than intended. A [`Project`] is someone else's code, and is accepted as it is.
fn refuse_lost_pipelining(image: Image, source: &Source) -> Result<Image> {
    let is_loss = |line: &&str| {
        line.contains("wgmma.mma_async instructions are serialized")
            || line.contains("setmaxnreg") && line.contains("ignored")
    };
    match image.log.lines().find(is_loss).filter(|_| source.project.is_none()) {
        Some(notice) => Err(Error::Compile(format!("{}: {notice}", source.file))),
        None => Ok(image),
    }
}

fn nvrtc(sm: u32) -> Result<&'static Nvrtc> {
    Nvrtc::find_for(Target::Cuda(sm))
}
