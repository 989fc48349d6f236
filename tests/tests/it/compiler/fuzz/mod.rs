//! Random kernels, run on the simulator and the processor, against the tile IR's interpreter.
//!
//! Two comparisons cover the compiler. The interpreter must give the same for a kernel and for its
//! plain form, which tests how tracing cuts axes. A device must give what the interpreter does,
//! which tests all that follows. `KDSL_FUZZ=1000..2000` chooses the seeds. A GPU runs them too, where
//! there is one; `KDSL_FUZZ_DEVICE=cuda` demands one. `KDSL_FUZZ_WARPGROUPS=1` keeps to Hopper's kernels.

mod data;
mod dice;
mod kernel;
mod operations;
mod pairs;
mod recipe;
mod term;

use std::{
    env,
    error::Error,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use kdsl::{
    Arg, Call, Isa, Options, Target, TensorSpec,
    interpreter::{Memory, interpret},
};
use kdsl_runtime::{Device, Recording};
use kdsl_tests::is_sweep;

use self::{
    data::Data,
    dice::Dice,
    kernel::Random,
    recipe::{REFUSALS, Recipe},
};
use super::{devices, older_sim};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The positions of `c` and `y` among the kernel's tensors. The outputs begin with `y`.
const C: usize = 3;
const Y: usize = 6;

/// What the source calls Hopper's products, loads, loads for a cluster, and stores.
const HOPPER: [&str; 4] = ["wgmma_", "tma_load", "tma_multicast", "tma_store"];

struct Case {
    seed: u64,
    recipe: Recipe,
    tensors: Vec<Data>,
    scalars: (f32, i32),
}

/// How much the kernels put to the test.
#[derive(Default)]
struct Coverage {
    /// The elements of `y`, and those of them that were held to 1%.
    results: usize,
    tight_results: usize,
    refused_launches: usize,
    /// The launches with each of [`HOPPER`].
    hopper: [usize; HOPPER.len()],
}

impl Case {
    fn new(seed: u64) -> Self {
        let (recipe, dice) = (Recipe::new(seed), &mut Dice::new(!seed));
        let tensors = data::tensors(&recipe, dice);
        let scalars = (dice.around_zero(8) as f32 / 2.0, dice.around_zero(6) + 4);
        Self { seed, recipe, tensors, scalars }
    }

    /// The call whose tensors are `tensor(position)`.
    fn call<T>(&self, plain: bool, tensor: impl Fn(usize) -> T) -> Call<Random, T, 14> {
        let args = std::array::from_fn(|at| match at {
            Y if self.recipe.in_place => Arg::Tensor(tensor(C)),
            12 => Arg::F32(self.scalars.0),
            13 => Arg::I32(self.scalars.1),
            _ => Arg::Tensor(tensor(at)),
        });
        Call { kernel: Random { seed: self.seed, plain }, args }
    }

    fn interpret(
        &self,
        plain: bool,
        options: Options,
        spec: impl Fn(usize) -> TensorSpec,
    ) -> Result<Vec<Memory>> {
        let mut memories: Vec<_> = self.tensors.iter().map(Data::memory).collect();
        let call = self.call(plain, |at| (spec(at), at));
        interpret(&call.kernel, &call.args, options, &mut memories)?;
        Ok(memories)
    }

    fn compare(&self, what: &str, got: &[Memory], wanted: &[Memory]) -> Result<()> {
        for ((got, wanted), data) in got.iter().zip(wanted).zip(&self.tensors) {
            let mut pairs = got.numbers().zip(wanted.numbers()).enumerate();
            if let Some((at, (got, wanted))) = pairs.find(|(_, (a, b))| !a.admits(*b)) {
                let name = data.placement.name;
                return Err(format!("{what}: {name}[{at}] is {got:?}, not {wanted:?}").into());
            }
        }
        Ok(())
    }

    fn check(&self, device: &Device, plain: &[Memory], coverage: &mut Coverage) -> Result<()> {
        let placed = self.tensors.iter().map(|data| Ok(data.place(device)?));
        let (placed, queue) = (placed.collect::<Result<Vec<_>>>()?, device.queue());
        // So few that a persistent block has several tiles.
        let queue = if self.recipe.persistent {
            queue.on_processors(self.seed as usize % 3)
        } else {
            queue
        };
        let (queue, call) =
            (queue.dependent(self.recipe.dependent), self.call(false, |at| &placed[at].tensor));
        let wanted = self.interpret(false, queue.options(), |at| placed[at].tensor.spec())?;
        self.compare("the trace differs from its plain form", &wanted, plain)?;
        for launch in queue.record(|queue| queue.launch(call.clone()))?.launches() {
            if env::var_os("KDSL_FUZZ_SHOW").is_some() {
                println!("{}", launch.source());
            }
            let counts = coverage.hopper.iter_mut().zip(HOPPER);
            counts.for_each(|(count, name)| *count += usize::from(launch.source().contains(name)));
        }
        queue.launch(call.clone())?;
        if self.seed % 16 == 1 && device.target() == Target::Cpu(Isa::Avx2) {
            let wide = Recording::of(Target::Cpu(Isa::Avx512), |queue| queue.launch(call))?;
            for launch in wide.launches() {
                device.cache().binary(launch, wide.options().target)?;
            }
        }
        let got = placed.iter().map(|placed| Ok(placed.take()?.ok_or("a store went astray")?));
        for number in wanted[if self.recipe.in_place { C } else { Y }].numbers() {
            coverage.tight_results +=
                usize::from(number.slack <= 0.01 * number.value.abs().max(1.0));
            coverage.results += 1;
        }
        self.compare(
            "the device differs from the trace",
            &got.collect::<Result<Vec<_>>>()?,
            &wanted,
        )
    }

    /// What went wrong on each device.
    fn failures(&self, gpus: &[Device], coverage: &mut Coverage) -> Vec<String> {
        let target = Target::Cpu(Isa::Generic);
        let plain = match self.interpret(true, target.into(), |at| self.tensors[at].plain_spec()) {
            Ok(plain) => plain,
            Err(error) => return vec![format!("plain: {error}")],
        };
        let failure = |device: &Device| {
            let result = catch_unwind(AssertUnwindSafe(|| self.check(device, &plain, coverage)));
            let error = result.unwrap_or_else(|_| Err("a panic".into())).err()?.to_string();
            let is_refusal = REFUSALS.iter().any(|words| error.contains(words));
            coverage.refused_launches += usize::from(is_refusal);
            (!(is_refusal && self.recipe.may_be_refused())).then(|| format!("{device}: {error}"))
        };
        // Compiling takes most of the time, so a seed runs on one CPU ISA and one simulator.
        let ([sim, processors @ ..], [older, cards @ ..]) = (devices(), gpus) else {
            unreachable!()
        };
        let processor = &processors[(self.seed % processors.len() as u64) as usize];
        let runs = |gpu: &&Device| gpu.target().has_clusters() || !self.recipe.has_cluster();
        let sim = Some(older).filter(runs).filter(|_| self.seed % 7 == 3).unwrap_or(sim);
        [sim, processor].into_iter().chain(cards.iter().filter(runs)).filter_map(failure).collect()
    }
}

/// The simulator of a GPU without clusters, then the machine's GPU if it has one.
fn gpus() -> Vec<Device> {
    let card = match env::var("KDSL_FUZZ_DEVICE").as_deref() {
        Ok("cuda") => Some(Device::cuda(0).unwrap()),
        _ => Device::cuda(0).ok(),
    };
    [older_sim().clone()].into_iter().chain(card).collect()
}

fn seeds() -> Range<u64> {
    let text = env::var("KDSL_FUZZ").unwrap_or_else(|_| if is_sweep() { "32" } else { "4" }.into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.trim().parse().expect("KDSL_FUZZ is COUNT or FIRST..END");
    number(first)..number(end)
}

#[test]
fn random_kernels_match_the_interpreter() {
    let (gpus, mut coverage, mut failed) = (gpus(), Coverage::default(), Vec::new());
    for seed in seeds() {
        let case = Case::new(seed);
        if !case.recipe.warpgroups && env::var_os("KDSL_FUZZ_WARPGROUPS").is_some() {
            continue;
        }
        let failures = case.failures(&gpus, &mut coverage);
        failures.iter().for_each(|failure| println!("seed {seed} on {failure}"));
        if !failures.is_empty() {
            let placements: Vec<_> = case.tensors.iter().map(|data| &data.placement).collect();
            println!("    {:?}\n    {placements:?}\n    {:?}", case.recipe, case.scalars);
            failed.push(seed);
        }
    }
    let Coverage { tight_results: held, results: all, refused_launches: refusals, hopper } =
        coverage;
    println!("seeds {:?}: {held} of {all} results were held to 1%; {refusals} refusals", seeds());
    println!("launches with {HOPPER:?}: {hopper:?}");
    assert!(failed.is_empty(), "seeds {failed:?} failed; KDSL_FUZZ_SHOW=1 prints their source");
    assert!(all + refusals > 0, "these seeds have no kernel to run");
    // A few hundred seeds meet even a multicast, the rarest. A sweep meets `wgmma` and TMA loads.
    let expected = match seeds().count() {
        _ if seeds().start > 0 => 0,
        500.. => HOPPER.len(),
        32.. => 2,
        _ => 0,
    };
    assert!(!hopper[..expected].contains(&0), "no kernel used one of {:?}", &HOPPER[..expected]);
    assert!(2 * held >= all, "the interpreter leaves most results open");
}
