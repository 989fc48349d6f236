//! A kernel's arguments, as a manifest gives them.

use anyhow::ensure;
use half::{bf16, f16};
use itertools::Itertools;
use kdsl::Role;
use kdsl_runtime::{RawArg, StructArg, Tensor, TensorBox, support::whole_numbers};
use serde::Deserialize;
use serde_json::Value;

use crate::Result;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arg {
    Tensor(String),
    /// A tensor that a dependent launch may read before it waits.
    Weights(String),
    Bool(bool),
    I8(#[serde(deserialize_with = "whole_numbers")] i8),
    U8(#[serde(deserialize_with = "whole_numbers")] u8),
    I16(#[serde(deserialize_with = "whole_numbers")] i16),
    U16(#[serde(deserialize_with = "whole_numbers")] u16),
    I32(#[serde(deserialize_with = "whole_numbers")] i32),
    U32(#[serde(deserialize_with = "whole_numbers")] u32),
    I64(#[serde(deserialize_with = "whole_numbers")] i64),
    U64(#[serde(deserialize_with = "whole_numbers")] u64),
    F16(f64),
    Bf16(f64),
    F32(f32),
    F64(f64),
    Struct(Vec<Arg>),
    TensorMap(Map),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    tensor: String,
    /// From the outermost dimension on.
    #[serde(rename = "box", deserialize_with = "whole_numbers")]
    extents: Vec<usize>,
    #[serde(default, deserialize_with = "whole_numbers")]
    swizzle: usize,
    /// Whether a dependent launch may read the tensor before it waits.
    #[serde(default)]
    weights: bool,
}

impl Arg {
    /// The names of the tensors that it refers to.
    pub fn tensors(&self) -> Vec<&str> {
        match self {
            Self::Tensor(name)
            | Self::Weights(name)
            | Self::TensorMap(Map { tensor: name, .. }) => {
                vec![name]
            }
            Self::Struct(fields) => fields.iter().flat_map(Self::tensors).collect(),
            _ => Vec::new(),
        }
    }
}

/// Refuses a bare value in the list `args`, which is at `path` in the manifest.
pub fn require_types(args: &Value, path: &str) -> anyhow::Result<()> {
    for (index, arg) in args.as_array().into_iter().flatten().enumerate() {
        let path = format!("{path}[{index}]");
        ensure!(
            arg.as_object().is_some_and(|object| object.len() == 1),
            r#"`{path}` needs a type, such as {{"i32": 781}} or {{"tensor": "x"}}; a null pointer is {{"u64": 0}}"#
        );
        require_types(&arg["struct"], &format!("{path}.struct"))?;
    }
    Ok(())
}

/// Gives `take` the arguments as a queue wants them. `tensor` finds a tensor by its name.
pub fn lower<'a, T>(
    args: &[Arg],
    tensor: &dyn Fn(&str) -> Result<&'a Tensor>,
    take: impl FnOnce(&[RawArg<'_>]) -> Result<T>,
) -> Result<T> {
    let structs: Vec<_> = args.iter().map(|arg| structure(arg, tensor)).try_collect()?;
    let lowered = args.iter().zip(&structs).map(|(arg, structure)| {
        Ok(match *arg {
            Arg::Tensor(ref name) => RawArg::Out(name, tensor(name)?),
            Arg::Weights(ref name) => RawArg::Weights(name, tensor(name)?),
            Arg::Bool(value) => RawArg::U8(value.into()),
            Arg::I8(value) => RawArg::U8(value.cast_unsigned()),
            Arg::U8(value) => RawArg::U8(value),
            Arg::I16(value) => RawArg::U16(value.cast_unsigned()),
            Arg::U16(value) => RawArg::U16(value),
            Arg::I32(value) => RawArg::I32(value),
            Arg::U32(value) => RawArg::U32(value),
            Arg::I64(value) => RawArg::I64(value),
            Arg::U64(value) => RawArg::U64(value),
            Arg::F16(value) => RawArg::U16(f16::from_f64(value).to_bits()),
            Arg::Bf16(value) => RawArg::U16(bf16::from_f64(value).to_bits()),
            Arg::F32(value) => RawArg::F32(value),
            Arg::F64(value) => RawArg::F64(value),
            Arg::Struct(_) => RawArg::Struct(structure),
            Arg::TensorMap(Map { tensor: ref name, ref extents, swizzle, weights }) => {
                let role = if weights { Role::Weights } else { Role::Out };
                RawArg::TensorMap(name, role, tensor(name)?, TensorBox::new(extents, swizzle)?)
            }
        })
    });
    take(&lowered.collect::<Result<Vec<_>>>()?)
}

/// The argument's fields, of which only a struct has any.
fn structure<'a>(arg: &Arg, tensor: &dyn Fn(&str) -> Result<&'a Tensor>) -> Result<StructArg> {
    let fields = if let Arg::Struct(fields) = arg { &fields[..] } else { &[] };
    lower(fields, tensor, |fields| Ok(StructArg::new(fields)))
}
