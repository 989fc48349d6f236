//! `ops new`: a crate with one operator, whose binary is the whole command.

mod operator;

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use kdsl::Target;
use kdsl_runtime::support::save;
use serde_json::Value;

use super::console;
use crate::Tunables;

pub const EXAMPLES: &str = "\
Examples:
  ops new my-norm && cd my-norm && cargo run --release -- bench my-norm rows=1,64
  ops new kernels/rope --kdsl ../kdsl";

/// Names that Cargo, the crate's dependencies or the command already use.
const TAKEN: [&str; 10] =
    ["all", "build", "deps", "examples", "incremental", "insta", "kdsl", "kdsl-ops", "std", "test"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write, which must be new or empty
    dir: PathBuf,
    /// The name of the crate and its operator [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// Where the crate gets kdsl [default: the checkout that this command was built from]
    #[arg(long, value_name = "CHECKOUT_OR_GIT_URL")]
    kdsl: Option<String>,
}

pub fn run(Args { dir, name, kdsl }: Args) -> anyhow::Result<()> {
    let whole = path::absolute(&dir).with_context(|| format!("can't find {}", dir.display()))?;
    let name =
        name.unwrap_or_else(|| whole.file_name().unwrap_or_default().to_string_lossy().into());
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter)),
        "{name:?} can't name an operator: a name is an ASCII letter, then letters, digits, `-` and \
         `_`; give one with --name"
    );
    ensure!(
        !TAKEN.contains(&&*name.replace('_', "-")),
        "the name `{name}` is taken; give another with --name"
    );
    let is_free = fs::read_dir(&dir).map_or(!dir.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists and is not an empty folder", dir.display());

    let [language, operators] = dependencies(kdsl.as_deref())?;
    let manifest = format!(
        "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[dependencies]\nkdsl = {{ {language} }}\n\
         kdsl-ops = {{ {operators}, default-features = false, features = [\"cli\"] }}\n\n\
         [dev-dependencies]\ninsta = \"1\"\n\n[workspace]\n"
    );
    let operator = include_str!("operator.rs").replace("\"normalize\"", &format!("\"{name}\""));
    let source = operator::Normalize::new(64).plan(Target::Cuda(90), &Tunables::new())?.source()?;
    let snapshot = format!("src/snapshots/{}__emitted_cuda.snap", name.replace('-', "_"));
    let files = [
        ("Cargo.toml", manifest),
        (".gitignore", "/target\n".into()),
        ("rustfmt.toml", "use_small_heuristics = \"Max\"\n".into()),
        ("src/main.rs", operator.replace("pub(crate) ", "") + include_str!("main.rs.in")),
        (&snapshot, format!("---\nsource: src/main.rs\nexpression: plan.source()?\n---\n{source}")),
    ];
    fs::create_dir_all(dir.join("src/snapshots"))
        .with_context(|| format!("can't create {}", dir.display()))?;
    files.iter().try_for_each(|(path, text)| save(&dir.join(path), text.as_bytes()))?;
    console::print(format!(
        "Wrote the operator `{name}` to {}, with kdsl from {language}. In that folder:\n  \
         cargo run --release -- bench {name} rows=1,64\n  \
         cargo run --release -- check {name} --device sim\n  cargo test\n",
        dir.join("src/main.rs").display()
    ))
}

/// Where the manifest finds `kdsl` and `kdsl-ops`.
fn dependencies(given: Option<&str>) -> anyhow::Result<[String; 2]> {
    // A string in JSON is one in TOML too.
    let entry = |key: &str, text: &str| format!("{key} = {}", Value::from(text));
    if let Some(url) = given.filter(|text| text.contains("://")) {
        return Ok([entry("git", url), entry("git", url)]);
    }
    let checkout = given.map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), PathBuf::from);
    let member = |folder: &str| {
        let folder =
            checkout.join(folder).canonicalize().ok().filter(|at| at.join("Cargo.toml").is_file());
        Some(entry("path", folder?.to_str()?))
    };
    match (member("kdsl"), member("ops"), given) {
        (Some(language), Some(operators), _) => Ok([language, operators]),
        (.., Some(given)) => bail!("--kdsl {given} is neither a checkout of kdsl nor a URL"),
        (.., None) => bail!(
            "the checkout that this was built from is gone; name one, or a git URL, with --kdsl"
        ),
    }
}
