//! Skip-RMSNorm's gradients.

mod kernels;
mod reference;

use itertools::izip;

use super::common::{
    norm::{Form, quiet},
    pieces::aligned_vector,
    sums::SumParts,
    teams::{MAX_BLOCK, WORD_BYTES},
};
use crate::{harness::Along, op::*};

/// The longest row for which a block's registers hold the accumulators of `dgamma` and `dbias`.
const MAX_HIDDEN: usize = 1 << 16;

/// Skip-RMSNorm's gradients, summed in a fixed order.
///
/// `dskip` has the shape of `input`, even if `skip` is shared. Without a prologue it equals `dinput`.
#[operator("skip-rmsnorm-backward")]
#[rustfmt::skip]
pub struct Backward {
    #[dynamic] #[range(1..)] rows: usize,
    #[range(..=MAX_HIDDEN)] hidden: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(1e-12)] #[range(0.0..)] epsilon: f32,
    #[follows(dtype)] gamma_dtype: AnyFloat,
    #[follows(dtype)] #[one_of(dtype, f32)] skip_dtype: AnyFloat,
    #[follows(skip_dtype)] #[one_of(dtype, f32)] residual_dtype: AnyFloat,
    #[default(Formula::X)] prologue: Formula,
    #[default(Formula::X)] epilogue: Formula,

    #[tensor(dtype[..rows, hidden])] #[values(self.values_of(1.0))] input: Input,
    #[tensor(skip_dtype[..rows, hidden], broadcast)] #[values(self.values_of(0.0))] skip: Input,
    #[tensor(gamma_dtype[hidden])] #[values(Values::uniform(0.5, 1.5))] gamma: Input,
    #[tensor(dtype[hidden], any_float)] #[values(Values::normal(0.25))] bias: Option<Input>,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] a: Input,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] b: Input,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] c: Input,
    #[tensor(dtype[..rows, hidden], any_float, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, of = epilogue)] d: Input,
    #[tensor(dtype[..rows, hidden])] doutput: Input,
    #[tensor(residual_dtype[..rows, hidden], usual)] dresidual: Option<Input>,
    #[tensor(dtype[..rows, hidden], in_place = doutput)] dinput: Output,
    #[tensor(skip_dtype[..rows, hidden], in_place = dresidual, usual)] dskip: Option<Output>,
    #[tensor(f32[hidden])] dgamma: Output,
    #[tensor(f32[hidden])] dbias: Option<Output>,
    #[tensor(dtype[..rows, hidden], any_float, usual, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, usual, of = epilogue)] da: Option<Output>,
    #[tensor(dtype[..rows, hidden], any_float, usual, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, usual, of = epilogue)] db: Option<Output>,
    #[tensor(dtype[..rows, hidden], any_float, usual, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, usual, of = epilogue)] dc: Option<Output>,
    #[tensor(dtype[..rows, hidden], any_float, usual, of = prologue)] #[tensor(dtype[..rows, hidden], any_float, usual, of = epilogue)] dd: Option<Output>,

    #[tune(gpu = [128, 256, 512])] block: usize,
    #[tune(gpu = [128, 256, 512], cpu = [8, 32])] parts: usize,
}

impl Backward {
    /// A near-zero row's gradient is 1/√epsilon times its `doutput`, so such rows are left out
    /// where f16 would overflow.
    fn values_of(&self, share: f64) -> Values {
        let fits = self.dtype != DType::F16 || self.epsilon >= 1e-7;
        quiet(if fits { self.rows } else { 0 }, self.epsilon, share)
    }
}

impl Op for Backward {
    /// The kernel, and each block's sums: for `dgamma` and `dbias`, and for the formulas' tensors.
    type Cut = (kernels::SkipRmsnormBackward, [Buffer<2>; 2], [Option<Buffer<2>>; 4]);

    fn cut(&self, t: &BackwardTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        let vector = aligned_vector(self.hidden, WORD_BYTES / self.dtype.size());
        let (lanes, vector, parts) = match t.target.is_cuda() {
            // A thread holds about eight elements, of each of six tiles.
            true => {
                let lanes = self.hidden.div_ceil(8).next_multiple_of(32).min(MAX_BLOCK);
                (t.block.multiple(lanes, 32)?, vector, t.parts.or(256)?)
            }
            false => (1, 8, t.parts.or(16)?),
        };
        let sums = [(); 2].map(|()| workspace.scratch(DType::F32, [parts, self.hidden]));
        let Self { prologue, epilogue, .. } = *self;
        let more = Slot::ALL.map(|slot| match prologue.along(slot).or(epilogue.along(slot))? {
            Along::Columns => Some(workspace.scratch(DType::F32, [parts, self.hidden])),
            Along::Neither => Some(workspace.scratch(DType::F32, [parts, 1])),
            Along::Both | Along::Rows => None,
        });
        let form = Form { prologue, epilogue, repeat_skip: true };
        Ok((kernels::SkipRmsnormBackward { lanes, vector, form }, sums, more))
    }

    fn launch(
        &self,
        (kernel, sums, more): &Self::Cut,
        queue: &Queue,
        args: BackwardArgs,
    ) -> Result<()> {
        let BackwardArgs { input, skip, gamma, bias, doutput, dresidual, dinput, dskip, .. } = args;
        let of_gamma = &sums[0].of(args.workspace)?;
        let of_bias = args.dbias.map(|_| sums[1].of(args.workspace)).transpose()?;
        let (of_bias, epsilon) = (of_bias.as_ref(), self.epsilon);
        let (wanted, mut parts) = ([args.da, args.db, args.dc, args.dd], [const { None }; 4]);
        for (parts, buffer, wanted) in izip!(&mut parts, more, wanted) {
            *parts = wanted.and(*buffer).map(|buffer| buffer.of(args.workspace)).transpose()?;
        }
        let operands = Operands::new([args.a, args.b, args.c, args.d])?;
        let gradients = Operands::new(std::array::from_fn(|at| parts[at].as_ref().or(wanted[at])))?;
        queue.launch(kernel.clone().bind(
            input,
            skip,
            gamma,
            bias,
            operands.get(),
            doutput,
            dresidual,
            dinput,
            dskip,
            gradients.get(),
            of_gamma,
            of_bias,
            epsilon,
        ))?;
        queue.launch(SumParts.bind(of_gamma, of_bias, args.dgamma, args.dbias, 1.0))?;
        let mut sums =
            izip!(&parts, wanted).filter_map(|(parts, wanted)| parts.as_ref().zip(wanted));
        sums.try_for_each(|(parts, sum)| queue.launch(SumParts.bind(parts, None, sum, None, 1.0)))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let each = reference::gradients(self, inputs).into_iter();
        each.map(|(name, [want, bound])| Expect::bounded(name, want, bound)).collect()
    }

    fn validate(&self) -> Result<()> {
        self.prologue.check_apart(self.epilogue)
    }
}
