//! One of several dense GEMMs in an operator such as `linear-backward`, each with its own tunables.

use super::{
    Forward,
    gemm::{COUNTER_BYTES, Fused, Gemm},
};
use crate::{
    harness::{Choices, Declared},
    op::*,
    operators::common::pieces::even_piece,
};

const BLOCKS: [&str; 3] = ["block_m", "block_n", "block_k"];

/// A GEMM's tunables `block_m`, `block_n` and `block_k`.
pub(crate) type Blocks<'a> = [&'a Knob; 3];

/// A GEMM, and its place in a workspace.
#[derive(Clone, Debug)]
pub struct Product(Gemm, Buffer<1>);

impl Product {
    /// For `[m, k, n]`, and the dtypes of the two operands.
    pub(crate) fn new(
        target: Target,
        shape: [usize; 3],
        dtypes: [DType; 2],
        knobs: Blocks,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        Self::plan(Tunables::new(), target, shape, dtypes, knobs, workspace)
    }

    /// The same for a weight's gradient, whose operands are both transposed. A CPU is slower to
    /// pack a transposed `x`, so its blocks have fewer rows and more columns.
    pub(crate) fn for_weights(
        target: Target,
        shape @ [m, _, n]: [usize; 3],
        dtypes: [DType; 2],
        knobs: Blocks,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        let mut usual = Tunables::new();
        if !target.is_cuda() && m >= 384 {
            usual.set("block_m", even_piece(m, (m / 8).min(144)).next_multiple_of(48));
            usual.set("block_n", even_piece(n, 768).next_multiple_of(32));
        }
        Self::plan(usual, target, shape, dtypes, knobs, workspace)
    }

    fn plan(
        mut pins: Tunables,
        target: Target,
        shape: [usize; 3],
        dtypes: [DType; 2],
        knobs: Blocks,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        for (name, knob) in BLOCKS.into_iter().zip(knobs).filter(|pair| pair.1.is_pinned()) {
            pins.set(name, knob.or(1)?);
        }
        let (choices, split) =
            (Choices::new(target, &pins), Gemm::prefers_split(target, shape, dtypes));
        let gemm = Gemm::choose(shape, dtypes, split, &Forward::knobs(&choices))?;
        for (name, knob) in BLOCKS.into_iter().zip(knobs) {
            knob.or(choices.chosen().count(name).unwrap_or(1))?;
        }
        let (mut own, counters) = (Workspace::default(), gemm.workspace_bytes().min(COUNTER_BYTES));
        own.counter(DType::U8, [counters]);
        own.scratch(DType::U8, [gemm.workspace_bytes() - counters]);
        Ok(Self(gemm, workspace.nest(&own)))
    }

    /// `y = epilogue(x·wᵀ)`.
    pub(crate) fn launch(
        &self,
        queue: &Queue,
        xwy: [&Tensor; 3],
        fused: Fused,
        workspace: Option<&Tensor>,
    ) -> Result<()> {
        let own = (self.0.workspace_bytes() > 0).then(|| self.1.of(workspace)).transpose()?;
        self.0.launch(queue, xwy, fused, own.as_ref())
    }

    /// Each tile that is worth timing: for all these products together, and then for each alone.
    pub(crate) fn candidates(target: Target, products: &[Blocks]) -> Vec<Tunables> {
        let tiles: &[[usize; 3]] = match target.is_cuda() {
            true => &[[128, 128, 32], [128, 64, 64], [64, 128, 64], [64, 64, 64], [128, 128, 16]],
            false => &[
                [264, 384, 256],
                [264, 192, 384],
                [528, 192, 256],
                [132, 768, 256],
                [264, 96, 256],
            ],
        };
        let pins = |(products, tile): (&[Blocks], &[usize; 3])| {
            let each = products.iter().flat_map(|knobs| knobs.iter().zip(tile));
            each.map(|(knob, &size)| (knob.among(&[]).0, size)).collect()
        };
        let sets = std::iter::once(products).chain(products.chunks(1));
        sets.flat_map(|set| tiles.iter().map(move |tile| (set, tile))).map(pins).collect()
    }
}
