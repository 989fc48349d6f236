//! The gradient of a dense table.

use itertools::izip;

use super::kernels::{EmbeddingGradient, EmbeddingStart};
use crate::{op::*, operators::common::exact::EPSILON};

/// A dense table's gradient, which repeats bit for bit.
///
/// Each row of `dtable` is `scale` times the sum, in token order, of the rows of `dy` that have its
/// id. An id outside the table adds nothing.
#[operator("embedding-backward")]
#[rustfmt::skip]
pub struct Backward {
    #[dynamic] tokens: usize,
    vocab: usize,
    hidden: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(DType::F32)] w_dtype: DType,
    #[default(DType::I32)] #[one_of(i32, i64)] id_dtype: DType,
    #[default(1.0)] scale: f32,
    /// The inverse of a loss scale.
    #[default(1.0)] parameter_scale: f32,

    // Many ids repeat, as in real text.
    #[tensor(id_dtype[..tokens])] #[values(Values::uniform(-1.0, self.vocab.min(self.tokens) as f64))] ids: Input,
    #[tensor(dtype[..tokens, hidden])] dy: Input,
    /// What to add to, such as the gradient of a tied head. In place, only the ids' rows are touched.
    #[tensor(w_dtype[vocab, hidden])] dtable_start: Option<Input>,
    #[tensor(w_dtype[vocab, hidden], in_place = dtable_start)] dtable: Output,

    #[tune(128, 256, 512, 1024)] columns: usize,
}

impl Op for Backward {
    type Cut = EmbeddingGradient;

    fn cut(&self, t: &BackwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        let usual = if t.target.is_cuda() { 256 } else { 1024 };
        Ok(EmbeddingGradient { columns: t.columns.at_most(usual, self.hidden)? })
    }

    fn launch(&self, kernel: &Self::Cut, queue: &Queue, args: BackwardArgs) -> Result<()> {
        let BackwardArgs { ids, dy, dtable_start: start, dtable, .. } = args;
        if !start.is_some_and(|start| start.may_overlap(dtable)) {
            queue.launch(EmbeddingStart.bind(start, dtable))?;
        }
        queue.launch(kernel.clone().bind(ids, dy, start, dtable, self.scale * self.parameter_scale))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let zeros = || vec![0.0; self.vocab * self.hidden];
        let mut want = inputs.get("dtable_start").map_or_else(zeros, HostTensor::to_f64);
        let (mut bound, scale) = (zeros(), f64::from(self.scale) * f64::from(self.parameter_scale));
        let ids = inputs["ids"].to_f64().into_iter().enumerate();
        for (token, id) in ids.filter(|(_, id)| (0.0..self.vocab as f64).contains(id)) {
            let row = id as usize * self.hidden..;
            for (want, bound, dy) in
                izip!(&mut want[row.clone()], &mut bound[row], inputs["dy"].row(token))
            {
                *bound += 4.0 * EPSILON * (want.abs() + (scale * dy).abs());
                *want += scale * dy;
            }
        }
        vec![Expect::bounded("dtable", want, bound)]
    }
}
