//! Recorded plans as source for a project that doesn't use kdsl.

mod built;
mod entry;
mod files;
mod launcher;
mod launches;
mod probe;
mod term;
mod torch;

use std::{
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kdsl::{DType, Options};

pub use built::Exported;

use self::entry::{Entry, Recorded};
use crate::{
    Cache, Error, Recording, Result, Tensor, TensorRole,
    error::ensure,
    files::{ORDINARY, replace},
};

pub(crate) mod support {
    pub use super::{
        entry::{Entry, Point, Recorded, Scalar},
        paths as export_paths,
    };
    pub use crate::queue::Traces;
}

/// A plan to export, for one shape or for several.
///
/// It becomes readable kernels, a plain C launcher, a makefile and a PyTorch custom op.
pub struct Export {
    name: String,
    forward: Entry,
    /// The forward pass with the extra outputs that the backward pass needs, if it needs any.
    train: Option<Entry>,
    grad: Option<Entry>,
}

impl Export {
    /// An export whose files and symbols start with `name`. With a `size_name`, the launcher takes
    /// that size and picks among the variants; without, there is one variant.
    pub fn new(name: &str, size_name: Option<&str>) -> Result<Self> {
        Self::of(name, Entry::new(size_name.as_slice(), &[])?)
    }

    /// Adds the plan for one size. It was recorded on these tensors, and views of them, alone. Each
    /// is a whole row-major allocation, as [`Tensor::phantom`] makes. Run-time scalars keep the
    /// values that were recorded, and an output that a kernel loads before any stores to it is
    /// [state](TensorRole::State).
    pub fn add(
        &mut self,
        size: usize,
        inputs: &[(&str, &Tensor)],
        outputs: &[(&str, &Tensor)],
        workspace: Option<&Tensor>,
        recording: Recording,
    ) -> Result<()> {
        let sides = [(inputs, TensorRole::Input), (outputs, TensorRole::Output)];
        let tensors = sides.into_iter().flat_map(|(side, role)| {
            side.iter().map(move |&(name, tensor)| (name.to_owned(), role, tensor.clone()))
        });
        let workspace = workspace.cloned().map_or_else(|| Tensor::phantom(DType::U8, &[0]), Ok)?;
        let zeroed_bytes = workspace.size_in_bytes();
        let recorded = Recorded { tensors: tensors.collect(), workspace, zeroed_bytes, recording };
        let point = vec![(size, size); self.forward.sizes.len()];
        self.forward.add(&point, &|_| Ok(recorded.clone()))
    }

    /// An export of this launcher.
    #[doc(hidden)]
    pub fn of(name: &str, forward: Entry) -> Result<Self> {
        Ok(Self { name: identifier(name)?, forward, train: None, grad: None })
    }

    /// Registers a backward pass with autograd. `grad` takes tensors of the forward pass, or of
    /// `train`, by their names. The gradient of a tensor `x` is named `dx`.
    #[doc(hidden)]
    pub fn set_backward(&mut self, train: Option<Entry>, grad: Entry) {
        (self.train, self.grad) = (train, Some(grad));
    }

    /// Writes the files into `dir`, and returns their paths. Unless `overwrite` is set, it writes
    /// nothing if that would change a file that is there. CUDA is compiled through `cache`.
    pub fn write(&self, dir: &Path, cache: &Cache, overwrite: bool) -> Result<Vec<PathBuf>> {
        let files = files::render(self, cache)?.into_iter();
        let files: Vec<_> = files.map(|(name, bytes)| (dir.join(name), bytes)).collect();
        // Unchanged files keep their timestamps, so that `make` doesn't rebuild them.
        let changed =
            files.iter().filter(|(path, new)| !fs::read(path).is_ok_and(|old| old == *new));
        let changed: Vec<_> = changed.map(|(path, bytes)| (&**path, &**bytes)).collect();
        if let Some((path, _)) = changed.iter().find(|(path, _)| !overwrite && path.exists()) {
            return Err(Error::Exists(path.into()));
        }
        fs::create_dir_all(dir.join("kernels"))
            .map_err(|error| Error::file("create", dir, &error))?;
        replace(&changed, ORDINARY)?;
        Ok(files.into_iter().map(|(path, _)| path).collect())
    }

    /// Each launcher, with the suffix that its symbols have after the export's name.
    fn entries(&self) -> impl Iterator<Item = (&'static str, &Entry)> {
        let all = [Some(&self.forward), self.train.as_ref(), self.grad.as_ref()];
        ["", "_train", "_grad"]
            .into_iter()
            .zip(all)
            .filter_map(|(suffix, entry)| Some((suffix, entry?)))
    }

    fn library(&self, dir: &Path) -> PathBuf {
        dir.join(format!("lib{}.so", self.name))
    }

    /// What every plan was recorded for.
    fn options(&self) -> Result<Options> {
        let cases = self.entries().flat_map(|(_, entry)| &entry.cases);
        cases.map(|case| case.options).all_equal_value().map_err(|differing| {
            let cause = differing.map_or(
                "there is nothing to export",
                |_| "an export's plans must all have one target",
            );
            Error::Invalid(cause.into())
        })
    }
}

/// Every file that writing an export into `dir`, and then building it, may replace.
pub fn paths(export: &Export, dir: &Path, cache: &Cache) -> Result<Vec<PathBuf>> {
    let written: Vec<_> =
        files::render(export, cache)?.iter().map(|file| dir.join(&file.0)).collect();
    let is_c_kernel =
        |path: &&PathBuf| path.parent() != Some(dir) && path.extension() == Some("c".as_ref());
    let objects = written.iter().filter(is_c_kernel).map(|path| path.with_extension("o"));
    Ok(objects.chain([export.library(dir)]).chain(written.clone()).collect())
}

/// A name that is safe as a file's, and in make and Python. In C it always gets a prefix or a
/// suffix, and so can't clash with a keyword or macro.
fn identifier(name: &str) -> Result<String> {
    const PYTHON: &str = "False None True and as assert async await break class continue def del \
        elif else except finally for from global if import in is lambda nonlocal not or pass raise \
        return try while with yield";
    let plain = name.replace('-', "_");
    ensure!(
        plain.starts_with(|first: char| first.is_ascii_alphabetic())
            && plain.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'),
        Invalid,
        "{name:?} can't be exported: a name is an ASCII letter, then letters, digits and `_`"
    );
    Ok(if PYTHON.split_whitespace().any(|keyword| keyword == plain) { plain + "_" } else { plain })
}

/// A template with each `@field@` replaced.
fn fill(template: &str, fields: &[(&str, String)]) -> String {
    let fill =
        |text: String, (field, value): &(&str, String)| text.replace(&format!("@{field}@"), value);
    fields.iter().fold(template.into(), fill)
}
