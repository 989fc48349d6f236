//! All that a seed decides about a kernel: what it computes, and how that is laid out.
//!
//! Each kernel is `y[m, n] = finish(reduce over k of term(m, n, k))`, and perhaps then
//! `z[m, n, k] = again(m, n, k)`. Only [`Layout`]s and routes differ from its plain form.

use super::{
    dice::Dice,
    term::{Palette, Source::*, Term},
};

/// How an axis is cut and laid over threads. The default leaves it whole, in one thread.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub blocks: Option<usize>,
    pub reversed: bool,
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
    /// The sum of 2 to the power of each term less the largest, rescaled from step to step.
    Online,
    /// With `w`, which is staged or not.
    Dot(bool),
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
    pub in_place: bool,
    pub streams: bool,
    /// Whether each load is hinted at first.
    pub prefetches: bool,
    /// Whether `when` chooses between two copies of each step of a sum.
    pub branches: bool,
    pub plain: bool,
}

impl Recipe {
    pub fn new(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let small = |recipe: &Self| {
            recipe.sizes.iter().product::<usize>() <= if recipe.fragments { 30_000 } else { 5_000 }
        };
        std::iter::repeat_with(|| Self::roll(dice)).find(small).expect("the rolls never end")
    }

    fn roll(dice: &mut Dice) -> Self {
        let is_dot = dice.one_in(4);
        let fragments = is_dot && !dice.one_in(3);
        let others = [Reduction::Sum, Reduction::Partial, Reduction::Max, Reduction::Min];
        let reduction = match is_dot {
            true => Reduction::Dot(dice.one_in(2)),
            false if dice.one_in(8) => Reduction::None,
            false if dice.one_in(10) => Reduction::Online,
            false => dice.pick(&[&others[..], &others[..2]].concat()),
        };
        let extent = match dice.between(0, 15) {
            0 => Extent::Between(dice.around_zero(5) + 3, dice.around_zero(20) + 19),
            1 => dice.pick(&[Extent::FromScalar, Extent::ToScalar]),
            2 if reduction == Reduction::Sum || reduction == Reduction::Partial => Extent::Causal,
            3 | 4 if !matches!(reduction, Reduction::None | Reduction::Online) => {
                Extent::Split(dice.between(1, 3))
            }
            _ => Extent::Whole,
        };
        let split = matches!(extent, Extent::Split(_));
        let (threads, mut layouts) = if fragments { for_tensor_cores(dice) } else { anyhow(dice) };
        let both = !is_dot && dice.one_in(8);
        // The axis that a cluster shares. It can't be one that a single block must see whole.
        let shared = [!split && extent != Extent::Causal, !split, !is_dot];
        let shared = Some(dice.between(0, 9)).filter(|&dim| shared.get(dim) == Some(&true));
        let mut sizes = [0, 1, 2].map(|dim| {
            let layout = &mut layouts[dim];
            let width = layout.digits.iter().map(|&digit| threads[digit]).product::<usize>();
            let ranged = dim == 2 && !split && extent != Extent::Whole;
            let rules = Rules {
                width: width * layout.vector.unwrap_or(1),
                granule: fragments.then(|| width * [2, 2, layout.vector.unwrap_or(1).max(4)][dim]),
                blocks: dim == 0 || (dim == 1 && !both),
                steps: dim == 2 || !(split || (dim == 1 && both)),
                cluster: shared == Some(dim) && !ranged,
                ranged,
                fixed: dim == 2 && split,
            };
            rules.cut(dice, layout)
        });
        let k = &mut layouts[2];
        k.aligned = extent == Extent::Whole && !is_dot && k.vector.is_some() && dice.one_in(3);
        k.stages = (!k.steps.is_empty() && dice.one_in(2)).then(|| dice.between(2, 4));
        if let Extent::Split(parts) = extent {
            sizes[2] *= parts;
        }
        let aligned = k.aligned;
        let relays = !aligned && !split;
        let inside = Palette { sources: &[X, W, Cube], total: false, relays };
        let outside = Palette { sources: &[C], total: true, relays: true };
        let term = match (is_dot, both) {
            (true, _) if dice.one_in(2) => inside.load(dice, X),
            (true, _) => Palette { sources: &[X], ..inside }.over(dice, X),
            (_, true) => inside.over(dice, Cube),
            _ => {
                let source = dice.pick(inside.sources);
                inside.over(dice, source)
            }
        };
        let (in_place, vector) = (dice.one_in(3), dice.pick(&[1, 2, 4, 8]));
        let again = !is_dot && !split && extent != Extent::Causal && dice.one_in(3);
        let sums = matches!(reduction, Reduction::Partial) && !both && !split && !again;
        let exit = match dice.between(0, 7) {
            0 if !in_place => Exit::Reversed,
            1 => Exit::Moved(vector),
            2..5 if sums => Exit::SummedTo(vector, k.cluster.is_some() && dice.one_in(2)),
            _ => Exit::Direct,
        };
        let in_memory = matches!(reduction, Reduction::Sum | Reduction::Dot(_)) && !split;
        Self {
            state: match dice.between(0, 5) {
                0 if in_memory => State::Shared,
                1 if in_memory => State::Global,
                _ => State::Var,
            },
            finish: if dice.one_in(3) { Term::Total } else { outside.join(dice, Term::Total) },
            echo: (exit != Exit::Reversed && dice.one_in(6)).then(|| dice.pick(&[1, 4])),
            again: again.then(|| Palette { total: true, ..inside }.join(dice, Term::Total)),
            streams: dice.one_in(4),
            branches: shared.is_none() && !aligned && dice.one_in(4),
            prefetches: dice.one_in(4),
            plain: false,
            sizes,
            threads,
            layouts,
            fragments,
            reduction,
            both,
            extent,
            term,
            exit,
            in_place,
        }
    }

    /// The same computation by one thread of one block, on whole axes.
    pub fn plain(self) -> Self {
        let mut layouts = <[Layout; 3]>::default();
        layouts[2].steps = vec![self.sizes[2]];
        let exit = if self.exit == Exit::Reversed { self.exit } else { Exit::Direct };
        Self { threads: [1; 4], layouts, exit, plain: true, ..self }
    }
}

fn anyhow(dice: &mut Dice) -> ([usize; 4], [Layout; 3]) {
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

fn for_tensor_cores(dice: &mut Dice) -> ([usize; 4], [Layout; 3]) {
    let over =
        |digits: &[usize], vector| Layout { digits: digits.into(), vector, ..Layout::default() };
    let k = over(&[3], Some(dice.pick(&[2, 2, 4, 8])));
    let threads = [dice.pick(&[1, 1, 2]), dice.pick(&[1, 1, 2, 3]), 8, 4];
    (threads, [over(&[0, 2], None), over(&[1, 3], Some(2)), k])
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
