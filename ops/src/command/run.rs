//! `ops run`: an operator on the user's own tensors.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use kdsl_runtime::support::check_host_memory;

use crate::{
    Tunables,
    command::{
        files::{self, Stored, TensorFile},
        options::{DeviceArgs, OneCase, Variant},
        pins,
    },
    harness::{self, HostTensor, HostTensors, Job, Layout, Operator, Request, Tensors},
};

pub const EXAMPLES: &str = "\
Examples:
  ops run skip-rmsnorm --in tensors.safetensors --out result.safetensors epsilon=1e-6
  ops run router --in x.safetensors --in weight=model.safetensors:layers.3.gate.weight --out logits.safetensors
  ops run linear --in x.safetensors --in weight=model.gguf:blk.0.ffn_up.weight --out y.safetensors
  ops run linear --in x.safetensors --in 'weight=models/mixtral:layers.3.experts.down_proj[5]' --out y.safetensors";

/// How many of a file's unused tensors a warning names.
const SHOWN: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    case: OneCase,
    /// A safetensors file whose tensors have the operator's names, or NAME=FILE:TENSOR to bind one
    /// tensor of a safetensors or GGUF file, a sharded checkpoint's index or a model's folder;
    /// TENSOR[I] is slice I of its first dimension
    #[arg(long = "in", required = true, num_args = 1.., value_name = "FILE")]
    inputs: Vec<String>,
    /// The safetensors file to write, which can't be an input; a failed run leaves it as it was
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    variant: Variant,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    let operator = crate::command::catalogue().operator(&args.case.op)?;
    let (mut request, mut pinned) = (Request::new(operator), Tunables::new());
    // `--in` takes every word up to the next option, and so any settings that follow it.
    let is_setting = |word: &mut String| {
        word.split_once('=')
            .is_some_and(|(name, _)| request.takes(name) || operator.signature().tunes(name))
    };
    args.case.settings.extend(args.inputs.extract_if(.., is_setting));
    let (_, settings, needed) = args.case.parse()?;

    let mut sources = Sources { operator, tensors: IndexMap::new(), paths: Vec::new() };
    sources.find(&args.inputs)?;
    files::check_output(&args.out, sources.paths.iter().cloned().chain(args.case.model.path()))?;
    if let Some(name) = needed.iter().find(|&name| !sources.tensors.contains_key(name)) {
        bail!("the model routes with `{name}`, which no --in gives");
    }
    if let Some(format) = sources.tensors.get("weight").and_then(|weight| weight.block_format) {
        let asked = settings.values().find(|s| s.0 == "w_dtype").map_or(format, |s| s.1);
        ensure!(asked.eq_ignore_ascii_case(format), "`weight` is {format}, but w_dtype is {asked}");
        request.set("w_dtype", format).with_context(|| format!("`weight` is {format}"))?;
    }
    settings
        .values()
        .try_for_each(|(name, text)| Job::set(operator, &mut request, &mut pinned, name, text))?;
    for (name, tensor) in &sources.tensors {
        request.input(name, tensor.layout.clone())?;
    }
    let job = Job::new(operator, request.resolve()?, pinned);
    for name in sources.tensors.keys().filter(|&name| !job.problem.inputs.contains_key(name)) {
        log::warn!("the tensor `{name}` is not used");
    }
    execute(&job, &sources.tensors, &args)
}

fn execute(job: &Job, inputs: &IndexMap<&str, Stored>, args: &Args) -> anyhow::Result<()> {
    let device = args.device.open()?;
    device.check_memory(job.problem.bytes())?;
    // The host holds the inputs, the outputs and the file that they become, and on `cpu`
    // and `sim` the device's tensors too.
    let copies = if device.info().kind == "cuda" { 1 } else { 2 };
    let outputs: usize = job.problem.outputs.values().map(Layout::bytes).sum();
    check_host_memory(copies * job.problem.bytes() + outputs)?;
    let read = |&name: &&'static str| inputs[name].read().map(|tensor| (name, tensor));
    let inputs: HostTensors = job.problem.inputs.keys().map(read).try_collect()?;
    let tuning = args.variant.tuning_on(&device)?;
    let plan = pins::choose(&tuning, job, device.target())?.plan;
    let queue = args.variant.queue(&device);
    let tensors = Tensors::upload(&device, &job.problem, &inputs)?.prepared(&queue, &*plan)?;
    plan.launch(&queue, &tensors)?;

    let names = || job.problem.outputs.keys().copied();
    let outputs: Vec<_> = names().map(|name| HostTensor::download(&tensors[name])).try_collect()?;
    files::save(&args.out, names().zip(&outputs))?;
    let written =
        job.problem.outputs.iter().map(|(name, layout)| format!("{name} {layout}")).join(", ");
    let tunables = plan.tunables();
    let with = if tunables.is_empty() { String::new() } else { format!(" with {tunables}") };
    log::info!("{}: {written}, from {device}{with}", args.out.display());
    Ok(())
}

/// The inputs found so far.
struct Sources {
    operator: &'static dyn Operator,
    tensors: IndexMap<&'static str, Stored>,
    /// Every file of every checkpoint that was named.
    paths: Vec<PathBuf>,
}

impl Sources {
    /// Bindings come first, and win over a whole file's tensor of the same name.
    fn find(&mut self, words: &[String]) -> anyhow::Result<()> {
        let binding = |word: &&String| word.contains('=') && !Path::new(word).exists();
        let (bindings, paths): (Vec<_>, Vec<_>) = words.iter().partition(binding);
        for (name, place) in bindings.iter().filter_map(|word| word.split_once('=')) {
            let name =
                self.input(name)?.ok_or_else(|| harness::unknown("input", name, self.names()))?;
            let (path, tensor) = split_place(place).unwrap_or((place, name));
            let file = TensorFile::open_in_part(Path::new(path))?;
            self.paths.extend(file.paths());
            self.take(name, file.find(tensor)?)?;
        }
        let bound = self.tensors.keys().copied().collect_vec();
        for path in paths {
            let (file, mut unused) = (TensorFile::open(Path::new(path))?, Vec::new());
            self.paths.extend(file.paths());
            for tensor in file.names() {
                match self.input(tensor)?.filter(|name| !bound.contains(name)) {
                    Some(name) => self.take(name, file.find(tensor)?)?,
                    None => unused.push(format!("`{tensor}`")),
                }
            }
            if !unused.is_empty() {
                let more =
                    (unused.len() > SHOWN).then(|| format!(" and {} more", unused.len() - SHOWN));
                log::warn!(
                    "{path}: not used: {}{}",
                    unused.iter().take(SHOWN).format(", "),
                    more.unwrap_or_default()
                );
            }
        }
        ensure!(
            !self.tensors.is_empty(),
            "no --in file has any of the tensors {}",
            self.names().join(", ")
        );
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        let ports = self.operator.signature().tensors.iter();
        ports.filter(|port| port.is_input()).map(|port| port.name()).unique()
    }

    /// The operator's input of this name, if it has one. One that it refuses is an error.
    fn input(&self, name: &str) -> anyhow::Result<Option<&'static str>> {
        self.operator.signature().admit(name)?;
        Ok(self.names().find(|&known| known == name))
    }

    fn take(&mut self, name: &'static str, tensor: Stored) -> anyhow::Result<()> {
        if let Some(format) = tensor.block_format {
            ensure!(name == "weight", "`{name}` is {format}, and only a weight may be quantised");
        }
        ensure!(self.tensors.insert(name, tensor).is_none(), "`{name}` is given twice");
        Ok(())
    }
}

/// Splits `FILE:TENSOR`. Either may hold a colon, so the split that names a file wins, and then
/// the one that names a folder.
fn split_place(place: &str) -> Option<(&str, &str)> {
    let splits = || place.match_indices(':').map(|(at, _)| (&place[..at], &place[at + 1..]));
    let unless_whole = |split: Option<_>| split.filter(|_| !Path::new(place).exists());
    let folder = splits().find(|(path, _)| Path::new(path).is_dir());
    splits()
        .find(|(path, _)| Path::new(path).is_file())
        .or(unless_whole(folder.or(place.rsplit_once(':'))))
}
