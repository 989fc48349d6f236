//! Checks a kernel's arguments, and turns them into the handles that its function takes.

use std::marker::PhantomData;

use super::{In, Out, Scalar, Tile, trace::make};
use crate::{
    Arg, DType, Error, Extent, Param, Role, Size, TensorSpec,
    build::Result,
    ir::{Buffer, Home, Op, Stride},
};

/// Hands a traced function its parameters, by their positions.
#[doc(hidden)]
pub struct Inputs(Vec<Arg<TensorSpec>>);

impl Inputs {
    pub(super) fn new(kernel: &str, params: &[Param], args: &[Arg<TensorSpec>]) -> Result<Self> {
        if args.len() != params.len() {
            let (wanted, given) = (params.len(), args.len());
            return Err(Error::invalid(format!(
                "`{kernel}` takes {wanted} arguments, not {given}"
            )));
        }
        for (param, arg) in params.iter().zip(args) {
            check(param, arg)
                .map_err(|what| Error::invalid(format!("`{}` of `{kernel}` {what}", param.name)))?;
        }
        Ok(Self(args.into()))
    }

    #[track_caller]
    pub fn input<const N: usize>(&self, param: usize) -> Option<In<N>> {
        let spec = self.0[param].tensor()?;
        Some(In(make(|t| {
            let buffer = buffer(t.f.params[param].name, param, spec);
            t.add_buffer(buffer)
        })))
    }

    #[track_caller]
    pub fn output<const N: usize>(&self, param: usize) -> Option<Out<N>> {
        self.input(param).map(Out)
    }

    #[track_caller]
    pub fn scalar<T>(&self, param: usize) -> Scalar<T> {
        let dtype = if matches!(self.0[param], Arg::F32(_)) { DType::F32 } else { DType::I32 };
        Scalar(Tile(make(|t| t.def(Op::Scalar(param), dtype, &[]))), PhantomData)
    }
}

fn check(param: &Param, arg: &Arg<TensorSpec>) -> std::result::Result<(), String> {
    let spec = match (param.role, arg) {
        (Role::F32, Arg::F32(_)) | (Role::I32, Arg::I32(_)) => return Ok(()),
        (Role::F32, _) => return Err("must be an f32".into()),
        (Role::I32, _) => return Err("must be an i32".into()),
        (_, Arg::Tensor(spec)) => spec,
        (_, Arg::Absent) if param.optional => return Ok(()),
        _ => return Err("must be a tensor".into()),
    };
    let dtype = spec.dtype();
    if spec.dims().len() != param.rank {
        Err(format!("is {spec}, but must have {} dimensions", param.rank))
    } else if matches!(dtype, DType::U64 | DType::F64 | DType::Bool) {
        Err(format!("is {dtype}, but kernels take floats and integers of up to 32 bits, and i64"))
    } else if spec.dims().contains(&Extent::Static(0)) {
        Err(format!("is {spec}, which is empty"))
    } else if spec.align() < dtype.size() {
        Err(format!("doesn't begin at a multiple of {} bytes", dtype.size()))
    } else {
        Ok(())
    }
}

fn buffer(name: &'static str, param: usize, spec: &TensorSpec) -> Buffer {
    let dim = |(axis, extent): (usize, &Extent)| match *extent {
        Extent::Static(n) => Size::Static(n),
        Extent::Dynamic(_) => Size::Dim { param, axis },
    };
    let stride = |extent: &Extent| match *extent {
        Extent::Static(n) => Stride::Static(n),
        Extent::Dynamic(multiple) => Stride::Dynamic { multiple: multiple.into(), scale: (1, 1) },
    };
    Buffer {
        name: Some(name),
        home: Home::Param(param),
        dtype: spec.dtype(),
        dims: spec.dims().iter().enumerate().map(dim).collect(),
        strides: spec.strides().iter().map(stride).collect(),
        align: spec.align(),
        wide: spec.is_wide(),
        streams_from: None,
        read_once: false,
    }
}
