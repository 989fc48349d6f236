//! Why a plan is as fast as it is, worked out with no GPU.

mod count;
mod least;
mod limit;
mod text;

use kdsl::Target;

use crate::{Cache, Card, Counters, Error, Grid, Occupancy, Recording, Resources, Result};

/// What a plan asks of a GPU. It holds counts and calculations, and no measured time. `Display`
/// gives the whole account.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// Each launch, in order.
    pub launches: Vec<LaunchExplanation>,
    /// The launches' counters, added up.
    pub counters: Counters,
    /// The launches' largest resources.
    pub resources: Resources,
    /// The distinct bytes that it reads before writing them: the least that any plan must load. If
    /// it [`is_sampled`](Self::is_sampled), this and the next are estimates.
    pub least_load_bytes: u64,
    /// The distinct bytes that it writes, apart from intermediates that a later launch or a last
    /// block consumes.
    pub least_store_bytes: u64,
    /// The card that the calculations are for.
    pub card: Card,
    /// The least time that the card's peaks allow.
    pub roofline: Roofline,
    /// The likeliest limit, in a sentence.
    pub limit: String,
}

/// One launch of a plan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchExplanation {
    /// The kernel's entry.
    pub entry: String,
    /// The launch's shape.
    pub grid: Grid,
    /// What the compiler reports; `None` for a kernel given as PTX.
    pub resources: Option<Resources>,
    /// The occupancy that those resources allow.
    pub occupancy: Option<Occupancy>,
    /// Its blocks, divided by the blocks that can be resident on the card at once. Just above a
    /// whole number, the last wave leaves most of the card idle. `None` if the occupancy is unknown
    /// or 0.
    pub waves: Option<f64>,
    /// What the simulator counted, scaled up to the whole grid.
    pub counters: Counters,
    /// How many blocks it ran for that.
    pub blocks_run: u64,
    /// Each `dot` of 8- or 16-bit types that can't use tensor cores: its line, and what to change.
    pub missed_tensor_cores: Vec<String>,
}

/// Lower bounds on a plan's time, calculated from a card's peaks.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Roofline {
    /// To move the least possible bytes through memory once, in microseconds.
    pub memory_us: f64,
    /// To do the arithmetic, where its amount is known.
    pub arithmetic_us: Option<f64>,
    /// To issue the PTX instructions, four a cycle on each multiprocessor that has a block.
    pub issue_us: f64,
}

impl Explanation {
    /// Whether some counters were scaled up from a sample of blocks.
    pub fn is_sampled(&self) -> bool {
        self.launches.iter().any(|launch| launch.blocks_run < launch.grid.block_count())
    }
}

/// Explains a plan that was recorded for a GPU architecture. `flops` is the arithmetic that the
/// problem needs, if the caller knows it.
///
/// It compiles the kernels for their resources, and simulates them for their counters: on a copy
/// of the tensors, or on zeros for phantoms. A recording may mix the two, and a tensor of indices
/// should be real, or every index is 0. A long launch is sampled.
pub fn explain(
    recording: &Recording,
    cache: &Cache,
    card: &Card,
    flops: Option<f64>,
) -> Result<Explanation> {
    let target = recording.options().target;
    let Target::Cuda(sm) = target else {
        return Err(Error::Invalid(format!(
            "only a plan for a GPU can be explained, not {target}"
        )));
    };
    count::check_memory(recording)?;
    let compile = || recording.launches().map(|launch| cache.resources(launch, target)).collect();
    let (resources, counted): (Result<Vec<_>>, _) =
        rayon::join(compile, || count::count(recording, cache, sm));

    let (resources, counted) = (resources?, counted?);
    let (least_load_bytes, least_store_bytes) = least::least_traffic(recording, &counted);
    let (mut launches, mut counters) = (Vec::new(), Counters::default());
    for ((launch, resources), counted) in recording.launches().zip(resources).zip(counted) {
        let (grid, threads) = (launch.grid(), launch.grid().thread_count() as usize);
        let occupancy = resources.map(|resources| Occupancy::new(target, threads, &resources));
        let cluster = grid.cluster.iter().product::<u32>().max(1) as usize;
        let held = occupancy.map(|fit| card.capacity(fit.blocks, cluster)).filter(|&held| held > 0);
        let missed = launch.program().into_iter().flat_map(|program| &program.fallbacks);
        counters += counted.counters;
        launches.push(LaunchExplanation {
            entry: launch.entry().into(),
            grid,
            resources,
            occupancy,
            waves: held.map(|held| grid.block_count() as f64 / held as f64),
            counters: counted.counters,
            blocks_run: counted.blocks_run,
            missed_tensor_cores: missed.map(|dot| format!("{}: {}", dot.at, dot.reason)).collect(),
        });
    }
    let resources = launches.iter().filter_map(|launch| launch.resources);
    let resources = resources.fold(Resources::default(), Resources::max);
    let roofline = Roofline {
        memory_us: (least_load_bytes + least_store_bytes) as f64 / card.memory_gbps / 1e3,
        arithmetic_us: match counters.tensor_multiply_adds {
            0 => flops.map(|flops| flops / card.f32_tflops / 1e6),
            all => Some((2 * all - counters.byte_multiply_adds) as f64 / card.tensor_tflops / 1e6),
        },
        issue_us: launches.iter().map(|launch| issue_us(launch, card)).sum(),
    };
    let mut explanation = Explanation {
        launches,
        counters,
        resources,
        least_load_bytes,
        least_store_bytes,
        card: *card,
        roofline,
        limit: String::new(),
    };
    explanation.limit = limit::likeliest(&explanation);
    Ok(explanation)
}

fn issue_us(launch: &LaunchExplanation, card: &Card) -> f64 {
    let busy = launch.grid.block_count().min(card.processors as u64) as f64;
    launch.counters.warp_instructions as f64 / (4.0 * busy * card.clock_ghz * 1e3)
}
