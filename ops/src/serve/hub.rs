//! Finds a model by its name on the Hugging Face Hub, in the cache that other tools use too.

use std::{
    env, fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use hf_hub::{Cache, Repo};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;

use crate::files::TensorFile;

const UNSHARDED: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The small files that go with a model's config and weights.
pub const BESIDE: [&str; 3] = ["generation_config.json", "tokenizer.json", "tokenizer_config.json"];

type Check = fn(&Path) -> anyhow::Result<()>;

/// The file or folder of this name, or else the hub's model, which is downloaded if need be. Its config
/// must pass `check` first.
pub fn locate(model: &Path, check: Check) -> anyhow::Result<PathBuf> {
    if model.exists() {
        return Ok(model.into());
    }
    let name = model.to_str().filter(|name| is_hub_name(name));
    let name = name.with_context(|| format!("{}: no such file or folder", model.display()))?;
    let cached = Cache::from_env().model(name.into()).get("config.json").map(folder);
    if let Some(folder) = cached.filter(|folder| TensorFile::open_whole(folder).is_ok()) {
        return Ok(folder);
    }
    for variable in ["KDSL_OFFLINE", "HF_HUB_OFFLINE"] {
        let allows = env::var_os(variable).is_none_or(|value| value.is_empty() || value == "0");
        ensure!(
            allows,
            "{name} is no folder, and is not in the Hugging Face cache. {variable} forbids downloading it"
        );
    }
    download(name, check).with_context(|| format!("{name} is no folder, and can't be downloaded"))
}

fn is_hub_name(name: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model))
        && !name.ends_with(".gguf")
}

fn folder(mut file: PathBuf) -> PathBuf {
    file.pop();
    file
}

/// A model's files on the hub, and their folder in the cache.
///
/// hf-hub's own client expects the commit in the response to a ranged GET. Mirrors give it only for
/// a HEAD request, which is what the Python client sends.
struct Remote {
    agent: ureq::Agent,
    address: String,
    token: Option<String>,
    folder: PathBuf,
}

impl Remote {
    fn open(name: &str, cache: &Cache) -> anyhow::Result<Self> {
        let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let agent = ureq::builder()
            .try_proxy_from_env(true)
            .timeout_read(Duration::from_secs(300))
            .redirect_auth_headers(ureq::RedirectAuthHeaders::SameHost);
        let mut remote = Self {
            agent: agent.build(),
            address: format!("{}/{name}/resolve/main", endpoint.trim_end_matches('/')),
            token: env::var("HF_TOKEN").ok().or_else(|| cache.token()),
            folder: cache.path().join(Repo::model(name.into()).folder_name()).join("snapshots"),
        };
        let answer = remote.request("HEAD", "config.json").call()?;
        let commit = answer
            .header("x-repo-commit")
            .filter(|commit| !commit.is_empty() && commit.chars().all(|c| c.is_ascii_hexdigit()));
        let commit = commit.context("the hub doesn't say which commit it has")?;
        remote.folder.push(commit);
        fs::create_dir_all(&remote.folder)?;
        cache.model(name.into()).create_ref(commit)?;
        Ok(remote)
    }

    fn request(&self, method: &str, file: &str) -> ureq::Request {
        let request = self.agent.request(method, &format!("{}/{file}", self.address));
        self.token.iter().fold(request, |request, token| {
            request.set("Authorization", &format!("Bearer {token}"))
        })
    }

    /// Fetches a file, unless the cache has it whole. `None` if the model has no such file.
    fn get(&self, file: &str) -> anyhow::Result<Option<PathBuf>> {
        ensure!(
            Path::new(file).components().all(|part| matches!(part, Component::Normal(_))),
            "{file} is outside the model's folder"
        );
        let path = self.folder.join(file);
        if path.exists() {
            return Ok(Some(path));
        }
        let answer = match self.request("GET", file).call() {
            Err(ureq::Error::Status(404, _)) => return Ok(None),
            answer => answer?,
        };
        let bytes = answer.header("content-length").and_then(|bytes| bytes.parse().ok());
        self.save(answer.into_reader(), bytes, file)
            .with_context(|| format!("can't fetch {file}"))?;
        Ok(Some(path))
    }

    fn save(&self, from: impl Read, bytes: Option<u64>, file: &str) -> anyhow::Result<()> {
        let style = ProgressStyle::with_template("{msg} {bar:30} {bytes}/{total_bytes} {eta}")?;
        let bar = ProgressBar::new(bytes.unwrap_or(0))
            .with_style(style)
            .with_message(file.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let mut staged = tempfile::NamedTempFile::new_in(&self.folder)?;
        io::copy(&mut bar.wrap_read(from), &mut staged)?;
        Ok(staged.persist(self.folder.join(file)).map(drop)?)
    }
}

/// The weights come last, so a folder that has them has the rest.
fn download(name: &str, check: Check) -> anyhow::Result<PathBuf> {
    let cache = Cache::from_env();
    log::info!("Downloading {name} into {}", cache.path().display());
    let remote = Remote::open(name, &cache)?;
    let need = |file: &str| remote.get(file)?.with_context(|| format!("it has no {file}"));
    // A model that can't run is refused before its weights are fetched.
    check(&need("config.json")?)?;
    BESIDE.into_iter().try_for_each(|file| remote.get(file).map(drop))?;
    if remote.get(UNSHARDED)?.is_none() {
        let Some(index) = remote.get(INDEX)? else {
            bail!("it has no {UNSHARDED}, and no shards of one")
        };
        for shard in TensorFile::open_in_part(&index)?.paths().skip(1).collect_vec() {
            need(&shard.strip_prefix(&remote.folder)?.to_string_lossy())?;
        }
    }
    Ok(remote.folder.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_owner_and_a_model_make_a_hub_name() {
        assert!(is_hub_name("openai-community/gpt2") && is_hub_name("Qwen/Qwen3-0.6B"));
        for name in ["", "gpt2", "a/", "/b", "a/b/c", "../b", "a/..", "a/b?c", "a b/c", "a/b.gguf"]
        {
            assert!(!is_hub_name(name), "{name}");
        }
    }

    /// The name is refused before any request, so this needs no server.
    #[test]
    fn a_shard_outside_the_models_folder_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let remote = Remote {
            agent: ureq::agent(),
            address: String::new(),
            token: None,
            folder: folder.path().into(),
        };
        for file in ["../shard", "/shard", "a/../../shard"] {
            let error = remote.get(file).unwrap_err().to_string();
            assert_eq!(error, format!("{file} is outside the model's folder"));
        }
    }
}
