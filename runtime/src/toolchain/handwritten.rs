//! The source of a kernel, whether kdsl printed it or not.

use std::{fmt, sync::Arc};

use kdsl_sim::SourceLine;

use crate::{Project, Result, error::ensure, toolchain::Scanned, util::digest};

/// What a kernel's source is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C++. The entry is a `__global__` function's name, such as `ns::scale<float, 128>`.
    /// Headers and host code need [`Handwritten::in_project`].
    Cuda,
    /// PTX.
    Ptx,
    /// GNU C11. The entry is `void entry(const uint64_t *slots, int first, int end, void *scratch)`
    /// and runs the blocks `first..end`. Each argument is in the low bits of one slot.
    C,
}

/// The source of a kernel, for any device that reads its language. It is built on first use,
/// through the same caches as a DSL kernel. Making one hashes the source; a clone is free.
#[derive(Clone)]
pub struct Handwritten(pub(crate) Arc<Source>);

/// What a compiler is given.
#[derive(Clone)]
pub(crate) struct Source {
    /// A hash of all the other fields, which identifies a loaded module.
    pub digest: String,
    /// A hash of the fields that a compiler sees, for the disk cache's key.
    pub recipe: String,
    pub language: Language,
    pub file: String,
    pub entry: String,
    pub text: String,
    pub project: Option<Scanned>,
    pub suppressed: Vec<[SourceLine; 2]>,
}

impl Source {
    /// Whether the entry is given as a C++ function's symbol, and not as its name.
    pub fn is_mangled(&self) -> bool {
        self.entry.starts_with("_Z")
    }

    fn with_digests(self) -> Handwritten {
        let Self { language, file, entry, text, project, suppressed, .. } = &self;
        let project = project.as_ref().map(|project| &project.digest);
        let recipe =
            digest([&format!("{language:?}"), file, entry, text].into_iter().chain(project));
        let digest = match suppressed.is_empty() {
            true => recipe.clone(),
            false => digest([&recipe, &format!("{suppressed:?}")]),
        };
        Handwritten(Arc::new(Self { digest, recipe, ..self }))
    }
}

impl Handwritten {
    /// The function `entry` of `source`.
    pub fn new(language: Language, source: impl Into<String>, entry: &str) -> Self {
        let extension = match language {
            Language::Cuda => "cu",
            Language::Ptx => "ptx",
            Language::C => "c",
        };
        Self::from_file(language, source, entry, &format!("{entry}.{extension}"))
    }

    /// The same, with the file name that compile errors and faults should show.
    pub fn from_file(
        language: Language,
        source: impl Into<String>,
        entry: &str,
        file: &str,
    ) -> Self {
        let (digest, recipe, project, suppressed) = Default::default();
        let (file, entry, text) = (file.into(), entry.into(), source.into());
        Source { digest, recipe, language, file, entry, text, project, suppressed }.with_digests()
    }

    /// The same CUDA source, which may now have host code and include its own headers, C's and
    /// CUDA's. Its own headers are hashed now, so that editing one compiles the kernel again.
    pub fn in_project(&self, project: Project) -> Result<Self> {
        ensure!(
            self.language() == Language::Cuda,
            Invalid,
            "{self:?} is not CUDA, and takes no headers"
        );
        Ok(Source { project: Some(project.scan(self.source())?), ..(*self.0).clone() }
            .with_digests())
    }

    /// The same, with races that the simulator is not to report: each is the file and line of its
    /// two accesses. A path's suffix is enough, and any `.ptx` file means a line of the PTX.
    pub fn suppressing(&self, races: &[[(&str, u32); 2]]) -> Self {
        let line = |(file, line): (&str, u32)| SourceLine { file: file.into(), line };
        let suppressed = races.iter().map(|race| race.map(line)).collect();
        Source { suppressed, ..(*self.0).clone() }.with_digests()
    }

    /// What it is written in.
    pub fn language(&self) -> Language {
        self.0.language
    }

    /// The source.
    pub fn source(&self) -> &str {
        &self.0.text
    }

    /// The function to launch.
    pub fn entry(&self) -> &str {
        &self.0.entry
    }
}

impl fmt::Debug for Handwritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` of {}", self.0.entry, self.0.file)
    }
}
