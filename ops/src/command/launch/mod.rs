//! `ops launch`: run anyone's kernel from a manifest, with the simulator's checks or on a GPU.

mod expect;

use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use kdsl::Target;
use kdsl_runtime::{Device, DeviceKind, DeviceOptions, Language, Tensor};

use crate::{
    Error,
    command::{
        console,
        files::{self, TensorFile},
        manifest::Manifest,
        options,
        results::{self, Document, Record, TensorRecord},
        table::printable_lines,
    },
    harness::{self, HostTensor},
};

pub const EXAMPLES: &str = r#"Examples:
  ops launch softmax.json
  ops launch softmax.json --device cuda --out result.safetensors

A manifest, whose paths are relative to itself:
  { "source": "softmax.cu", "entry": "softmax", "grid": [37], "block": [128], "shared_bytes": 0,
    "inputs": "x.safetensors", "outputs": { "y": { "shape": [37, 781], "dtype": "float32" } },
    "args": [{ "tensor": "x" }, { "tensor": "y" }, { "i32": 781 }],
    "expect": { "file": "y.safetensors", "rtol": 1e-5, "atol": 1e-6 } }"#;

#[derive(clap::Args)]
pub struct Args {
    /// A JSON file that names a .cu or .ptx kernel, its grid and its arguments
    manifest: PathBuf,
    /// Save every tensor after the launch, as safetensors; it can't be an input
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// auto, cuda, cuda:N or sim; auto is cuda where there is a GPU, and otherwise sim
    #[arg(long, default_value = "auto")]
    device: DeviceKind,
    /// What to compile CUDA C for: sm_80 to sm_121 [default: the manifest's, or the card's own, or sm_90]
    #[arg(long)]
    arch: Option<Target>,
    /// Use programmatic dependent launch (sm_90 and later)
    #[arg(long)]
    dependent: bool,
    /// Print one JSON document in place of the summary
    #[arg(long)]
    json: bool,
}

type Tensors = IndexMap<String, Tensor>;

pub fn run(args: Args) -> anyhow::Result<bool> {
    let mut manifest = Manifest::read(&args.manifest)?;
    if let Some(out) = &args.out {
        files::check_output(out, manifest.paths())?;
    }
    manifest.grid.dependent |= args.dependent;
    let device = open(&args, &manifest)?;
    let tensors = tensors(&manifest, &device)?;
    let expected = manifest.expect.as_ref().map(|e| expect::read(e, &tensors)).transpose()?;

    let described = tensors.iter().map(|(name, tensor)| {
        let record =
            TensorRecord { dtype: tensor.dtype().to_string(), shape: tensor.shape().into() };
        (name.clone(), record)
    });
    let mut record = Record {
        case: args.manifest.file_stem().unwrap_or_default().to_string_lossy().into(),
        op: manifest.kernel.entry().into(),
        tensors: described.collect(),
        ..Record::default()
    };
    let queue = device.queue();
    // SAFETY: the user asks for this kernel to be run, in a process that holds only its tensors.
    let launched = unsafe { manifest.launch(&queue, |name| Ok(&tensors[name])) };
    match launched.and_then(|()| queue.synchronize()) {
        Err(error @ (Error::Faults(_) | Error::Driver(_))) => record.fail(&error.into()),
        // The source is the user's input here, so one that doesn't compile is bad input.
        Err(error) => bail!("{error}"),
        Ok(()) => {
            // A comparison reports an unwritten element itself.
            let is_compared =
                |name: &String| expected.as_ref().is_some_and(|all| all.contains_key(name));
            for (name, layout) in manifest.outputs.iter().filter(|(name, _)| !is_compared(name)) {
                if let unwritten @ 1.. = device.unwritten_elements(&tensors[name])? {
                    let (all, verb) =
                        (layout.elements(), if unwritten == 1 { "was" } else { "were" });
                    log::warn!("{unwritten} of {all} elements of `{name}` {verb} never written");
                }
            }
            if let Some((expect, expected)) = manifest.expect.as_ref().zip(expected) {
                match expect::compare(expect, &expected, &tensors) {
                    Ok(worst) => record.error_over_bound = Some(worst),
                    Err(failure) => record.fail(&failure),
                }
            }
            if let Some(path) = &args.out {
                let copies: Vec<_> = tensors.values().map(HostTensor::download).try_collect()?;
                files::save(path, tensors.keys().map(String::as_str).zip(&copies))?;
            }
        }
    }
    record.counters = results::take_counters(&device);

    let document = Document::on(&device, vec![record]);
    if args.json { console::print_json(&document) } else { console::print(summary(&document)) }?;
    Ok(document.passed())
}

fn open(args: &Args, manifest: &Manifest) -> anyhow::Result<Device> {
    let mut options = DeviceOptions::new(match args.device {
        DeviceKind::Auto if Device::cuda_count().is_ok() => DeviceKind::Cuda(0),
        DeviceKind::Auto => DeviceKind::Sim,
        DeviceKind::Cpu => bail!("a .cu or .ptx kernel runs on `cuda` or `sim`, not on `cpu`"),
        named => named,
    });
    options.target = args.arch.or(manifest.arch);
    let device = Device::open(&options)?;
    if manifest.kernel.language() == Language::Cuda {
        options::nvrtc(device.target())?;
    }
    Ok(device)
}

/// The inputs with their data, then the outputs, uninitialised.
fn tensors(manifest: &Manifest, device: &Device) -> anyhow::Result<Tensors> {
    let mut tensors = Tensors::new();
    if let Some(file) = manifest.inputs.as_deref().map(TensorFile::open).transpose()? {
        for name in file.names() {
            tensors.insert(name.into(), file.tensor(name)?.upload(device)?);
        }
    }
    for (name, layout) in &manifest.outputs {
        ensure!(!tensors.contains_key(name), "`{name}` is both in `inputs` and in `outputs`");
        tensors.insert(name.clone(), device.poisoned(layout.dtype, &layout.shape)?);
    }
    manifest.tensors().try_for_each(|name| find(&tensors, name).map(drop))?;
    Ok(tensors)
}

fn find<'a>(tensors: &'a Tensors, name: &str) -> anyhow::Result<&'a Tensor> {
    let known = || tensors.keys().map(String::as_str);
    tensors.get(name).ok_or_else(|| anyhow!("{}", harness::unknown("tensor", name, known())))
}

fn summary(document: &Document) -> String {
    let record = &document.results[0];
    let mut lines =
        vec![document.device.to_string(), format!("{}: {}", record.op, record.status.name())];
    let passed =
        |worst| format!("the expected tensors match; the worst error is {worst:.2} of its bound");
    lines.extend(record.error.clone().or(record.error_over_bound.map(passed)));
    // A tensor of the wrong type looks like a bug in the kernel.
    if record.error.is_some() && !record.tensors.is_empty() {
        let tensors = record
            .tensors
            .iter()
            .map(|(name, TensorRecord { dtype, shape })| format!("`{name}` is {dtype} {shape:?}"));
        lines.push(format!("tensors: {}", tensors.format(", ")));
    }
    let counters = record.counters.iter().filter_map(|counters| counters.as_object()).flatten();
    let shown = counters.filter(|(name, _)| record.faults.is_empty() && *name != "launches");
    lines.extend(
        shown.map(|(name, count)| {
            format!("  {:<24}{:>14}", name.replace('_', " "), count.to_string())
        }),
    );
    printable_lines(&lines.join("\n")) + "\n"
}
