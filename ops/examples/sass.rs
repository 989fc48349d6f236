//! What the SASS of each case's kernels shows, beside the handwritten rivals', with no GPU.
//!
//! `cargo run --release --example sass -- router m=1..32 k=6144 n=128`
//!
//! It compiles for `sm_90` as a dependent launch, and needs `nvdisasm` on `PATH` (the PyPI package
//! `nvidia-cuda-nvdisasm` has it). It also times kdsl's own compiler, from the call to the source.
//!
//! Given `.cubin` files instead, such as those of `python3 -m peers.hopper`, it reads them alike.

use std::{collections::HashMap, ops::Range, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use kdsl::{Options, Target};
use kdsl_ops::harness::{Job, Plan, Selection, Settings};
use kdsl_runtime::{Device, Nvrtc, Recording};
use rayon::prelude::*;

const TARGET: Target = Target::Cuda(90);

#[derive(Default)]
struct Summary {
    loads: usize,
    wide_loads: usize,
    /// The loads that precede the wait for the previous launch.
    early_loads: usize,
    /// The most loads issued whose results no instruction has read yet.
    in_flight: usize,
    spill_bytes: usize,
    shuffles: usize,
    fences: usize,
    /// Of the longest loop with tensor-core instructions: those, and its others apart from `LDSM`.
    main_loop: (usize, usize),
    /// Of the shortest loop with `wgmma`: those, all its instructions, and those that lie between
    /// a wait that leaves a product in flight and one that leaves none.
    warpgroup_loop: Option<[usize; 3]>,
}

const HEADING: &str = "loads 128-bit early in flight spills shuffles fences loop HMMA loop others \
                       loop GMMA loop all overlapped";

/// An instruction's opcode, then its operands.
fn words(instruction: &str) -> impl Iterator<Item = &str> {
    let words = instruction.split(|c: char| " ,;[]+-|~".contains(c));
    words.filter(|word| !word.is_empty() && !word.starts_with('@'))
}

/// The instructions of each loop, from a label to a branch back to it.
fn loops(sass: &str) -> Vec<Vec<&str>> {
    let (mut instructions, mut labels, mut loops) = (Vec::new(), HashMap::new(), Vec::new());
    for line in sass.lines() {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, instructions.len());
        } else if let Some((_, instruction)) = line.split_once("*/") {
            instructions.extend(words(instruction).next().map(|_| instruction));
            let target = instruction.split(['(', ')']).nth(1).and_then(|label| labels.get(label));
            // A subroutine's return names the kernel's label too.
            let target = target
                .filter(|_| words(instruction).next().is_some_and(|op| op.starts_with("BRA")));
            loops.extend(target.map(|&start| instructions[start..].to_vec()));
        }
    }
    loops
}

impl Summary {
    fn read(&mut self, sass: &str) {
        let mut pending: Vec<Range<usize>> = Vec::new();
        for (_, instruction) in sass.lines().filter_map(|line| line.split_once("*/")) {
            let mut words = words(instruction);
            let opcode = words.next().unwrap_or_default();
            let registers: Vec<usize> = words
                .filter_map(|word| word.strip_prefix('R')?.split('.').next()?.parse().ok())
                .collect();
            pending.retain(|result| !registers.iter().any(|register| result.contains(register)));
            self.shuffles += usize::from(opcode.starts_with("SHFL"));
            self.fences += usize::from(opcode.starts_with("MEMBAR"));
            if opcode == "ACQBULK" {
                self.early_loads = self.loads;
            } else if let (true, Some(&first)) = (opcode.starts_with("LDG."), registers.first()) {
                let words = if opcode.contains(".128") {
                    4
                } else {
                    1 + usize::from(opcode.contains(".64"))
                };
                pending.push(first..first + words);
                self.loads += 1;
                self.wide_loads += words / 4;
                self.in_flight = self.in_flight.max(pending.len());
            }
        }
        for body in loops(sass) {
            let opcodes = || body.iter().filter_map(|instruction| words(instruction).next());
            let count = |name| opcodes().filter(|opcode| opcode.starts_with(name)).count();
            let counts = (count("HMMA"), body.len() - count("HMMA") - count("LDSM"));
            self.main_loop = self.main_loop.max(if counts.0 > 0 { counts } else { (0, 0) });
            let products = opcodes().filter(|opcode| opcode.contains("GMMA")).count();
            // Code that is set apart for a slow wait jumps back too, but always.
            let repeats = body.last().is_some_and(|branch| branch.contains('@'));
            if repeats
                && products > 0
                && self.warpgroup_loop.is_none_or(|known| body.len() < known[1])
            {
                let wait = |left| body.iter().position(|instruction| instruction.contains(left));
                let waits = wait("gsb0, 0x1").zip(wait("gsb0, 0x0"));
                let overlapped = waits.map_or(0, |(some, none)| none.saturating_sub(some + 1));
                self.warpgroup_loop = Some([products, body.len(), overlapped]);
            }
        }
    }

    fn read_cubin(&mut self, path: &Path) -> Result<()> {
        let sass = Command::new("nvdisasm").arg("-c").arg(path).output().context("nvdisasm")?;
        ensure!(sass.status.success(), "nvdisasm: {}", String::from_utf8_lossy(&sass.stderr));
        self.read(&String::from_utf8(sass.stdout)?);
        Ok(())
    }

    fn of(job: &Job, plan: &dyn Plan, device: &Device) -> Result<String> {
        let mut all = Self::default();
        for launch in record(job, plan)?.launches() {
            let cubin = tempfile::NamedTempFile::new()?;
            std::fs::write(&cubin, device.cache().binary(launch, TARGET)?)?;
            all.read_cubin(cubin.path())?;
            all.spill_bytes +=
                device.cache().resources(launch, TARGET)?.map_or(0, |used| used.spill_bytes);
        }
        Ok(all.row(&all.spill_bytes.to_string()))
    }

    fn row(&self, spill_bytes: &str) -> String {
        let Self { loads, wide_loads, early_loads, in_flight, shuffles, fences, .. } = self;
        let (hmma, others) = self.main_loop;
        let [gmma, all, overlapped] = self.warpgroup_loop.unwrap_or_default();
        format!(
            "{loads:5} {wide_loads:7} {early_loads:5} {in_flight:9} {spill_bytes:>6} {shuffles:8} \
             {fences:6} {hmma:9} {others:11} {gmma:9} {all:8} {overlapped:10}"
        )
    }
}

fn record(job: &Job, plan: &dyn Plan) -> Result<Recording> {
    Ok(Recording::of(Options::from(TARGET).dependent(true), |queue| job.rehearse(plan, queue))?)
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if words.first().is_some_and(|word| word.ends_with(".cubin")) {
        println!("{HEADING}");
        for file in &words {
            let mut summary = Summary::default();
            summary.read_cubin(file.as_ref())?;
            // Only the compiler's log tells of spills.
            println!("{}  {file}", summary.row("-"));
        }
        return Ok(());
    }
    let (settings, targets): (Vec<_>, Vec<_>) =
        words.iter().cloned().partition(|word| word.contains('='));
    let settings = Settings::parse(settings.iter().map(String::as_str))?;
    let jobs =
        Selection { targets, settings, catalogue: kdsl_ops::catalogue(), ..Selection::default() }
            .jobs()?;
    Nvrtc::find_or_install(|notice| eprintln!("{notice}"))?;
    let device = Device::sim(TARGET)?;

    let plan = |job: &Job| job.operator.plan(&job.problem, TARGET, &job.pinned);
    let mut slowest = 0.0f64;
    for job in &jobs {
        let start = Instant::now();
        record(job, &*plan(job)?)?;
        slowest = slowest.max(start.elapsed().as_secs_f64());
    }
    let rows_of = |job: &Job| {
        let mut rows = vec![format!("{}  {}", Summary::of(job, &*plan(job)?, &device)?, job.name)];
        for rival in
            job.operator.rivals().iter().filter(|rival| rival.name().starts_with("handwritten"))
        {
            if let Some(plan) = rival.plan(&job.problem, &device, &job.pinned)? {
                rows.push(format!("{}    {}", Summary::of(job, &*plan, &device)?, rival.name()));
            }
        }
        Ok(rows.join("\n"))
    };
    let rows = jobs.par_iter().map(rows_of).collect::<Result<Vec<_>>>()?;
    println!("{HEADING}");
    println!("{}", rows.join("\n"));
    println!("The slowest case took {:.1} ms from the call to the source.", slowest * 1e3);
    Ok(())
}
