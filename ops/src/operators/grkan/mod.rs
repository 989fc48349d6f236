//! GR-KAN and its gradients: their declarations, and how they are tiled.

mod coefficients;
mod kernels;
pub(crate) mod reference;
mod rival;

pub use self::coefficients::{Coefficients, IDENTITY, SWISH};
use self::{kernels::Tiling, reference::Reference};
use super::common::{QUIET, pieces};
use crate::op::*;

/// The most blocks of a backward pass. One block adds all their partial sums, so a longer tensor
/// gets longer blocks.
const MOST_SUMMED_BLOCKS: usize = 2048;
/// About this many elements are worth handing to another CPU thread.
const CPU_BLOCK_ELEMENTS: usize = 8192;
/// The most 16-byte vectors of a tensor that a GPU thread has in flight.
const HELD: usize = 4;

/// The group-rational activation of the Kolmogorov-Arnold Transformer.
///
/// `y = P(x) / Q(x)`, with `P = Σ aᵢ·xⁱ` for i = 0..=5 and `Q = 1 + Σ |bⱼ|·|x|ʲ` for j = 1..=4. All
/// channels share `a`, and each group of adjacent channels has a row of `b`.
#[operator("grkan", backward = Backward)]
#[rustfmt::skip]
pub struct Forward {
    #[range(0..)] rows: usize,
    d: usize,
    #[default(8)] groups: usize,
    #[default(DType::F32)] dtype: DType,

    // Unlike the initial coefficients, these are signed and differ by group, so that a mix-up
    // shows.
    #[tensor(dtype[..rows, d])] #[values(Values::normal(1.0).quiet_rows(QUIET))] x: Input,
    #[tensor(f32[6])] #[values(Values::normal(0.5))] a: Input,
    #[tensor(f32[groups, 4])] #[values(Values::normal(0.5))] b: Input,
    #[tensor(dtype[..rows, d], in_place = x)] y: Output,

    #[tune] schedule: Kind,
    #[tune(gpu = [64, 128, 256])] block: usize,
    #[tune(8, 16, 32, 64, 128)] rows_per_block: usize,
}

/// The group-rational activation's gradients, summed in a fixed order.
///
/// It is one launch with no float atomics, so the same inputs give the same bits. `db` is contiguous.
#[operator("grkan-backward")]
#[rustfmt::skip]
pub struct Backward {
    #[shares] forward: Forward,
    /// Multiplies `da` and `db`, and not `dx`: the inverse of a loss scale.
    #[default(1.0)] coefficient_scale: f32,

    #[tensor(dtype[..rows, d])] #[values(self.forward.values("x"))] x: Input,
    #[tensor(f32[6])] #[values(self.forward.values("a"))] a: Input,
    #[tensor(f32[groups, 4])] #[values(self.forward.values("b"))] b: Input,
    #[tensor(dtype[..rows, d])] dy: Input,
    #[tensor(dtype[..rows, d], in_place = dy, usual)] dx: Option<Output>,
    #[tensor(f32[6])] da: Output,
    #[tensor(f32[groups, 4])] db: Output,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Tiled,
}

impl Forward {
    /// It depends only on the shape, so every GPU gives the same bits.
    fn tiling(&self, t: &ForwardTunables, most_blocks: usize) -> Result<Tiling> {
        t.schedule.word_or(Kind::Tiled)?;
        let channels = self.d / self.groups;
        let tiling = if t.target.is_cuda() {
            let block = t.block.multiple(128, 32)?;
            let vector = pieces::aligned_vector(channels, 16 / self.dtype.size());
            let lanes = (channels / vector).div_ceil(HELD - 1).next_power_of_two().min(32);
            let step = channels.min(HELD * lanes * vector);
            Tiling { block, lanes, vector, step, rows_per_block: block / lanes }
        } else {
            let vector = pieces::lanes(t.target);
            let rows =
                CPU_BLOCK_ELEMENTS.div_ceil(channels).next_power_of_two().min(self.rows.max(1));
            Tiling { block: 32, lanes: 32, vector, step: vector, rows_per_block: rows }
        };
        let fewest_rows = self.rows.div_ceil(most_blocks.div_ceil(self.groups)).max(1);
        let rows_per_block =
            t.rows_per_block.or(fewest_rows.next_multiple_of(tiling.rows_per_block))?;
        Ok(Tiling { rows_per_block, ..tiling })
    }

    /// A tensor like `x`, as the kernels see it.
    fn grouped(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.reshape(&[self.rows, self.groups, self.d / self.groups])
    }
}

impl Op for Forward {
    type Cut = Tiling;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Tiling> {
        self.tiling(t, usize::MAX)
    }

    fn launch(&self, &tiling: &Tiling, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let (x, y) = (self.grouped(args.x)?, self.grouped(args.y)?);
        queue.launch(kernels::Grkan { tiling }.bind(&x, args.a, args.b, &y))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [x, a, b] = ["x", "a", "b"].map(|name| inputs[name].to_f64());
        vec![Reference { a, b, d: self.d }.expect_y(x)]
    }

    fn validate(&self) -> Result<()> {
        let uneven =
            || format!("`groups` is {}, but should divide the {} channels", self.groups, self.d);
        self.d.is_multiple_of(self.groups).then_some(()).ok_or_else(|| Error::Invalid(uneven()))
    }

    fn rivals(rivals: &mut Rivals<Self>) {
        rivals.push(rival::HANDWRITTEN);
    }
}

impl Op for Backward {
    /// The tiles, a count of the blocks that have finished, and each one's sums for `da` and `db`.
    type Cut = (Tiling, Buffer<1>, [Buffer<2>; 2]);

    fn cut(&self, t: &BackwardTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        let (tiling, arrived) =
            (self.tiling(t, MOST_SUMMED_BLOCKS)?, workspace.counter(DType::I32, [1]));
        let parts = self.rows.div_ceil(tiling.rows_per_block);
        let sums = [[parts * self.groups, 6], [parts, 4 * self.groups]];
        Ok((tiling, arrived, sums.map(|shape| workspace.scratch(DType::F32, shape))))
    }

    fn launch(
        &self,
        &(tiling, arrived, sums): &Self::Cut,
        queue: &Queue,
        args: BackwardArgs,
    ) -> Result<()> {
        let BackwardArgs { x, a, b, dy, dx, da, db, workspace } = args;
        let db =
            &db.reshape(&[db.len()]).map_err(|error| Error::Invalid(format!("`db`: {error}")))?;
        if self.rows == 0 {
            return [da, db].into_iter().try_for_each(|sum| queue.launch(kernels::Clear.bind(sum)));
        }
        let (x, dy, dx) =
            (self.grouped(x)?, self.grouped(dy)?, dx.map(|dx| self.grouped(dx)).transpose()?);
        let (of_a, of_b, arrived) =
            (sums[0].of(workspace)?, sums[1].of(workspace)?, arrived.of(workspace)?);
        let (kernel, scale) = (kernels::GrkanBackward { tiling }, self.coefficient_scale);
        queue.launch(kernel.bind(&x, a, b, &dy, dx.as_ref(), da, db, &of_a, &of_b, &arrived, scale))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [x, a, b, dy] = ["x", "a", "b", "dy"].map(|name| inputs[name].to_f64());
        Reference { a, b, d: self.d }.expect_gradients(x, dy, self.coefficient_scale.into())
    }

    fn validate(&self) -> Result<()> {
        self.forward.validate()
    }

    fn rivals(rivals: &mut Rivals<Self>) {
        rivals.push(rival::HANDWRITTEN);
    }
}
