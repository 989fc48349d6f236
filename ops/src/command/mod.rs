//! The `ops` command, for the built-in operators or for your own.
//!
//! ```no_run
//! use kdsl_ops::{command::Command, router};
//!
//! fn main() -> std::process::ExitCode {
//!     Command::new().operator::<router::Forward>().run()
//! }
//! ```

mod allocator;
mod bench;
mod cache;
mod check;
mod console;
mod doctor;
mod emit;
mod explain;
mod export;
#[cfg(test)]
mod fuzz;
mod interrupt;
mod launch;
mod list;
mod manifest;
#[cfg(feature = "models")]
mod models;
mod new;
mod options;
mod pins;
mod report;
mod results;
mod rival;
mod run;
mod session;
mod table;
mod tune;
mod tuning;

use std::{process::ExitCode, sync::OnceLock};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::allocator::Allocator;
use crate::{
    files,
    harness::{Catalogue, Error, Op, Selection},
};

/// The operators of the command that is running.
static CATALOGUE: OnceLock<Catalogue> = OnceLock::new();

const EXAMPLES: &str = "\
Examples:
  ops bench router                       time 64 decode shapes against handwritten kernels
  ops bench router k=5120 n=160          a new router shape
  ops check router m=1,7 --device sim    check the CUDA with no GPU
  ops emit router m=4 k=6144 n=128       read the CUDA
  ops new my-norm                        write an operator of your own";

const ENVIRONMENT: &str = "\
Exit status: 0 if all passed; 1 if a check failed or a case couldn't run; 2 for bad usage or input;
130 after Ctrl-C.

Environment:
  KDSL_CACHE_DIR        the kernel cache and tuning results
  KDSL_CACHE_LIMIT_MB   the kernel cache's size limit
  KDSL_TUNING           a read-only tuning file to use in place of the stored one
  KDSL_NVRTC            NVRTC's folder
  KDSL_CUBLAS           cuBLAS's folder
  KDSL_OFFLINE=1        forbids downloads
  KDSL_SIM_STEPS        the steps after which sim times a block out
  CC                    the C compiler for cpu";

/// Checks, times, tunes and runs kernels written in kdsl.
#[derive(Parser)]
#[command(name = "ops", version)]
struct Cli {
    #[command(subcommand)]
    command: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Write a crate with an operator of your own, whose binary is this command
    #[command(after_help = new::EXAMPLES)]
    New(new::Args),
    /// List the operators, with their parameters, tunables and suites
    #[command(after_help = list::EXAMPLES)]
    List(list::Args),
    /// Print an operator's generated source; needs no GPU
    #[command(after_help = emit::EXAMPLES)]
    Emit(emit::Args),
    /// Run an operator on your tensors, and write safetensors
    #[command(after_help = run::EXAMPLES)]
    Run(run::Args),
    /// Continue prompts with a language model
    #[cfg(feature = "models")]
    #[command(after_help = models::generate::EXAMPLES)]
    Generate(models::generate::Args),
    /// Measure how well a language model predicts a text
    #[cfg(feature = "models")]
    #[command(after_help = models::perplexity::EXAMPLES)]
    Perplexity(models::perplexity::Args),
    /// Train a GPT-2 on a file of text or tokens
    #[cfg(feature = "models")]
    #[command(after_help = models::train::EXAMPLES)]
    Train(models::train::Args),
    /// Compare with the f64 reference, with no timing
    #[command(after_help = check::EXAMPLES)]
    Check(check::Args),
    /// Check, then time against the handwritten rivals and the libraries present
    #[command(after_help = bench::EXAMPLES)]
    Bench(bench::Args),
    /// Search for the fastest tunables, and store them
    #[command(after_help = tune::EXAMPLES)]
    Tune(tune::Args),
    /// Show, export or merge stored tuning
    #[command(after_help = tuning::EXAMPLES)]
    Tuning(tuning::Args),
    /// Show the config, registers, occupancy, traffic and roofline; needs no GPU
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Args),
    /// Run any .cu or .ptx kernel from a manifest; sim checks it for races and bad accesses
    #[command(after_help = launch::EXAMPLES)]
    Launch(launch::Args),
    /// Write kernels, a C launcher and a PyTorch op for a project that doesn't use kdsl
    #[command(after_help = export::EXAMPLES)]
    Export(export::Args),
    /// Show and compare saved --json results
    #[command(after_help = report::EXAMPLES)]
    Report(report::Args),
    /// Inspect, warm or clear the kernel cache
    #[command(after_help = cache::EXAMPLES)]
    Cache(cache::Args),
    /// Say what was found and what is missing
    #[command(after_help = doctor::EXAMPLES)]
    Doctor,
    /// Install NVRTC, CUDA's headers and nvcc, if they aren't found
    #[command(after_help = doctor::SETUP_EXAMPLES)]
    Setup,
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(ops completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// A program that checks, times, tunes, explains, runs and exports some operators.
#[derive(Default)]
pub struct Command(Catalogue);

impl Command {
    /// With no operator yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// With kdsl's own operators and suites.
    pub fn built_in() -> Self {
        Self(crate::catalogue())
    }

    /// Adds an operator, and its backward pass if it names one. Each replaces any operator of the same name.
    pub fn operator<O: Op>(mut self) -> Self {
        for operator in
            std::iter::once(O::erased()).chain(O::signature().backward.map(|named| named()))
        {
            self.0.operators.retain(|other| other.signature().name != operator.signature().name);
            self.0.operators.push(operator);
        }
        self
    }

    /// Does what the process's arguments say, and gives its exit status. Call it once in a process.
    pub fn run(self) -> ExitCode {
        CATALOGUE.get_or_init(|| self.0);
        main()
    }
}

fn catalogue() -> &'static Catalogue {
    CATALOGUE.get_or_init(crate::catalogue)
}

/// A selection from the command's operators that has no target yet.
fn selection() -> Selection {
    Selection { catalogue: catalogue().clone(), ..Selection::default() }
}

/// The argument parser. Its examples name the built-in operators only where those are present.
fn parser() -> clap::Command {
    let Some(name) = catalogue().names().next().filter(|_| !catalogue().has_built_in_suites) else {
        return Cli::command().after_help(format!("{EXAMPLES}\n\n{ENVIRONMENT}"));
    };
    let examples = format!("Examples:\n  list\n  check {name} --device sim\n  bench {name}");
    let parser = Cli::command().name(name).after_help(format!("{examples}\n\n{ENVIRONMENT}"));
    parser.mut_subcommands(|action| action.after_help(None))
}

fn main() -> ExitCode {
    console::start();
    let cli = Cli::from_arg_matches(&parser().get_matches()).unwrap_or_else(|error| error.exit());
    match dispatch(cli.command) {
        _ if interrupt::is_requested() => ExitCode::from(130),
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            log::error!("{error:#}");
            let ran = matches!(
                error.downcast_ref(),
                Some(Error::Faults(_) | Error::Mismatch(_) | Error::Driver(_) | Error::Compile(_))
            );
            ExitCode::from(if ran { 1 } else { 2 })
        }
    }
}

/// Runs a command, and says whether all that it checked passed.
fn dispatch(command: Action) -> anyhow::Result<bool> {
    allocator::exit_when_out_of_memory()?;
    // A write past `ulimit -f` then fails as on a full disk, and doesn't kill the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default())?;
    let done = |()| true;
    match command {
        Action::New(args) => new::run(args).map(done),
        Action::List(args) => list::run(args).map(done),
        Action::Emit(args) => emit::run(args).map(done),
        Action::Run(args) => run::run(args).map(done),
        #[cfg(feature = "models")]
        Action::Generate(args) => models::generate::run(args).map(done),
        #[cfg(feature = "models")]
        Action::Perplexity(args) => models::perplexity::run(args).map(done),
        #[cfg(feature = "models")]
        Action::Train(args) => models::train::run(args).map(done),
        Action::Check(args) => check::run(args),
        Action::Bench(args) => bench::run(args),
        Action::Tune(args) => tune::run(args),
        Action::Tuning(args) => tuning::run(args).map(done),
        Action::Explain(args) => explain::run(args),
        Action::Launch(args) => launch::run(args),
        Action::Export(args) => export::run(args),
        Action::Report(args) => report::run(args),
        Action::Cache(args) => cache::run(args).map(done),
        Action::Doctor => doctor::run().map(done),
        Action::Setup => doctor::setup().map(done),
        Action::Completions { shell } => {
            let (mut script, name) = (Vec::new(), parser().get_name().to_owned());
            clap_complete::generate(shell, &mut parser(), name, &mut script);
            console::print(String::from_utf8_lossy(&script)).map(done)
        }
    }
}
