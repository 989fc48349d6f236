//! All that a seed decides about a kernel: what it computes, and how that is laid out.
//!
//! Each kernel is `y[m, n] = finish(reduce over k of term(m, n, k))`, and perhaps also
//! `z[m, n, k] = again(m, n, k)`. Its plain form differs only in [`Layout`]s, routes and the exit.
//! Choices are made as independently as they can be, so some kernels are ones that must be refused.

use kdsl::DType::{self, BF16, E4M3, E5M2, F16, F32, I8, U8};

use super::{
    dice::Dice,
    term::{
        Index, Palette, Route,
        Source::{self, *},
        Term, Via,
    },
};

/// Words of the messages with which the language refuses what a recipe can ask for.
pub const REFUSALS: [&str; 8] = [
    "would make this same atomic",
    "stays within a block, but several blocks share",
    "none can leave a loop early",
    "with `stages` this copy starts trips ahead",
    "is `aligned_to` a row",
    "`aligned_to` takes a whole dimension",
    "stays within a block, but a cluster shares",
    "use `select`, not `when`",
];

/// The language's limit, for one thread.
const MAX_PARTIAL_SUMS: usize = 8192;

/// How an axis is cut and laid over threads. The default leaves it whole, in one thread.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub blocks: Option<usize>,
    pub reversed: bool,
    /// Whether the blocks take the pieces in turn, by `grid_steps`.
    pub strided: bool,
    pub grouped: Option<usize>,
    pub cluster: Option<usize>,
    pub padded: Option<usize>,
    /// Nested loops, the outermost first.
    pub steps: Vec<usize>,
    pub stages: Option<usize>,
    /// Positions in [`Recipe::threads`].
    pub digits: Vec<usize>,
    pub vector: Option<usize>,
    pub aligned: bool,
    pub dynamic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    None,
    Sum,
    Partial,
    Max,
    Min,
    /// The first index of a positive term.
    Search,
    /// The negated sum of 2 to the power of each term less the largest, rescaled from step to step.
    Online,
    /// With `w`.
    Dot(Route),
}

/// Where a sum is kept from step to step. Memory is read on one layout and written on another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Var,
    Shared,
    Global,
}

/// Which indices of k take part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Whole,
    Between(i32, i32),
    FromScalar,
    ToScalar,
    /// Between two numbers that are loaded.
    Loaded,
    /// Those below a scalar, at which the loop ends early.
    Stopped,
    /// Those up to m.
    Causal,
    /// All, in this many parts, of which the last block adds up the sums.
    Split(usize),
}

/// How the result reaches `y`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Direct,
    Reversed,
    /// On another layout, with this vector.
    Moved(usize),
    /// By `sum_to`, which may share m among the cluster.
    SummedTo(usize, bool),
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub sizes: [usize; 3],
    pub threads: [usize; 4],
    pub layouts: [Layout; 3],
    /// Whether `dot` is laid out for tensor cores.
    pub fragments: bool,
    /// Whether the threads come from `warpgroups`, and most things suit TMA and `wgmma`.
    pub warpgroups: bool,
    pub persistent: bool,
    /// The types of the operands of `dot`.
    pub factors: [DType; 2],
    /// The length of one more axis of the left operand of `dot`, which is summed afterwards.
    pub copies: usize,
    pub reduction: Reduction,
    pub state: State,
    /// Whether n is reduced along with k.
    pub both: bool,
    pub extent: Extent,
    pub term: Term,
    pub finish: Term,
    pub exit: Exit,
    /// Reads `y` back, with this vector, into `echo`.
    pub echo: Option<usize>,
    pub again: Option<Term>,
    /// Which atomic takes the second pass into `tally` too, and whether through shared memory.
    pub tally: Option<(&'static str, bool)>,
    /// Whether only the rows in a range that a scalar bounds are computed.
    pub some_rows: bool,
    pub in_place: bool,
    pub streams: bool,
    /// Whether each load is hinted at first.
    pub prefetches: bool,
    /// Whether `when` chooses between two copies of each step.
    pub branches: bool,
    pub reads_once: bool,
    pub resident: Option<usize>,
    pub dependent: bool,
    pub plain: bool,
    /// In a plain form, whether the original had pairs.
    pairs: bool,
    /// In a plain form, whether the original passed its result through a `Var`, which saturates an
    /// `i64` to 32 bits.
    pub holds_result: bool,
}

impl Recipe {
    pub fn new(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        // Few routes suit TMA and `wgmma`, so most kernels with warpgroups keep to those that do.
        let warpgroups = seed % 4 == 2;
        let boxes = warpgroups && seed % 16 != 14;
        let small = |recipe: &Self| {
            let most = if recipe.fragments { 30_000 } else { 5_000 };
            recipe.sizes.iter().product::<usize>() <= most * if warpgroups { 3 } else { 1 }
                && recipe.partial_sums() <= MAX_PARTIAL_SUMS
        };
        // Most of the time goes to kernels that run.
        let may_be_refused = seed % 16 == 5;
        let suits = |recipe: &Self| small(recipe) && recipe.may_be_refused() == may_be_refused;
        std::iter::repeat_with(|| Self::roll(dice, warpgroups, boxes))
            .find(suits)
            .expect("the rolls never end")
    }

    fn roll(dice: &mut Dice, warpgroups: bool, boxes: bool) -> Self {
        use Reduction::{Max, Min, Online, Partial, Search, Sum};
        let is_dot = dice.one_in(3) || boxes;
        let fragments = is_dot && (!dice.one_in(3) || boxes);
        let boxed = Route { index: Index::Direct, via: Via::Staged };
        let reduction = match is_dot {
            true if boxes => Reduction::Dot(boxed),
            true => {
                let via = dice.pick(&[Via::Registers, Via::Staged]);
                Reduction::Dot(Route { via, ..Route::roll(dice, W) })
            }
            false => {
                dice.pick(&[Reduction::None, Sum, Sum, Partial, Partial, Max, Min, Search, Online])
            }
        };
        let extent = match dice.between(0, 13) {
            0 => Extent::Between(dice.around_zero(5) + 3, dice.around_zero(20) + 19),
            1 => dice.pick(&[Extent::FromScalar, Extent::ToScalar, Extent::Loaded]),
            2 => Extent::Causal,
            6 => Extent::Stopped,
            3..6 => Extent::Split(dice.between(1, 3)),
            _ => Extent::Whole,
        };
        let (split, both) = (matches!(extent, Extent::Split(_)), dice.one_in(8));
        let factors = match dice.between(0, 5) {
            0 => [(); 2].map(|()| dice.pick(&[I8, I8, U8])),
            _ if !fragments => [F32, dice.pick(&[F16, BF16, F32, F32, E4M3])],
            1 => [(); 2].map(|()| dice.pick(&[E4M3, E5M2])),
            2 => dice.pick(&[[F16, E4M3], [BF16, E5M2], [E4M3, BF16]]),
            _ => [dice.pick(&[F16, BF16]); 2],
        };
        // The elements along k in a register of a fragment.
        let word = if factors.iter().all(|dtype| dtype.size() == 1) { 4 } else { 2 };
        let (threads, mut layouts) = match fragments {
            _ if warpgroups => for_warpgroups(dice, fragments.then_some(word)),
            true => for_tensor_cores(dice, word),
            false => any_layout(dice),
        };
        // The axis that a cluster shares. Its blocks must agree on how far k goes.
        let shared = Some(if boxes && dice.one_in(2) { 0 } else { dice.between(0, 8) })
            .filter(|&dim| dim != 0 || extent != Extent::Causal);
        let mut sizes = [0, 1, 2].map(|dim| {
            let layout = &mut layouts[dim];
            let width = layout.digits.iter().map(|&digit| threads[digit]).product::<usize>();
            let ranged = dim == 2 && !split && extent != Extent::Whole;
            let rows = if boxes { 2 } else { dice.pick(&[1, 2, 2, 3]) };
            let least = [rows, 2, layout.vector.unwrap_or(1).max(2 * word)];
            let rules = Rules {
                width: width * layout.vector.unwrap_or(1),
                granule: fragments.then(|| width * least[dim]),
                blocks: dim == 0 || (dim == 1 && !both),
                steps: dim == 2 || !(split || (dim == 1 && both)),
                cluster: shared == Some(dim) && !ranged,
                ranged,
                fixed: dim == 2 && split,
            };
            rules.cut(dice, layout)
        });
        if boxes && layouts[1].blocks.is_some() && !dice.one_in(4) {
            (sizes[1], layouts[1].dynamic) = (sizes[1].next_multiple_of(8), false);
        }
        let grouped = &mut layouts[dice.pick(&[0, 0, 0, 1])];
        let groups = grouped.blocks.is_some() && !grouped.reversed && dice.one_in(3);
        grouped.grouped = groups.then(|| dice.between(2, 3));
        let m = &mut layouts[0];
        let is_plain_cut = m.blocks.is_some() && !m.reversed && m.grouped.is_none() && !split;
        m.strided = is_plain_cut && dice.one_in(4);
        let some_rows = is_plain_cut && !m.strided && dice.one_in(4);
        let k = &mut layouts[2];
        k.aligned = k.vector.is_some() && dice.one_in(3);
        if let Extent::Split(parts) = extent {
            sizes[2] *= parts;
        }
        let inside = Palette { sources: &[X, W, Cube], total: false };
        let term = match (is_dot, both) {
            (_, false) if boxes && dice.one_in(2) => Term::Load(X, boxed),
            (true, _) if dice.one_in(2) => Term::load(dice, X),
            (true, _) => Palette { sources: &[X], ..inside }.over(dice, X),
            (_, true) => inside.over(dice, Cube),
            _ => {
                let source = dice.pick(inside.sources);
                inside.over(dice, source)
            }
        };
        let vector = dice.pick(&[1, 2, 4, 8]);
        let exit = match dice.between(0, if boxes { 20 } else { 7 }) {
            0 => Exit::Reversed,
            1 => Exit::Moved(vector),
            2..4 => Exit::SummedTo(vector, k.cluster.is_some() && !dice.one_in(3)),
            _ => Exit::Direct,
        };
        let outside = Palette { sources: &[C], total: true };
        Self {
            state: dice.pick(&[
                State::Shared,
                State::Global,
                State::Var,
                State::Var,
                State::Var,
                State::Var,
            ]),
            copies: if is_dot && !boxes { dice.pick(&[1, 1, 2, 3]) } else { 1 },
            finish: if dice.one_in(3) { Term::Total } else { outside.join(dice, Term::Total) },
            echo: dice.one_in(6).then(|| dice.pick(&[1, 4])),
            again: dice
                .one_in(4)
                .then(|| Palette { total: true, ..inside }.join(dice, Term::Total)),
            tally: dice
                .one_in(2)
                .then(|| (dice.pick(&["add", "min", "max", "f32"]), dice.one_in(2))),
            some_rows,
            in_place: dice.one_in(3),
            streams: dice.one_in(4),
            branches: dice.one_in(4),
            prefetches: dice.one_in(4),
            reads_once: dice.one_in(4),
            resident: dice.one_in(4).then(|| dice.between(1, if warpgroups { 2 } else { 6 })),
            dependent: dice.one_in(3),
            persistent: dice.one_in(3),
            warpgroups,
            plain: false,
            pairs: false,
            holds_result: false,
            sizes,
            threads,
            layouts,
            fragments,
            factors,
            reduction,
            both,
            extent,
            term,
            exit,
        }
    }

    /// Every term, and every part of one.
    pub fn terms(&self) -> Vec<&Term> {
        let reduced = Some(&self.term).filter(|_| self.reduction != Reduction::None);
        reduced.into_iter().chain([&self.finish]).chain(&self.again).flat_map(Term::parts).collect()
    }

    /// The route of `w`, in a `dot`.
    fn right_operand(&self) -> Option<Route> {
        if let Reduction::Dot(route) = self.reduction { Some(route) } else { None }
    }

    /// Each load's source and route.
    pub fn loads(&self) -> Vec<(Source, Route)> {
        let of_term = |term: &Term| {
            if let Term::Load(source, route) = *term { Some((source, route)) } else { None }
        };
        let right = self.right_operand().map(|route| (W, route));
        self.terms().into_iter().filter_map(of_term).chain(right).collect()
    }

    /// The partial sums that a thread reads when shuffles can't combine any of k's threads. The
    /// language limits these as it does any tile.
    fn partial_sums(&self) -> usize {
        let threads =
            |dim: usize| self.layouts[dim].digits.iter().map(|&digit| self.threads[digit]);
        let held = |dim: usize| {
            let Layout { steps, blocks, padded, .. } = &self.layouts[dim];
            let piece = steps.last().copied().or(*blocks).unwrap_or(self.sizes[dim]);
            piece.next_multiple_of(padded.unwrap_or(1)).div_ceil(threads(dim).product())
        };
        let shuffles = self.threads.iter().all(|size| size.is_power_of_two());
        if shuffles { 0 } else { threads(2).product::<usize>() * held(0) * held(1) * self.copies }
    }

    pub fn has_cluster(&self) -> bool {
        self.layouts.iter().any(|layout| layout.cluster.is_some())
    }

    /// Whether k and all its pieces begin and end at even indices.
    pub fn has_pairs(&self) -> bool {
        if self.plain {
            return self.pairs;
        }
        let k = &self.layouts[2];
        let sizes = k.steps.iter().chain(&k.padded).chain([&self.sizes[2]]);
        self.extent == Extent::Whole
            && sizes.into_iter().all(|size| size % 2 == 0)
            && !(k.dynamic || k.aligned || k.cluster.is_some())
    }

    /// Whether it may break a rule of the language, by [`REFUSALS`].
    pub fn may_be_refused(&self) -> bool {
        let ([m, n, k], loads) = (&self.layouts, self.loads());
        let any =
            |test: &dyn Fn(Source, Route) -> bool| loads.iter().any(|load| test(load.0, load.1));
        let is_undone = self.terms().iter().any(|term| matches!(term, Term::Undone(..)));
        let ranged = !matches!(self.extent, Extent::Whole | Extent::Split(_));
        let right = self.right_operand();
        let is_written = |source, route: Route| route.via == Via::Staged && source == C;
        let is_held = |_, route: Route| route.via == Via::Staged && route.index == Index::HeldRows;
        (m.stages.or(n.stages).is_some() && any(&is_written))
            || (m.stages.or(n.stages).or(k.stages).is_some() && any(&is_held))
            || (k.aligned && (ranged || right.is_some()))
            || (k.aligned && any(&|source, route| source != C && route.via != Via::Registers))
            || (right.is_some() && k.cluster.is_some())
            || ((self.branches || self.extent == Extent::Stopped) && self.has_cluster())
            || (is_undone && (k.aligned || k.cluster.is_some()))
            || ((k.aligned || self.has_cluster())
                && self.again.is_some()
                && self.tally.is_some_and(|tally| tally.1))
    }

    /// The same computation by one thread of one block, on whole axes.
    pub fn plain(self) -> Self {
        let mut layouts = <[Layout; 3]>::default();
        layouts[2].steps = vec![self.sizes[2]];
        layouts[0].steps.extend(self.some_rows.then_some(self.sizes[0]));
        let exit = if self.exit == Exit::Reversed { self.exit } else { Exit::Direct };
        let pairs = self.has_pairs();
        let holds_result = exit != self.exit;
        Self {
            pairs,
            holds_result,
            threads: [1; 4],
            layouts,
            exit,
            warpgroups: false,
            plain: true,
            ..self
        }
    }
}

fn any_layout(dice: &mut Dice) -> ([usize; 4], [Layout; 3]) {
    let (mut threads, mut layouts) = ([1; 4], <[Layout; 3]>::default());
    // Some kernels give k everything, since a CPU treats long rows apart.
    let dims: &[usize] = if dice.one_in(5) { &[2] } else { &[0, 0, 1, 1, 2, 2, 2, 3] };
    for digit in dice.shuffled(4) {
        let size = dice.pick(&[1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 32, 32, 48, 64]);
        if size * threads.iter().product::<usize>() <= 128 {
            threads[digit] = size;
        }
        // A digit that no axis takes replicates every tile.
        if let Some(layout) = layouts.get_mut(dice.pick(dims)) {
            layout.digits.push(digit);
        }
    }
    if let Some(layout) = layouts.get_mut(dice.pick(dims)) {
        layout.vector = Some(dice.pick(&[2, 2, 4, 4, 8]));
    }
    (threads, layouts)
}

fn over(digits: &[usize], vector: Option<usize>) -> Layout {
    Layout { digits: digits.into(), vector, ..Layout::default() }
}

fn for_tensor_cores(dice: &mut Dice, word: usize) -> ([usize; 4], [Layout; 3]) {
    let k = over(&[3], Some(word * dice.pick(&[1, 1, 2, 4])));
    let threads = [dice.pick(&[1, 1, 2]), dice.pick(&[1, 1, 2, 3]), 8, 4];
    (threads, [over(&[0, 2], None), over(&[1, 3], Some(2)), k])
}

/// Rows lie as a warpgroup has them. `word` is the elements in a register, if there are fragments.
fn for_warpgroups(dice: &mut Dice, word: Option<usize>) -> ([usize; 4], [Layout; 3]) {
    let (vector, threads) =
        (dice.pick(&[None, Some(2), Some(8)]), [dice.pick(&[4, 4, 8]), 1, 8, 4]);
    let (n, k) = match word {
        Some(word) => (over(&[3], Some(2)), over(&[3], Some(word * dice.pick(&[1, 1, 1, 2])))),
        None if dice.one_in(2) => (over(&[3], Some(2)), over(&[], None)),
        None => (over(&[], None), over(&[3], vector)),
    };
    (threads, [over(&[0, 2], None), n, k])
}

/// What may be done to an axis.
struct Rules {
    /// The elements that one register covers.
    width: usize,
    /// What tensor cores need the piece to be a multiple of.
    granule: Option<usize>,
    blocks: bool,
    steps: bool,
    cluster: bool,
    /// Whether `range` bounds it, so that only `steps` can cut it.
    ranged: bool,
    /// Whether its length must be static.
    fixed: bool,
}

impl Rules {
    /// Chooses the cuts from the inside out, so that a thread's share stays small, and returns the
    /// dimension.
    fn cut(&self, dice: &mut Dice, layout: &mut Layout) -> usize {
        let mut size = match self.granule {
            Some(granule) => granule * dice.pick(&[1, 1, 2]),
            None if dice.one_in(3) => dice.between(1, 2 * self.width + 1),
            None => self.width * dice.pick(&[1, 1, 2]),
        };
        let several = |dice: &mut Dice, piece: usize| match dice.one_in(3) {
            true => piece * dice.between(1, 3),
            false => dice.between(1, piece * if piece < 32 { 4 } else { 2 } + 1),
        };
        let loops = if self.blocks { [0, 0, 0, 0, 1, 1] } else { [0, 0, 1, 1, 1, 2] };
        for _ in 0..(dice.pick(&loops) * usize::from(self.steps)).max(self.ranged.into()) {
            layout.steps.insert(0, size);
            size = several(dice, size);
        }
        if self.cluster {
            let blocks = dice.pick(&[2, 2, 3, 4]);
            layout.cluster = Some(blocks);
            size = if dice.one_in(2) { size * blocks } else { dice.between(1, size * blocks) };
        }
        if self.blocks && !dice.one_in(3) {
            (layout.blocks, layout.reversed) = (Some(size), dice.one_in(4));
            size = several(dice, size);
        }
        let in_loop = !layout.steps.is_empty();
        layout.stages = (in_loop && dice.one_in(2)).then(|| dice.between(2, 4));
        let is_cut = layout.blocks.is_some() || (in_loop && !self.cluster);
        layout.dynamic = is_cut && !self.fixed && dice.one_in(3);
        let has_span = !self.ranged && (!layout.dynamic || layout.blocks.is_some());
        layout.padded = match self.granule {
            Some(granule) if !in_loop => Some(granule),
            _ => (has_span && dice.one_in(8)).then(|| dice.pick(&[2, 3, 4, 8])),
        };
        size
    }
}
