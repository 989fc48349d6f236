//! Gives each shared buffer the swizzle or padding with the fewest bank conflicts, and its place.

mod banks;

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    Error, Location,
    build::Result,
    ir::{Access, Buffer, BufferId, Function, Home, Kind, PANEL_ALIGN, Stmt, Stride, Sync, walk},
};

/// Smaller buffers keep their place to the end, since reusing it would cost a barrier.
const REUSED_FROM: usize = 4096;
/// The bytes of the widest access.
const CHUNK: usize = 16;
/// The bytes that cover each bank once.
const LINE: usize = 128;

struct Usage {
    at: Location,
    /// Positions in program order, widened to any loop that the buffer outlives.
    live: std::ops::Range<usize>,
    /// Each access, and whether it is a load into registers.
    accesses: Vec<(Access, bool)>,
    /// Whether TMA or `wgmma` has decided its layout.
    is_panels: bool,
}

pub fn run(mut f: Function) -> Result<Function> {
    let mut usage = BTreeMap::new();
    survey(&f, &f.body, &mut 0, &mut usage);
    keep_live_throughout(&f, &mut usage);
    let mut placed: Vec<(std::ops::Range<usize>, std::ops::Range<usize>)> = Vec::new();
    for (&id, usage) in
        usage.iter().sorted_by_key(|(_, usage)| (usage.live.start, !usage.is_panels))
    {
        if f.is_cuda() && !usage.is_panels {
            choose_layout(&mut f, id, &usage.accesses);
        }
        let slots = f.ring_of(id).map_or(1, |ring| f.rings[ring].slots);
        let bytes =
            slots * bytes(&f.buffers[id]).next_multiple_of(if f.is_cuda() { 16 } else { 64 });
        // A peer may run ahead and write at any earlier point of this block, so the buffer is live
        // from the start.
        let receives = usage.accesses.iter().any(|(access, loads)| access.peer.is_some() && !loads);
        let is_short_lived = f.buffers[id].shared().is_some_and(|shared| shared.is_short_lived);
        let live = match bytes < REUSED_FROM && !is_short_lived {
            true => 0..usize::MAX,
            false => (if receives { 0 } else { usage.live.start })..usage.live.end,
        };
        let taken =
            placed.iter().filter(|other| other.1.start < live.end && live.start < other.1.end);
        let align = match bytes < REUSED_FROM {
            _ if usage.is_panels => PANEL_ALIGN,
            true => 16,
            false => 128,
        };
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
            if let Some(is_panels) = f.buffers[access.buffer].shared().map(|it| it.panel.is_some())
            {
                let first =
                    || Usage { at: stmt.at, live: here..here, accesses: Vec::new(), is_panels };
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

/// TMA runs asynchronously, so its buffers and barriers are live throughout.
fn keep_live_throughout(f: &Function, usage: &mut BTreeMap<BufferId, Usage>) {
    let mut keep = |id, at, is_panels| {
        usage.insert(id, Usage { at, live: 0..usize::MAX, accesses: Vec::new(), is_panels });
    };
    for body in [&f.producer, &f.body] {
        walk(body, &mut |stmt| match stmt.kind {
            Kind::TmaLoad(ref load) => keep(load.to, stmt.at, true),
            Kind::TmaStore(ref store) => keep(store.staging, stmt.at, true),
            Kind::Sync(Sync::Ring(ring, _)) => keep(f.rings[ring].barriers, stmt.at, false),
            Kind::Sync(Sync::Finish(barrier)) => keep(barrier, stmt.at, false),
            _ => {}
        });
    }
}

fn bytes(buffer: &Buffer) -> usize {
    match (buffer.static_dims().first(), buffer.strides.first()) {
        _ if buffer.shared().is_some_and(|shared| shared.panel.is_some()) => {
            buffer.elements() * buffer.dtype.size()
        }
        (Some(dim), Some(Stride::Static(stride))) => dim * stride * buffer.dtype.size(),
        _ => buffer.dtype.size(),
    }
}

fn choose_layout(f: &mut Function, id: BufferId, accesses: &[(Access, bool)]) {
    let plain = f.buffers[id].clone();
    let mut best = ((usize::MAX, usize::MAX), plain.clone());
    for candidate in candidates(&plain) {
        f.buffers[id] = candidate;
        let costs = accesses.iter().map(|(access, loads)| banks::wavefronts(f, access, *loads));
        let cost = costs.fold((0, 0), |sum, cost| (sum.0 + cost.all, sum.1 + cost.wasted));
        if cost < best.0 {
            best = (cost, f.buffers[id].clone());
        }
        if best.0.1 == 0 && f.buffers[id].strides == plain.strides && is_aligned(&plain) {
            break;
        }
    }
    f.buffers[id] = best.1;
}

/// Whether each row begins at a multiple of 16 bytes, so that padding can't make an access any
/// wider.
fn is_aligned(buffer: &Buffer) -> bool {
    buffer.static_dims().last().is_none_or(|row| (row * buffer.dtype.size()).is_multiple_of(CHUNK))
}

/// The layouts worth trying, the simplest and smallest first.
fn candidates(plain: &Buffer) -> Vec<Buffer> {
    let (dims, size) = (plain.static_dims(), plain.dtype.size());
    let mut all = vec![plain.clone()];
    let Some(&row) = dims.last().filter(|_| dims.len() > 1) else { return all };
    let swizzled = |swizzle| {
        let mut buffer = plain.clone();
        if let Home::Shared(shared) = &mut buffer.home {
            shared.swizzle = Some(swizzle);
        }
        buffer
    };
    // XORs the number of a 16-byte chunk with bits of the number of its row or 128-byte line.
    if row.is_power_of_two() && row * size >= 2 * CHUNK {
        let (chunks, line) = ((row * size / CHUNK).min(8), (row * size).max(LINE));
        all.push(swizzled(((line / CHUNK).ilog2(), (chunks - 1) * CHUNK / size)));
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
    // Last, the swizzles that XOR any adjacent bits of a chunk's number with any of its line's
    // number.
    if is_aligned(plain) && bytes(plain).is_multiple_of(LINE) {
        let masks = [0b111usize, 0b110, 0b011, 0b100, 0b010, 0b001];
        let swizzles = masks
            .into_iter()
            .cartesian_product(0..4)
            .map(|(mask, skipped)| (3 - mask.trailing_zeros() + skipped, mask * CHUNK / size));
        all.extend(swizzles.map(swizzled));
    }
    all
}
