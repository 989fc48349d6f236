//! A launch manifest: anyone's `.cu` or `.ptx` kernel, with its shape and its arguments.

mod arg;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use indexmap::IndexMap;
use kdsl::Target;
use kdsl_runtime::{Grid, Handwritten, Language, Project, Queue, Tensor, support::whole_numbers};
use serde::{Deserialize, Deserializer};

use self::arg::Arg;
use crate::{Result, command::files::TensorFile, harness::Layout};

/// The version of the file's format.
const FORMAT: u32 = 1;

/// A manifest, with its source read and its paths resolved.
pub struct Manifest {
    path: PathBuf,
    source: PathBuf,
    pub kernel: Handwritten,
    /// What it is written for, unless the command line says.
    pub arch: Option<Target>,
    pub grid: Grid,
    args: Vec<Arg>,
    /// A safetensors file. Its tensors start with their data, and may be written.
    pub inputs: Option<PathBuf>,
    /// The tensors that start uninitialised.
    pub outputs: IndexMap<String, Layout>,
    pub expect: Option<Expect>,
}

/// The tensors that the launch must leave, within |got − want| ≤ atol + rtol·|want|.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"file": "y.safetensors"}"#)]
pub struct Expect {
    pub file: PathBuf,
    #[serde(default)]
    pub rtol: f64,
    #[serde(default)]
    pub atol: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct ManifestJson {
    #[serde(default, deserialize_with = "whole_numbers")]
    format: Option<u32>,
    source: PathBuf,
    entry: String,
    arch: Option<String>,
    #[serde(default)]
    include: Vec<PathBuf>,
    #[serde(default)]
    omit: Vec<String>,
    #[serde(default)]
    options: Vec<String>,
    #[serde(default)]
    defines: IndexMap<String, serde_json::Value>,
    /// Known races, each as the `FILE:LINE` of its two accesses.
    #[serde(default)]
    suppress: Vec<[String; 2]>,
    #[serde(deserialize_with = "whole_numbers")]
    grid: Vec<u32>,
    #[serde(deserialize_with = "whole_numbers")]
    block: Vec<u32>,
    #[serde(default, deserialize_with = "whole_numbers")]
    cluster: Option<Vec<u32>>,
    #[serde(default, deserialize_with = "whole_numbers")]
    shared_bytes: usize,
    #[serde(default)]
    dependent: bool,
    #[serde(default)]
    cooperative: bool,
    inputs: Option<PathBuf>,
    #[serde(default)]
    outputs: IndexMap<String, Output>,
    #[serde(default)]
    args: Vec<Arg>,
    expect: Option<Expect>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `shape` and a `dtype`")]
struct Output {
    #[serde(deserialize_with = "whole_numbers")]
    shape: Vec<usize>,
    dtype: String,
}

impl ManifestJson {
    /// Reads the fields from `json`, naming the one that is wrong.
    fn parse<'de>(json: impl Deserializer<'de>) -> anyhow::Result<Self> {
        serde_path_to_error::deserialize(json).map_err(|error| match error.path().iter().len() {
            0 => anyhow!("{}", error.inner()),
            _ => anyhow!("`{}`: {}", error.path(), error.inner()),
        })
    }
}

impl Manifest {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = kdsl_cases::read_text(path)?;
        let json = serde_json::from_str::<serde_json::Value>(&text);
        ensure!(
            json.is_ok() || language(path).is_none(),
            "{} is a source file: give a JSON manifest that names it, as in `ops launch --help`",
            path.display()
        );
        let parse = || {
            arg::require_types(&json?["args"], "args")?;
            // The text, unlike the value, has line numbers and shows a repeated field.
            Self::resolve(
                ManifestJson::parse(&mut serde_json::Deserializer::from_str(&text))?,
                path,
            )
        };
        parse().with_context(|| format!("in the manifest {}", path.display()))
    }

    /// The manifest that the file at `path` would be if it held `json`.
    pub fn from_json(json: serde_json::Value, path: &Path) -> anyhow::Result<Self> {
        arg::require_types(&json["args"], "args")?;
        Self::resolve(ManifestJson::parse(json)?, path)
    }

    fn resolve(json: ManifestJson, path: &Path) -> anyhow::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        let format = json.format.unwrap_or(FORMAT);
        ensure!(format == FORMAT, "it has format {format}, and this version reads {FORMAT}");
        let source = folder.join(&json.source);
        let kernel = kernel(&json, folder, &source)?;

        let grid = Grid::new_3d(shape("grid", &json.grid)?, shape("block", &json.block)?)
            .cluster(shape("cluster", json.cluster.as_deref().unwrap_or(&[1]))?)
            .shared_bytes(json.shared_bytes)
            .dependent(json.dependent)
            .cooperative(json.cooperative);
        // A source that needs `sm_90a` is compiled for it anyway.
        let arch = json.arch.map(|name| name.replace("sm_90a", "sm_90").parse::<Target>());
        let arch = arch.transpose().context("`arch`")?;
        let outputs = json.outputs.into_iter().map(|(name, Output { shape, dtype })| {
            let dtype = dtype.parse().with_context(|| format!("the output `{name}`"))?;
            anyhow::Ok((name, Layout { dtype, shape }))
        });
        let expect = json.expect.map(|expect| Expect { file: folder.join(expect.file), ..expect });
        let tolerant = |expect: &Expect| expect.rtol >= 0.0 && expect.atol >= 0.0;
        ensure!(expect.as_ref().is_none_or(tolerant), "`rtol` and `atol` must not be negative");
        Ok(Self {
            path: path.into(),
            source,
            kernel,
            arch,
            grid,
            args: json.args,
            inputs: json.inputs.map(|file| folder.join(file)),
            outputs: outputs.collect::<anyhow::Result<_>>()?,
            expect,
        })
    }

    /// Its own file and every one that it names, with all the shards of a checkpoint.
    pub fn paths(&self) -> Vec<PathBuf> {
        let tensors = self.inputs.iter().chain(self.expect.as_ref().map(|expect| &expect.file));
        let tensors = tensors.flat_map(|path| match TensorFile::open_in_part(path) {
            Ok(file) => file.paths().collect(),
            Err(_) => vec![path.clone()],
        });
        tensors.chain([self.path.clone(), self.source.clone()]).collect()
    }

    /// The names of the tensors that its arguments refer to.
    pub fn tensors(&self) -> impl Iterator<Item = &str> {
        self.args.iter().flat_map(Arg::tensors)
    }

    /// Launches the kernel on the tensors that `tensor` finds by name.
    ///
    /// # Safety
    /// As for [`Queue::launch_raw`]: on a GPU, the kernel must be right for these tensors.
    pub unsafe fn launch<'a>(
        &'a self,
        queue: &Queue,
        tensor: impl Fn(&str) -> Result<&'a Tensor>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        arg::lower(&self.args, &tensor, |args| unsafe {
            queue.launch_raw(&self.kernel, self.grid, args)
        })
    }
}

/// The language that a file's extension stands for.
fn language(file: &Path) -> Option<Language> {
    match file.extension()?.to_ascii_lowercase().to_str()? {
        "cu" | "cuh" => Some(Language::Cuda),
        "ptx" => Some(Language::Ptx),
        "c" => Some(Language::C),
        _ => None,
    }
}

/// The kernel in the file `source`, for a manifest in `folder`.
fn kernel(json: &ManifestJson, folder: &Path, source: &Path) -> anyhow::Result<Handwritten> {
    let Some(language) = language(source) else {
        bail!("`source` must be a .cu, .ptx or .c file, not {}", json.source.display())
    };
    let text = define(&json.defines, language)? + &kdsl_cases::read_text(source)?;
    let file = source.file_name().unwrap_or_default().to_string_lossy();
    let mut kernel = Handwritten::from_file(language, text, &json.entry, &file);
    if language == Language::Cuda {
        let mut project = Project::new(source.parent().unwrap_or(folder));
        project.include = json.include.iter().map(|one| folder.join(one)).collect();
        project.omit.clone_from(&json.omit);
        project.options.clone_from(&json.options);
        project.announce = Some(|notice| log::info!("{notice}"));
        kernel = kernel.in_project(project)?;
    } else {
        let is_plain = json.include.len() + json.omit.len() + json.options.len() == 0;
        ensure!(is_plain, "only a .cu file takes `include`, `omit` and `options`");
    }
    let races = json.suppress.iter().map(|[a, b]| anyhow::Ok([line(a)?, line(b)?]));
    Ok(kernel.suppressing(&races.collect::<Result<Vec<_>, _>>()?))
}

/// The `#define`s that go before a source's first line. Only names and numbers get in.
fn define(
    defines: &IndexMap<String, serde_json::Value>,
    language: Language,
) -> anyhow::Result<String> {
    let mut text = String::new();
    for (name, value) in defines {
        ensure!(language != Language::Ptx, "PTX has no preprocessor to take `defines`");
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let word = value.as_str().filter(|_| is_name && language == Language::Cuda);
        ensure!(
            is_name && value.is_number(),
            "`defines` takes names and numbers, not {name:?}: {value}{}",
            word.map(|word| format!("; use -D{name}={word} in `options`")).unwrap_or_default()
        );
        text += &format!("#define {name} {value}\n");
    }
    Ok(if text.is_empty() { text } else { text + "#line 1\n" })
}

fn line(text: &str) -> anyhow::Result<(&str, u32)> {
    let parts = text.rsplit_once(':').filter(|(file, _)| !file.is_empty());
    let parts = parts.and_then(|(file, line)| Some((file, line.parse().ok()?)));
    parts.with_context(|| format!("`suppress` takes lines such as \"kernel.cu:12\", not {text:?}"))
}

/// A shape of up to three numbers. Those left out are 1.
fn shape(field: &str, numbers: &[u32]) -> anyhow::Result<[u32; 3]> {
    let count = numbers.len();
    ensure!((1..=3).contains(&count), "`{field}` takes one to three numbers, not {count}");
    Ok(std::array::from_fn(|axis| numbers.get(axis).copied().unwrap_or(1)))
}
