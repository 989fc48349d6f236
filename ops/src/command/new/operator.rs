use kdsl::prelude::*;
use kdsl_ops::op::*;

/// One block for each row. Each thread takes four neighbouring columns at a time.
#[kernel]
fn scale_rows(x: In<2>, y: Out<2>, epsilon: Scalar<f32>, block: usize) {
    let [lane] = threads([block]);
    let (row, column) = (x.axis(0).blocks(1), x.axis(1).over(lane).vector(4));
    let x = x.load((row, column));
    y.store((row, column), x * ((x * x).sum(column) + epsilon).rsqrt());
}

/// Scales each row to unit length.
#[operator("normalize")]
#[rustfmt::skip]
pub(crate) struct Normalize {
    #[dynamic] #[example(1, 64, 4096)] rows: usize,
    #[default(1024)] width: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(1e-6)] epsilon: f32,
    #[tensor(dtype[..rows, width])] x: Input,
    #[tensor(dtype[..rows, width])] y: Output,
    #[tune(64, 128, 256)] block: usize,
}

impl Op for Normalize {
    type Cut = usize;

    fn cut(&self, tunables: &NormalizeTunables, _: &mut Workspace) -> Result<usize> {
        tunables.block.or(128)
    }

    fn launch(&self, &block: &usize, queue: &Queue, args: NormalizeArgs) -> Result<()> {
        queue.launch(ScaleRows { block }.bind(args.x, args.y, self.epsilon))
    }

    /// Each element in f64, and how far a kernel may be from it.
    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let epsilon = f64::from(self.epsilon);
        vec![Expect::rows("y", self.width, move |row, want, bound| {
            let x = inputs["x"].row(row);
            let length = (x.iter().map(|x| x * x).sum::<f64>() + epsilon).sqrt();
            for (at, x) in x.iter().enumerate() {
                (want[at], bound[at]) = (x / length, 2e-6 * (x / length).abs());
            }
        })]
    }
}
