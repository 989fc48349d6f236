//! The checks that make a DSL launch safe, and its arguments as the entry takes them.

use kdsl::{Arg, Param, Program, Role, Slot, TensorMap};
use smallvec::SmallVec;

use crate::{
    Device, Error, Grid, RawArg, Result, Tensor, TensorBox,
    backend::{Argument, Buffer, Encode},
    error::ensure,
    tensor::Footprints,
};

/// The arguments of an entry. Ten tensors with dynamic strides still stay off the heap.
pub(super) type RawArgs<'a> = SmallVec<[RawArg<'a>; 64]>;

/// Checks the kinds and the ranks. They are part of the compile key, so a launch that finds its
/// kernel has no need to.
pub(super) fn check_signature(kernel: &str, params: &[Param], args: &[Arg<&Tensor>]) -> Result<()> {
    ensure!(params.len() == args.len(), Invalid, "`{kernel}` takes {} arguments", params.len());
    for (param, arg) in params.iter().zip(args) {
        let Param { name, .. } = param;
        let tensor = match (param.role, arg) {
            (Role::F32, Arg::F32(_)) | (Role::I32, Arg::I32(_)) => continue,
            (Role::In | Role::Weights | Role::Out, Arg::Absent) if param.optional => continue,
            (Role::In | Role::Weights | Role::Out, Arg::Tensor(tensor)) => tensor,
            (role, _) => {
                return Err(Error::Invalid(format!("`{name}` of `{kernel}` takes {role:?}")));
            }
        };
        ensure!(
            tensor.rank() == param.rank,
            Invalid,
            "`{name}` of `{kernel}` is {tensor}, but should have {} dimensions",
            param.rank
        );
    }
    Ok(())
}

/// Checks devices and aliasing. Returns whether there is anything to write.
#[inline]
pub(super) fn check_memory(
    kernel: &str,
    params: &[Param],
    args: &[Arg<&Tensor>],
    device: Option<&Device>,
) -> Result<bool> {
    let (mut footprints, mut has_empty) = (Footprints::default(), false);
    for (param, arg) in params.iter().zip(args) {
        let Arg::Tensor(tensor) = arg else { continue };
        if let Some(device) = device {
            check_device(param.name, tensor, device)?;
        }
        has_empty |= tensor.is_empty();
        footprints.push(tensor);
    }
    if has_empty {
        return check_empty(kernel, params, args);
    }
    for (at, (param, arg)) in params.iter().zip(args).enumerate() {
        if let (Role::Out, Arg::Tensor(output)) = (param.role, arg)
            && (output.layout.may_overlap_itself || footprints.meeting(output) > 1)
        {
            check_aliasing(params, args, at)?;
        }
    }
    Ok(true)
}

/// A tensor may be empty only if every output is, and then there is nothing to write.
#[cold]
fn check_empty(kernel: &str, params: &[Param], args: &[Arg<&Tensor>]) -> Result<bool> {
    let tensors = params.iter().zip(args).filter_map(|(param, arg)| Some((param, *arg.tensor()?)));
    let mut outputs = tensors.clone().filter(|(param, _)| param.role == Role::Out).peekable();
    let has_no_work = outputs.peek().is_some() && outputs.all(|(_, output)| output.is_empty());
    match tensors.rev().find(|(_, tensor)| tensor.is_empty()) {
        Some((Param { name, .. }, tensor)) if !has_no_work => Err(Error::Invalid(format!(
            "`{name}` of `{kernel}` is {tensor}, which is empty, but an output is not"
        ))),
        _ => Ok(false),
    }
}

/// Refuses the output at this position if it overlaps itself, or a tensor that it may not be.
fn check_aliasing(params: &[Param], args: &[Arg<&Tensor>], at: usize) -> Result<()> {
    let (Param { name, in_place, .. }, output) = (params[at], tensor(args, at));
    ensure!(
        !output.layout.may_overlap_itself,
        Invalid,
        "the output `{name}` overlaps itself: it is {output} with strides {:?}",
        output.strides()
    );
    for (other_at, other) in args.iter().enumerate() {
        let Arg::Tensor(other) = other else { continue };
        let is_in_place = in_place == Some(other_at);
        if other_at == at
            || (is_in_place && output.is_same_view(other))
            || !output.may_overlap(other)
        {
            continue;
        }
        let other = params[other_at].name;
        return Err(Error::Invalid(if is_in_place {
            format!("the output `{name}` may be `{other}` itself, but not overlap it otherwise")
        } else {
            format!(
                "the output `{name}` overlaps `{other}`; give it memory of its own, unless the \
                 kernel can mark it `#[in_place({other})]`"
            )
        }));
    }
    Ok(())
}

#[inline]
fn check_device(name: &str, tensor: &Tensor, device: &Device) -> Result<()> {
    if tensor.device() == Some(device) { Ok(()) } else { Err(wrong_device(name, tensor, device)) }
}

#[cold]
fn wrong_device(name: &str, tensor: &Tensor, device: &Device) -> Error {
    Error::Invalid(match tensor.device() {
        Some(own) => format!(
            "`{name}` belongs to {own}, and the launch is on another device, {device}; open a \
             device once, and clone it"
        ),
        None => format!("`{name}` is a phantom, which can only be recorded"),
    })
}

pub(crate) fn check_devices(args: &[RawArg<'_>], device: &Device) -> Result<()> {
    args.iter().try_for_each(|arg| match (arg, arg.tensor()) {
        (RawArg::Struct(_), _) => check_devices(&arg.leaves(), device),
        (_, Some((name, _, tensor))) => check_device(name, tensor, device),
        (_, None) => Ok(()),
    })
}

/// The tensor at a position that a program refers to.
#[inline]
fn tensor<'a>(args: &[Arg<&'a Tensor>], param: usize) -> &'a Tensor {
    args[param].tensor().expect("a program refers only to the tensors of its compile key")
}

/// The launch's shape, once the dynamic dimensions are seen to agree.
#[inline]
pub(super) fn grid(program: &Program, args: &[Arg<&Tensor>], processors: usize) -> Result<Grid> {
    let blocks = program.blocks_on(processors, |param, axis| tensor(args, param).shape()[axis])?;
    Ok(Grid::new(blocks, program.threads as u32)
        .cluster([program.cluster as u32, 1, 1])
        .shared_bytes(program.shared_bytes)
        .dependent(program.options.dependent))
}

/// A value for each of the program's slots.
#[inline]
pub(super) fn lower<'a>(
    program: &'a Program,
    args: &'a [Arg<&'a Tensor>],
) -> impl ExactSizeIterator<Item = Lowered<'a>> + Clone {
    program.slots.iter().map(|slot| Lowered { slot, program, args })
}

/// The value of one slot, which is worked out only as far as a device asks.
#[derive(Clone, Copy)]
pub(super) struct Lowered<'a> {
    slot: &'a Slot,
    program: &'a Program,
    args: &'a [Arg<&'a Tensor>],
}

impl<'a> Lowered<'a> {
    #[inline(always)]
    pub fn raw(self) -> RawArg<'a> {
        let args = self.args;
        match *self.slot {
            Slot::Pointer { param } => {
                let Param { name, role, .. } = self.program.params[param];
                RawArg::new(name, role, tensor(args, param))
            }
            Slot::Dim { param, axis } => RawArg::I32(tensor(args, param).shape()[axis] as i32),
            Slot::Stride { param, axis } => RawArg::I64(tensor(args, param).strides()[axis] as i64),
            Slot::Scalar { param } => match args[param] {
                Arg::F32(value) => RawArg::F32(value),
                Arg::I32(value) => RawArg::I32(value),
                _ => unreachable!("the compile key has a scalar here"),
            },
            Slot::Map { index } => {
                let TensorMap { param, ref sides, swizzle, .. } = self.program.maps[index];
                let Param { name, role, .. } = self.program.params[param];
                RawArg::TensorMap(
                    name,
                    role,
                    tensor(args, param),
                    TensorBox::of_sides(sides, swizzle),
                )
            }
            _ => unreachable!("this version of kdsl has no {:?}", self.slot),
        }
    }
}

impl<'a> Argument<'a> for Lowered<'a> {
    #[inline(always)]
    fn bits(self) -> u64 {
        match *self.slot {
            Slot::Pointer { param } => tensor(self.args, param).address(),
            _ => self.raw().bits(),
        }
    }

    #[inline]
    fn size(self) -> usize {
        self.raw().size()
    }

    #[inline]
    fn is_aggregate(self) -> bool {
        self.raw().is_aggregate()
    }

    fn write(
        self,
        value: &impl Fn(Self) -> u64,
        encode: Encode,
        bytes: &mut impl Extend<u8>,
    ) -> Result<()> {
        self.raw().write(&|_| value(self), encode, bytes)
    }

    fn buffer(self) -> Option<Buffer<'a>> {
        self.raw().buffer()
    }
}
