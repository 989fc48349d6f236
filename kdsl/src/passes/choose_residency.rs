//! Chooses the resident blocks per SM for `__launch_bounds__`, unless the kernel has.
//!
//! Given 1, `ptxas` takes the registers of a second block for a slightly better schedule, which
//! costs occupancy. Given too many, it spills. So the choice is the most blocks that leave room for
//! a thread's tiles.

use crate::{
    Error, Size, Target,
    build::Result,
    ir::{Arena, Function, Kind, Op, Stmt, Sync, ValueId, VarId, WARP, WARPGROUP, walk},
};

/// The registers of each of an SM's four schedulers.
const REGISTERS: usize = 16 << 10;
/// The most registers of one thread.
const MAX_REGISTERS: usize = 255;
/// With 16 warps resident a thread has 128 registers. Fewer would cost it loads in flight.
const ENOUGH_WARPS: usize = 16;
/// The registers allowed for addresses, counters and temporaries.
const OVERHEAD: usize = 32;
/// `ptxas` places a `wgmma`'s accumulator no lower than this register.
const LEAST_OVERHEAD: usize = 24;
/// The fewest registers that a thread of the producer's warpgroup keeps.
const PRODUCER_REGISTERS: usize = 32;
/// The driver's own shared memory for each block.
const RESERVED_BYTES: usize = 1 << 10;

pub fn run(mut f: Function) -> Result<Function> {
    if !f.is_cuda() {
        return Ok(f);
    }
    let blocks = f.resident_blocks.unwrap_or_else(|| choose(&f));
    f.resident_blocks = Some(blocks);
    let own = sure_registers(&f);
    if f.is_hopper() {
        check_products(&f, own)?;
    }
    // If the hoisted loads don't all fit in registers, letting `ptxas` sink some beats spilling.
    if Liveness::peak(&f, true) + OVERHEAD > own {
        unpin_loads(&mut f.body);
    }
    Ok(f)
}

/// The registers per thread of the producer and of the consumers, if `setmaxnreg` is to move some.
pub fn shares(f: &Function) -> Option<[usize; 2]> {
    let each = registers(f.launched_threads(), f.resident_blocks?);
    let (groups, most) = (f.threads / WARPGROUP, MAX_REGISTERS / 8 * 8);
    let spare = each.checked_sub(PRODUCER_REGISTERS).filter(|_| !f.producer.is_empty())?;
    let more = (spare / groups / 8 * 8).min(most.saturating_sub(each));
    (more > 0).then(|| [each - more * groups, each + more])
}

/// While a `wgmma` runs, `ptxas` can spill nothing.
fn check_products(f: &Function, own: usize) -> Result<()> {
    let (live, mut all) = (Liveness::profile(f, false), Vec::new());
    walk(&f.body, &mut |stmt| all.push(stmt));
    let mut products = all.iter().zip(&live[1..]).filter(|it| matches!(it.0.kind, Kind::Wgmma(_)));
    let Some((stmt, words)) = products.find(|it| it.1 + LEAST_OVERHEAD > own) else {
        return Ok(());
    };
    let message = format!(
        "during this product tiles hold {words} of a thread's {own} registers, which leaves too \
         few; make them smaller"
    );
    Err(Error::Limit { message, at: Some(stmt.at) })
}

fn choose(f: &Function) -> usize {
    let places = f.buffers.iter().filter_map(|(_, buffer)| Some(buffer.shared()?.place.end));
    let by_shared = (f.options.target.max_shared_bytes() + RESERVED_BYTES)
        / (places.max().unwrap_or(0) + RESERVED_BYTES);
    // A quarter more lets `ptxas` overlap one tile's work with the next one's.
    let needed = Liveness::peak(f, false) * 5 / 4 + OVERHEAD;
    // `ptxas` can sink a few loads to save registers, but sinking many leaves too few in flight.
    let needed = needed.max(Liveness::peak(f, true)).max(most_loaded(f, &f.body) * 2 / 3);
    let fits = |&blocks: &usize| needed <= registers(f.threads, blocks);
    (1..=useful_blocks(f).min(by_shared)).rev().find(fits).unwrap_or(1)
}

/// The most registers that the loads of any one body fill.
fn most_loaded(f: &Function, body: &[Stmt]) -> usize {
    let own = body.iter().filter_map(|stmt| f.tensor_load(&stmt.kind)).map(|at| f.load_words(at));
    let inner = body.iter().filter_map(|stmt| stmt.kind.body());
    inner.map(|inner| most_loaded(f, inner)).fold(own.sum(), usize::max)
}

fn unpin_loads(body: &mut Vec<Stmt>) {
    body.retain(|stmt| stmt.kind != Kind::Sync(Sync::IssueLoads));
    body.iter_mut().filter_map(|stmt| stmt.kind.body_mut()).for_each(unpin_loads);
}

/// The most resident blocks that help: enough to hide latency, or to hold the whole grid at once on
/// the architecture's usual card.
fn useful_blocks(f: &Function) -> usize {
    let processors = match f.options.target {
        Target::Cuda(90..) if f.cluster > 2 => 120,
        Target::Cuda(89..) => 128,
        Target::Cuda(80) => 108,
        _ => 72,
    };
    let counts = f.grid.iter().map(|(_, (cut, _))| match cut.extent {
        Size::Static(extent) => extent.div_ceil(cut.piece),
        Size::Dim { .. } => usize::MAX,
    });
    let grid = counts.fold(f.cluster, usize::saturating_mul);
    (ENOUGH_WARPS / f.threads.div_ceil(WARP)).clamp(1, grid.div_ceil(processors))
}

/// A thread's registers with this many blocks resident.
fn registers(threads: usize, blocks: usize) -> usize {
    let warps = blocks * threads.div_ceil(WARP);
    (REGISTERS / WARP / warps.div_ceil(4) / 8 * 8).min(MAX_REGISTERS)
}

/// The registers that a thread is sure to be given.
pub(super) fn sure_registers(f: &Function) -> usize {
    let blocks = f.resident_blocks.unwrap_or_else(|| useful_blocks(f));
    shares(f).map_or(registers(f.launched_threads(), blocks), |[_, consumers]| consumers)
}

/// The live range of each tile and variable, by positions in program order.
///
/// A variable occupies all its registers while it is live. A tile occupies none if it can be
/// computed element by element where it is used, which a barrier, a wait or the head of a loop in
/// between prevents.
struct Liveness<'a> {
    f: &'a Function,
    /// Whether each load from a tensor counts as live from where it is issued.
    pinned: bool,
    position: usize,
    /// The position of the latest barrier or loop.
    boundary: usize,
    /// The first and the last position of each open loop, the outermost first.
    loops: Vec<(usize, usize)>,
    values: Arena<ValueId, Span>,
    vars: Arena<VarId, Span>,
    defs: Vec<ValueId>,
    /// The copies that are too narrow to be asynchronous, with the registers that they pass through.
    copies: Vec<(Span, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Span {
    first: usize,
    last: usize,
    /// Whether the whole tile is held in registers.
    whole: bool,
}

impl<'a> Liveness<'a> {
    /// The most registers that a thread's tiles fill at once.
    fn peak(f: &'a Function, pinned: bool) -> usize {
        Self::profile(f, pinned).into_iter().max().unwrap_or(0)
    }

    /// The registers that they fill at each position.
    fn profile(f: &'a Function, pinned: bool) -> Vec<usize> {
        let (values, vars) = (f.values.table(Span::default()), f.vars.table(Span::default()));
        let (loops, defs, copies) = Default::default();
        let mut this =
            Self { f, pinned, position: 0, boundary: 0, loops, values, vars, defs, copies };
        this.block(&f.body);
        this.keep_operands();
        let values = this.values.iter().map(|(id, span)| {
            let (value, load) = (&f.values[id], f.tensor_load(&Kind::Def(id)));
            (*span, load.map_or_else(|| f.words(&value.axes, value.dtype), |at| f.load_words(at)))
        });
        let vars =
            this.vars.iter().map(|(id, span)| (*span, f.words(&f.vars[id].axes, f.vars[id].dtype)));
        let mut changes = vec![0isize; this.position + 2];
        for (span, words) in values.chain(vars).chain(this.copies).filter(|tile| tile.0.whole) {
            changes[span.first] += words as isize;
            changes[span.last.max(span.first)] -= words as isize;
        }
        let live = changes.into_iter().scan(0, |live, change| {
            *live += change;
            Some(*live as usize)
        });
        live.collect()
    }

    fn block(&mut self, body: &[Stmt]) {
        for stmt in body {
            self.position += 1;
            let here = Span { first: self.position, last: self.position, whole: true };
            for (value, _) in self.f.reads(&stmt.kind) {
                self.values[value] = self.used(self.values[value]);
            }
            match stmt.kind {
                Kind::Def(id) => {
                    self.values[id] = Span {
                        whole: self.pinned && self.f.tensor_load(&stmt.kind).is_some(),
                        ..here
                    };
                    self.defs.push(id);
                }
                Kind::Declare(var, _) => self.vars[var] = here,
                Kind::Copy { ref from, .. } => {
                    let (words, dtype) =
                        (self.f.load_words(from), self.f.buffers[from.buffer].dtype);
                    let is_narrow = words > self.f.words(&from.axes, dtype);
                    self.copies
                        .extend(is_narrow.then_some((Span { last: here.last + 1, ..here }, words)));
                }
                Kind::AwaitProducts { ref vars, .. } => {
                    vars.iter().for_each(|&var| self.vars[var] = self.used(self.vars[var]));
                }
                Kind::Sync(Sync::IssueLoads) => {}
                Kind::Sync(_) | Kind::LastBlock { .. } => self.boundary = self.position,
                Kind::Loop(..) => {
                    let mut len = 0;
                    walk(std::slice::from_ref(stmt), &mut |_| len += 1);
                    self.loops.push((self.position, self.position + len));
                    self.boundary = self.position;
                }
                _ => {}
            }
            stmt.kind
                .target()
                .into_iter()
                .for_each(|var| self.vars[var] = self.used(self.vars[var]));
            stmt.kind.body().into_iter().for_each(|inner| self.block(inner));
            if matches!(stmt.kind, Kind::Loop(..)) {
                self.loops.pop();
            }
        }
    }

    /// Extends a live range to a use here, and on to the end of any loop that began after its
    /// start.
    fn used(&self, span: Span) -> Span {
        let outlived = self.loops.iter().find(|this| this.0 > span.first);
        let last = outlived.map_or(self.position, |this| this.1).max(span.last);
        Span { last, whole: span.whole || self.boundary > span.first, ..span }
    }

    /// A tile that is made where it is used needs its operands until then.
    fn keep_operands(&mut self) {
        for &id in self.defs.iter().rev() {
            let (span, op) = (&mut self.values[id], &self.f.values[id].op);
            span.whole &= !matches!(op, Op::Const(_) | Op::Affine(_) | Op::Valid(_) | Op::Get(_));
            let last = if span.whole { span.first } else { span.last };
            if let Op::Get(var) = *op {
                self.vars[var].last = self.vars[var].last.max(last);
            }
            for (operand, _) in self.f.reads(&Kind::Def(id)) {
                self.values[operand].last = self.values[operand].last.max(last);
            }
        }
    }
}
