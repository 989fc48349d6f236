//! The least traffic that a plan could have, from the distinct bytes that it touches.
//!
//! It must load each byte that it reads before writing it. It must store each byte that it writes,
//! apart from intermediates: bytes that it never read first, and that a later launch or a last block
//! consumes. Where every block ran these are counted, and otherwise estimated from the sample.

use std::{ops::Range, sync::Arc};

use itertools::Itertools;
use kdsl::Role;
use kdsl_sim::Touches;
use rustc_hash::FxHashMap;

use super::count::{Counted, Footprints};
use crate::{Launch, Recording, Tensor};

/// Estimates are noisy, so one that reaches this share of an amount counts as all of it.
const NEARLY_ALL: f64 = 0.8;

/// The bytes to load, and the bytes to store.
pub(super) fn least_traffic(recording: &Recording, counted: &[Counted]) -> (u64, u64) {
    let each = regions(recording).into_iter().map(|region| {
        let launches = recording.launches().zip(counted);
        let users = launches.filter(|(launch, _)| launch.tensors().any(|arg| region.holds(arg.2)));
        let users = users.collect_vec();
        if users.iter().all(|(launch, counted)| counted.blocks_run == launch.grid().block_count()) {
            count(&region, &users)
        } else {
            estimate(&region, &users)
        }
    });
    each.fold((0, 0), |sum, (loads, stores)| (sum.0 + loads, sum.1 + stores))
}

/// Views of one allocation whose spans overlap. Most regions are one tensor.
struct Region<'a> {
    views: Vec<&'a Tensor>,
    /// Offsets in the allocation.
    span: Range<usize>,
}

fn regions(recording: &Recording) -> Vec<Region<'_>> {
    let tensors = recording.launches().flat_map(Launch::tensors).map(|arg| arg.2);
    let place = |tensor: &&Tensor| (Arc::as_ptr(&tensor.storage), tensor.byte_offset());
    let mut regions = Vec::<Region<'_>>::new();
    for tensor in tensors.filter(|tensor| !tensor.is_empty()).sorted_by_key(place) {
        let span = tensor.byte_offset()..tensor.byte_offset() + tensor.layout.span();
        match regions.last_mut().filter(|region| region.holds(tensor)) {
            Some(region) if region.views.iter().any(|view| view.is_same_view(tensor)) => {}
            Some(region) => {
                region.views.push(tensor);
                region.span.end = region.span.end.max(span.end);
            }
            None => regions.push(Region { views: vec![tensor], span }),
        }
    }
    regions
}

impl Region<'_> {
    fn holds(&self, tensor: &Tensor) -> bool {
        self.views[0].shares_storage(tensor) && self.span.contains(&tensor.byte_offset())
    }

    /// The most distinct bytes that its views can have.
    fn size(&self) -> f64 {
        let distinct = |view: &&Tensor| {
            let axes = view.shape().iter().zip(view.strides()).filter(|axis| *axis.1 > 0);
            axes.map(|axis| axis.0).product::<usize>() * view.dtype().size()
        };
        self.views.iter().map(distinct).fold(0, usize::saturating_add).min(self.span.len()) as f64
    }

    fn touches(&self, footprints: &Footprints) -> impl Iterator<Item = (usize, Touches)> {
        footprints.within(&self.views[0].storage, self.span.clone())
    }
}

/// Tracks each byte exactly, where every block of every launch was simulated.
fn count(region: &Region<'_>, users: &[(&Launch, &Counted)]) -> (u64, u64) {
    #[derive(Default)]
    struct Masks {
        inputs: u64,
        written: u64,
        consumed: u64,
    }
    let mut words = FxHashMap::<usize, Masks>::default();
    for (word, touches) in users.iter().flat_map(|user| region.touches(&user.1.footprints)) {
        let Masks { inputs, written, consumed } = words.entry(word).or_default();
        *inputs |= touches.loaded & !*written;
        *written |= touches.stored;
        *consumed = (*consumed | touches.loaded) & !touches.stored | touches.handed_over;
    }
    let total = |mask: fn(&Masks) -> u64| words.values().map(|one| bytes(mask(one))).sum();
    (total(|one| one.inputs), total(|one| one.written & (one.inputs | !one.consumed)))
}

/// Tracks byte counts instead, since the samples of two launches needn't have a byte in common.
fn estimate(region: &Region<'_>, users: &[(&Launch, &Counted)]) -> (u64, u64) {
    let (mut inputs, mut written, mut outputs) = (0f64, 0f64, 0f64);
    for (launch, counted) in users {
        let Amounts { loaded, stored, handed_over } = amounts(region, launch, counted);
        inputs = inputs.max(excess(loaded, written));
        written = written.max(stored);
        outputs = excess(outputs, loaded).max(excess(stored, handed_over));
    }
    // A region that is read before it is written is state, and must be stored even if it is reread.
    (inputs as u64, if inputs > 0.0 { written } else { outputs } as u64)
}

/// The distinct bytes of a region in each of the masks of [`Touches`], over a whole grid.
struct Amounts {
    loaded: f64,
    stored: f64,
    handed_over: f64,
}

fn amounts(region: &Region<'_>, launch: &Launch, counted: &Counted) -> Amounts {
    let share_run = counted.blocks_run as f64 / launch.grid().block_count() as f64;
    // Bytes that several sampled blocks touched, such as weights, count once. Bytes that only one
    // touched are scaled up to the grid, and divided by how many neighbouring blocks share a byte.
    let scale = (1.0 / (share_run * sharing(region, counted))).max(1.0);
    let amount = |mask: fn(&Touches) -> u64| {
        let scaled = region.touches(&counted.footprints).map(|(_, one)| {
            bytes(mask(&one) & one.shared) as f64 + bytes(mask(&one) & !one.shared) as f64 * scale
        });
        let (amount, size) = (scaled.sum::<f64>().round(), region.size());
        if share_run < 1.0 && excess(size, amount) == 0.0 { size } else { amount }
    };
    let mut amounts = Amounts {
        loaded: amount(|one| one.loaded),
        stored: amount(|one| one.stored),
        handed_over: amount(|one| one.handed_over),
    };
    if share_run < 1.0 {
        add_last_block(&mut amounts, region, launch);
    }
    amounts
}

/// How many of the grid's first clusters touch a byte of the region, on average.
fn sharing(region: &Region<'_>, counted: &Counted) -> f64 {
    let (visits, distinct) = region.touches(&counted.leading).fold((0, 0), |sum, (_, one)| {
        (sum.0 + u64::from(one.visits), sum.1 + bytes(one.loaded | one.stored))
    });
    (visits as f64 / distinct.max(1) as f64).max(1.0)
}

/// A sample seldom runs the body of a `last_block`, so its effects come from the compiler.
fn add_last_block(amounts: &mut Amounts, region: &Region<'_>, launch: &Launch) {
    let has_last_block =
        |program: &&kdsl::Program| program.effects.iter().any(|one| one.is_counter);
    let Some(program) = launch.program().filter(has_last_block) else { return };
    for ((param, effect), arg) in program.params.iter().zip(&program.effects).zip(launch.args()) {
        let Some(tensor) = arg.tensor().filter(|tensor| region.holds(tensor)) else { continue };
        if effect.is_read_back {
            amounts.handed_over = amounts.stored;
        } else if param.role == Role::Out && !effect.is_scattered && !effect.is_counter {
            amounts.stored = amounts.stored.max(tensor.size_in_bytes() as f64);
        }
    }
}

/// What is left of one estimate after another is taken from it.
fn excess(amount: f64, taken: f64) -> f64 {
    if taken >= amount * NEARLY_ALL { 0.0 } else { amount - taken }
}

fn bytes(mask: u64) -> u64 {
    mask.count_ones().into()
}
