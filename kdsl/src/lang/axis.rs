//! Threads and axes.

use super::{
    Operand, Steps, Tile, View,
    trace::{Handle, POISON, Trace, make, with},
};
use crate::{
    Isa, Size, Target,
    build::Result,
    ir::{Affine, AxisId, ViewId},
};

/// More would leave a thread too few registers for a `wgmma`'s accumulator.
const MAX_WARPGROUPS: usize = 4;

/// A digit of the thread index, from [`threads`].
#[derive(Clone, Copy, Debug)]
pub struct Digit {
    pub(super) handle: Handle,
    len: usize,
    /// Whether it is the rows of a warpgroup's fragment.
    interleaves: bool,
}

#[allow(clippy::len_without_is_empty)]
impl Digit {
    /// The size that [`threads`] was given for it.
    pub fn len(self) -> usize {
        self.len
    }
}

/// Gives the block `sizes.iter().product()` threads, and names the digits of their index, the last
/// varying fastest. A later call factors the same threads another way.
///
/// A CPU runs a block on one thread, which then holds all that the threads would have.
#[track_caller]
pub fn threads<const N: usize>(sizes: [usize; N]) -> [Digit; N] {
    let handles = with(|t| {
        let declared = t.threads;
        let digits = t.threads(&sizes, declared)?;
        t.threads = Some(sizes.iter().product());
        Ok(std::array::from_fn(|at| {
            let known = t.digits.iter().position(|&digit| digit == digits[at]);
            let position = known.unwrap_or(t.digits.len());
            t.digits.extend(known.is_none().then_some(digits[at]));
            t.handle_at(position)
        }))
    });
    let handles = handles.unwrap_or([POISON; N]);
    std::array::from_fn(|at| Digit {
        handle: handles[at],
        len: sizes[at].max(1),
        interleaves: false,
    })
}

/// Gives the block `count` warpgroups of 128 threads, as
/// `[warp, row, col] = threads([4 * count, 8, 4])` would, except that `.over(warp).over(row)` gives
/// each warp 16 consecutive rows.
///
/// On sm_90 such a kernel uses Hopper's instructions wherever they fit: `wgmma` for a
/// [`dot`](super::dot), and TMA for a [`stage`](View::stage) or the store of a product. Other
/// targets run it like any other.
#[track_caller]
pub fn warpgroups(count: usize) -> [Digit; 3] {
    with(|t| {
        if count > MAX_WARPGROUPS {
            return t.limit(format!("{count} warpgroups are past the limit of {MAX_WARPGROUPS}"));
        }
        t.f.has_warpgroups = true;
        Ok(())
    });
    let [warp, row, col] = threads([count.saturating_mul(4), 8, 4]);
    [warp, Digit { interleaves: true, ..row }, col]
}

/// Makes the kernel persistent: a GPU launches only as many blocks as can be resident at once, and
/// each loops over the blocks of the grid, in the grid's order. With [`warpgroups`], the next
/// tile's loads then start while this one's results are stored. It changes no result. It is ignored
/// on a CPU, and in a kernel with [`grid_steps`](Axis::grid_steps).
#[track_caller]
pub fn persistent() {
    with(|t| {
        t.f.wants_persistence = true;
        Ok(())
    });
}

/// Limits a thread's registers so that this many blocks can be resident on an SM: the second
/// argument of CUDA's `__launch_bounds__`. Too many make the kernel spill. Call it after
/// [`threads`]; a CPU ignores it.
///
/// Without it, the compiler chooses the most blocks that leave a thread 128 registers, or fewer if
/// the tiles need more registers, shared memory allows no more, or the grid is small.
#[track_caller]
pub fn resident_blocks(blocks: usize) {
    with(|t| match t.threads {
        Some(_) => t.resident_blocks(blocks),
        None => t.invalid("`resident_blocks` needs the size of a block, so call `threads` first"),
    });
}

/// What the kernel is being compiled for.
#[track_caller]
pub fn target() -> Target {
    with(|t| Ok(t.f.options.target)).unwrap_or(Target::Cpu(Isa::Generic))
}

/// An axis of this length that belongs to no tensor.
#[track_caller]
pub fn axis(len: usize) -> Axis {
    Axis(make(|t| t.axis(Size::Static(len))))
}

/// The same pieces, laid over all of the block's threads so that neighbouring threads hold
/// neighbouring vectors of `vector` elements of the last axis. For [`Tile::sum_to`] and
/// [`Tile::to`], before a store.
#[track_caller]
pub fn spread<const N: usize>(axes: [Axis; N], vector: usize) -> [Axis; N] {
    let spread = with(|t| {
        let axes = t.axes(axes)?;
        let spread = t.spread(&axes, vector)?;
        Ok(std::array::from_fn(|at| Axis(t.handle(spread[at]))))
    });
    spread.unwrap_or([Axis(POISON); N])
}

/// Consecutive indices along one dimension, called its *piece*, and the threads that hold them.
///
/// A tile is a set of axes, and tiles broadcast by axis. Each method gives a new axis; what is left
/// after the cuts and the digits lives in a thread's registers. In arithmetic an axis is its
/// [`index`](Self::index).
#[derive(Clone, Copy, Debug)]
pub struct Axis(pub(super) Handle);

#[allow(clippy::len_without_is_empty)]
impl Axis {
    #[track_caller]
    pub(super) fn then(self, change: impl FnOnce(&mut Trace, AxisId) -> Result<AxisId>) -> Self {
        Self(make(|t| change(t, t.get(self.0)?)))
    }

    #[track_caller]
    fn number(self, of: impl FnOnce(&mut Trace, AxisId) -> Result<Affine>) -> Tile {
        Tile(make(|t| of(t, t.get(self.0)?).and_then(|affine| t.affine(affine, &[]))))
    }

    /// Gives each block a piece of this many elements. Of several such axes, the one cut last
    /// varies fastest in the grid. For a [`range`](Self::range) whose length is known only at run
    /// time, the grid covers the whole dimension, and the blocks past the range have no valid
    /// element.
    #[track_caller]
    pub fn blocks(self, piece: usize) -> Self {
        self.then(|t, axis| t.blocks(axis, piece))
    }

    /// As [`blocks`](Self::blocks), but the first blocks of the grid take the last pieces. Where
    /// those cost the most, no long block is left to run alone at the end.
    #[track_caller]
    pub fn blocks_reversed(self, piece: usize) -> Self {
        self.then(|t, axis| t.blocks_reversed(axis, piece))
    }

    /// As [`blocks`](Self::blocks), but a GPU runs the blocks in grouped order: `group` pieces of
    /// this axis at a time, across all the axes that are cut later. The blocks that run together
    /// then cover a squarer part of a product, and hit in L2 more often. It changes no result. Only
    /// one axis of a kernel can use it.
    #[track_caller]
    pub fn blocks_grouped(self, piece: usize, group: usize) -> Self {
        self.then(|t, axis| t.blocks_grouped(axis, piece, group))
    }

    /// Divides the piece among the `blocks` blocks of a thread-block cluster. Reductions still
    /// cover all of it. More than one block needs `sm_90`. On a CPU one block keeps it all.
    #[track_caller]
    pub fn cluster(self, blocks: usize) -> Self {
        self.then(|t, axis| t.cluster(axis, blocks))
    }

    /// Loops over pieces of `step` elements.
    #[track_caller]
    pub fn steps(self, step: usize) -> Steps {
        Steps::new(self, |t, axis| t.steps(axis, step))
    }

    /// A grid-stride loop over pieces of `step` elements. The launch chooses the number of blocks,
    /// and on a GPU makes no more than can be resident at once. So what a block loads before the
    /// loop, or keeps in a [`Var`](super::Var), serves many pieces. A kernel has at most one such
    /// loop, outside its others.
    #[track_caller]
    pub fn grid_steps(self, step: usize) -> Steps {
        Steps::new(self, |t, axis| t.grid_steps(axis, step))
    }

    /// Distributes the elements (or vectors) cyclically over the threads of a digit. After several
    /// calls, the last digit varies fastest.
    #[track_caller]
    pub fn over(self, digit: Digit) -> Self {
        self.then(|t, axis| {
            let own = t.digits[t.position(digit.handle)?];
            if digit.interleaves { t.interleaved(axis, own) } else { t.over(axis, own) }
        })
    }

    /// Keeps runs of `elements`, a power of two, together in one thread, where they move 16 bytes
    /// at a time. On a CPU any value above 1 makes this the SIMD axis, at the processor's width.
    #[track_caller]
    pub fn vector(self, elements: usize) -> Self {
        self.then(|t, axis| t.vector(axis, elements))
    }

    /// Lengthens the piece to a multiple of `multiple`, with masked elements.
    #[track_caller]
    pub fn padded(self, multiple: usize) -> Self {
        self.then(|t, axis| t.padded(axis, multiple))
    }

    /// Two axes `(outer, inner)`, for which `outer * len + inner` runs over this dimension.
    #[track_caller]
    pub fn split(self, len: usize) -> (Self, Self) {
        let halves = with(|t| {
            let axis = t.get(self.0)?;
            let (outer, inner) = t.split(axis, len)?;
            Ok((Self(t.handle(outer)), Self(t.handle(inner))))
        });
        halves.unwrap_or((Self(POISON), Self(POISON)))
    }

    /// Keeps the indices in `start..end`. Both are the same for the whole block.
    #[track_caller]
    pub fn range(self, start: impl Operand, end: impl Operand) -> Self {
        self.then(|t, axis| {
            let (start, end) = (start.operand(t)?, end.operand(t)?);
            t.range(axis, start, end)
        })
    }

    /// Begins the piece at the aligned address before `row`, a view of a row's first element, and
    /// masks what precedes the row. Rows of odd length then move 16 bytes at a time (on a CPU, in
    /// aligned vectors), in every tensor whose rows have the same misalignment. It changes nothing
    /// where rows are aligned already, or too short to gain.
    #[track_caller]
    pub fn aligned_to(self, row: View) -> Self {
        self.then(|t, axis| {
            let row = t.f.views[t.get::<ViewId>(row.0)?].clone();
            t.aligned_to(axis, &row)
        })
    }

    /// The same piece with no digits and no vector, to be laid out another way.
    #[track_caller]
    pub fn piece(self) -> Self {
        self.then(|t, axis| Ok(t.derive(axis, |axis| *axis = axis.piece())))
    }

    /// The axis that [`Tile::partial`] leaves in place of this one, or of any of its steps.
    #[track_caller]
    pub fn rest(self) -> Self {
        self.then(|t, axis| t.rest(axis))
    }

    /// Each element's index in the whole dimension, as `i32`.
    #[track_caller]
    pub fn index(self) -> Tile {
        super::full(self)
    }

    /// Each element's position in the piece.
    #[track_caller]
    pub(super) fn position(self) -> Tile {
        self.index() - self.start()
    }

    /// The length of the piece, for a `method` that runs along it within a block.
    #[track_caller]
    pub(super) fn held_span(self, method: &str) -> usize {
        with(|t| t.held_span(t.get(self.0)?, method)).unwrap_or(1)
    }

    /// The piece's first index.
    #[track_caller]
    pub fn start(self) -> Tile {
        self.number(|t, axis| Ok(t.f.axes[axis].origin.clone()))
    }

    /// One past the piece's last index.
    #[track_caller]
    pub fn end(self) -> Tile {
        self.number(|t, axis| t.end(axis))
    }

    /// This block's number, in the grid's order, among those that [`blocks`](Self::blocks) made.
    #[track_caller]
    pub fn block(self) -> Tile {
        self.number(|t, axis| t.block_number(axis))
    }

    /// The whole dimension, static or dynamic, as `i32`.
    #[track_caller]
    pub fn extent(self) -> Tile {
        self.number(|t, axis| Ok(t.f.axes[axis].extent.into()))
    }

    /// The whole dimension, which must be static.
    #[track_caller]
    pub fn len(self) -> usize {
        with(|t| t.static_size(t.f.axes[t.get::<AxisId>(self.0)?].extent)).unwrap_or(1)
    }
}

/// An [`Axis`], or a tuple or an array of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an axis",
    label = "this must be an axis that the tile was loaded with, or a tuple of them",
    note = "`max` and `min` reduce along an axis; `maximum` and `minimum` compare two values"
)]
pub trait Axes {
    #[doc(hidden)]
    fn list(self) -> Vec<Axis>;
}

impl Axes for Axis {
    fn list(self) -> Vec<Axis> {
        vec![self]
    }
}

impl<const N: usize> Axes for [Axis; N] {
    fn list(self) -> Vec<Axis> {
        self.into()
    }
}

impl Axes for () {
    fn list(self) -> Vec<Axis> {
        Vec::new()
    }
}

macro_rules! tuples {
    ($($len:literal: $tuple:ty),*) => {$(
        impl Axes for $tuple {
            fn list(self) -> Vec<Axis> {
                <[Axis; $len]>::from(self).into()
            }
        }
    )*};
}

tuples!(1: (Axis,), 2: (Axis, Axis), 3: (Axis, Axis, Axis), 4: (Axis, Axis, Axis, Axis), 5: (Axis, Axis, Axis, Axis, Axis));

impl Trace {
    pub(super) fn axes(&self, axes: impl Axes) -> Result<Vec<AxisId>> {
        axes.list().into_iter().map(|axis| self.get(axis.0)).collect()
    }

    pub(super) fn static_size(&self, size: Size) -> Result<usize> {
        match size {
            Size::Static(n) => Ok(n),
            Size::Dim { param, axis } => self.invalid(format!(
                "dimension {axis} of `{}` is dynamic, so Rust can't know it; \
                 its axis's `extent()` is a tile that does",
                self.f.params[param].name
            )),
        }
    }
}
