//! Gives each shared buffer the swizzle or padding with the fewest bank conflicts, and its place.
//!
//! A layout is judged by playing the first warp's accesses against the 32 banks.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    Error, Location, Size,
    build::Result,
    ir::{Access, Atom, Buffer, BufferId, Function, Home, Kind, Stmt, Stride, WARP},
};

/// Smaller buffers keep their place to the end, since reusing it would cost a barrier.
const REUSED_FROM: usize = 4096;
const BANKS: usize = 32;

struct Usage {
    at: Location,
    /// Positions in program order, widened to any loop that the buffer outlives.
    live: std::ops::Range<usize>,
    /// Each access, and whether it is a load into registers.
    accesses: Vec<(Access, bool)>,
}

pub fn run(mut f: Function) -> Result<Function> {
    let mut usage = BTreeMap::new();
    survey(&f, &f.body, &mut 0, &mut usage);
    let mut placed: Vec<(std::ops::Range<usize>, std::ops::Range<usize>)> = Vec::new();
    for (&id, usage) in usage.iter().sorted_by_key(|(_, usage)| usage.live.start) {
        if f.is_cuda() {
            choose_layout(&mut f, id, &usage.accesses);
        }
        let bytes = bytes(&f.buffers[id]).next_multiple_of(if f.is_cuda() { 16 } else { 64 });
        let live = if bytes < REUSED_FROM { 0..usize::MAX } else { usage.live.clone() };
        let taken =
            placed.iter().filter(|other| other.1.start < live.end && live.start < other.1.end);
        let align = if bytes < REUSED_FROM { 16 } else { 128 };
        let start = taken.sorted_by_key(|other| other.0.start).fold(0, |start, other| {
            if start + bytes <= other.0.start {
                start
            } else {
                start.max(other.0.end.next_multiple_of(align))
            }
        });
        let (end, most) = (start + bytes, f.options.target.max_shared_bytes());
        if end > most {
            let message = format!(
                "this brings the block's shared memory to {end} bytes, and the limit on {} is {most}",
                f.options.target
            );
            return Err(Error::Limit { message, at: Some(usage.at) });
        }
        placed.push((start..end, live));
        if let Home::Shared(shared) = &mut f.buffers[id].home {
            shared.place = start..end;
        }
    }
    Ok(f)
}

fn survey(
    f: &Function,
    body: &[Stmt],
    position: &mut usize,
    usage: &mut BTreeMap<BufferId, Usage>,
) {
    for stmt in body {
        *position += 1;
        let here = *position;
        for (access, _) in f.accesses(&stmt.kind) {
            if f.buffers[access.buffer].shared().is_some() {
                let first = || Usage { at: stmt.at, live: here..here, accesses: Vec::new() };
                let usage = usage.entry(access.buffer).or_insert_with(first);
                usage.live.end = here + 1;
                usage.accesses.push((access.clone(), matches!(stmt.kind, Kind::Def(_))));
            }
        }
        if let Some(inner) = stmt.kind.body() {
            survey(f, inner, position, usage);
            let outlives = |usage: &&mut Usage| usage.live.start < here && here < usage.live.end;
            usage.values_mut().filter(outlives).for_each(|usage| usage.live.end = *position + 1);
        }
    }
}

fn dims(buffer: &Buffer) -> Vec<usize> {
    buffer.dims.iter().map(|&dim| if let Size::Static(n) = dim { n } else { 1 }).collect()
}

fn bytes(buffer: &Buffer) -> usize {
    match (dims(buffer).first(), buffer.strides.first()) {
        (Some(dim), Some(Stride::Static(stride))) => dim * stride * buffer.dtype.size(),
        _ => buffer.dtype.size(),
    }
}

fn choose_layout(f: &mut Function, id: BufferId, accesses: &[(Access, bool)]) {
    let plain = f.buffers[id].clone();
    let mut best = (usize::MAX, plain.clone());
    for candidate in candidates(&plain) {
        f.buffers[id] = candidate;
        let cost = accesses.iter().map(|(access, loads)| passes(f, access, *loads)).sum();
        if cost < best.0 {
            best = (cost, f.buffers[id].clone());
        }
    }
    f.buffers[id] = best.1;
}

/// The layouts worth trying, the simplest and smallest first.
fn candidates(plain: &Buffer) -> Vec<Buffer> {
    let (dims, size) = (dims(plain), plain.dtype.size());
    let mut all = vec![plain.clone()];
    let Some(&row) = dims.last().filter(|_| dims.len() > 1) else { return all };
    // XORs the number of a 16-byte piece with bits of the number of its row or 128-byte line.
    if row.is_power_of_two() && row * size >= 32 {
        let (pieces, line) = ((row * size / 16).min(8), (row * size).max(128));
        let mut swizzled = plain.clone();
        if let Home::Shared(shared) = &mut swizzled.home {
            shared.swizzle = Some(((line / 16).ilog2(), (pieces - 1) * 16 / size));
        }
        all.push(swizzled);
    }
    let aligned = row.next_multiple_of(16 / size);
    let lengths =
        [row + 1, row + 2].into_iter().chain((0..8).map(|more| aligned + more * 16 / size));
    all.extend(lengths.sorted().dedup().filter(|&padded| padded > row).map(|padded| {
        let inner = |at: usize| dims[at + 1..].iter().product::<usize>();
        let stride = |at: usize| if at + 1 == dims.len() { 1 } else { inner(at) / row * padded };
        Buffer {
            strides: (0..dims.len()).map(stride).map(Stride::Static).collect(),
            ..plain.clone()
        }
    }));
    all
}

/// How often the banks are visited as the first warp moves one vector of the access.
fn passes(f: &Function, access: &Access, loads: bool) -> usize {
    let buffer = &f.buffers[access.buffer];
    let (size, offset) = (buffer.dtype.size(), f.localize(&f.offset(access).0));
    let swizzle = buffer.shared().and_then(|shared| shared.swizzle);
    let address = |element: i64| {
        let element = element.unsigned_abs() as usize;
        size * swizzle.map_or(element, |(shift, mask)| element ^ (element >> shift & mask))
    };
    if let Some(matrices) = f.as_matrices(access).filter(|_| loads) {
        let rows =
            (0..8).map(|row| address(row * offset.coefficient(Atom::Local(matrices.across))));
        return conflicts(rows, 16);
    }
    let vector = f.vector_axis(&access.axes);
    let elements = vector.map_or(1, |axis| f.axes[axis].vector);
    let width = vector.map_or(1, |axis| f.access_width(access, axis).min(elements));
    let of_thread = |thread: usize| {
        let local = |axis: &crate::ir::Axis| {
            axis.digits.iter().fold(0, |sum, d| sum * d.size + thread / d.stride % d.size)
                * axis.vector
        };
        let axes = access.axes.iter().map(|&id| (id, local(&f.axes[id])));
        let inside = axes.clone().all(|(id, local)| f.axes[id].span > Some(local));
        inside.then(|| {
            address(axes.map(|(id, at)| at as i64 * offset.coefficient(Atom::Local(id))).sum())
        })
    };
    // Wide accesses go half or a quarter of a warp at a time.
    let together = WARP.min(4 * BANKS / (width * size));
    let phases = (0..WARP.min(f.threads)).chunks(together);
    let passes =
        phases.into_iter().map(|phase| conflicts(phase.filter_map(of_thread), width * size));
    passes.sum::<usize>() * (elements / width)
}

/// The most distinct words that these accesses of `bytes` each ask of one bank.
fn conflicts(addresses: impl Iterator<Item = usize>, bytes: usize) -> usize {
    let mut asked = [0; BANKS];
    let words = addresses.flat_map(|at| at / 4..(at + bytes).div_ceil(4));
    words.sorted_unstable().dedup().for_each(|word| asked[word % BANKS] += 1);
    asked.into_iter().max().unwrap_or(0)
}
