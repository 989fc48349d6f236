//! Compares a launch's tensors with those that its manifest expects.

use anyhow::ensure;
use either::Either::{Left, Right};
use indexmap::IndexMap;
use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::support::decode;

use super::{Tensors, find};
use crate::{
    command::{files::TensorFile, manifest::Expect},
    harness::{Failure, HostTensor},
};

/// Floats are widened this many bytes at a time, so that no whole tensor is held in f64.
const DECODED_BYTES: usize = 1 << 16;

/// The expected tensors, each of which has a tensor of its name and shape to be compared with.
pub fn read(expect: &Expect, tensors: &Tensors) -> anyhow::Result<IndexMap<String, HostTensor>> {
    let (file, path) = (TensorFile::open(&expect.file)?, expect.file.display());
    ensure!(file.names().next().is_some(), "{path} has no tensors to compare with");
    let read = |name: &str| {
        let wanted = file.tensor(name)?;
        let tensor = find(tensors, name).map_err(|error| error.context(format!("in {path}")))?;
        let (shape, own) = (&wanted.layout().shape, tensor.shape());
        ensure!(shape == own, "`{name}` has the shape {own:?}, but {shape:?} in {path}");
        Ok((name.to_owned(), wanted))
    };
    file.names().map(read).collect()
}

/// An element. Integers stay whole, since an f64 can't tell large ones apart.
#[derive(Clone, Copy)]
enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    fn all(tensor: &HostTensor) -> impl Iterator<Item = Self> {
        let (dtype, bytes) = (tensor.dtype(), tensor.bytes());
        if dtype.is_float() {
            let pieces = bytes.chunks(DECODED_BYTES);
            return Left(pieces.flat_map(move |piece| decode(dtype, piece)).map(Self::Real));
        }
        Right(bytes.chunks_exact(dtype.size()).map(move |bytes| {
            let bits = bytes.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
            let spare = 64 - 8 * dtype.size();
            match dtype {
                DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                    Self::Whole(((bits << spare) as i64 >> spare).into())
                }
                _ => Self::Whole(bits.into()),
            }
        }))
    }

    fn real(self) -> f64 {
        match self {
            Self::Whole(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    /// Its error divided by the tolerance. A NaN matches only a NaN, and an infinity only itself.
    fn judge(self, wanted: Self, expect: &Expect) -> f64 {
        let (got, want) = (self.real(), wanted.real());
        let error = match (self, wanted) {
            (Self::Whole(got), Self::Whole(want)) => got.abs_diff(want) as f64,
            _ if got == want || got.is_nan() && want.is_nan() => 0.0,
            _ if got.is_finite() && want.is_finite() => (got - want).abs(),
            _ => return f64::INFINITY,
        };
        if error == 0.0 { 0.0 } else { error / (expect.atol + expect.rtol * want.abs()) }
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Whole(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
        }
    }
}

/// The largest error divided by its tolerance. It fails if that is more than 1.
pub fn compare(
    expect: &Expect,
    expected: &IndexMap<String, HostTensor>,
    tensors: &Tensors,
) -> Result<f64, Failure> {
    let (mut worst, mut messages) = (0f64, Vec::new());
    for (name, wanted) in expected {
        let got = HostTensor::download(&tensors[name])?;
        let (mut wrong, mut first) = (0, None);
        for (index, (got, want)) in Number::all(&got).zip(Number::all(wanted)).enumerate() {
            let ratio = got.judge(want, expect);
            worst = worst.max(ratio);
            if ratio > 1.0 {
                wrong += 1;
                first.get_or_insert((index, got, want));
            }
        }
        if let Some((index, got, want)) = first {
            let (shape, count) = (&wanted.layout().shape, wanted.layout().elements());
            let at = (0..shape.len())
                .map(|axis| index / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
            let at = at.format(", ");
            messages.push(format!(
                "{name}[{at}] is {got}, and {want} is wanted; \
                 {wrong} of {count} elements are outside the tolerance"
            ));
            let (own, other) = (tensors[name].dtype(), wanted.dtype());
            if own != other {
                messages.push(format!("`{name}` is {own}, but the expected tensor is {other}"));
            }
        }
    }
    if messages.is_empty() { Ok(worst) } else { Err(Failure::wrong(messages.join("\n"), worst)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::Layout;

    #[test]
    fn fp8_is_compared_by_value_and_not_by_its_bits() {
        let expect = Expect { file: "".into(), rtol: 0.0, atol: 16.0 };
        for (dtype, bytes, error) in [
            (DType::E4M3, [0x7d, 0x7e], 448.0 - 416.0),
            (DType::E4M3, [0x00, 0x80], 0.0),
            (DType::E5M2, [0x3c, 0xbc], 2.0),
            (DType::I8, [0x01, 0xff], 2.0),
        ] {
            let tensor = HostTensor::new(Layout { dtype, shape: vec![2] }, bytes.into());
            let (got, wanted) = Number::all(&tensor).collect_tuple().unwrap();
            assert_eq!(got.judge(wanted, &expect), error / expect.atol, "{dtype} {bytes:?}");
        }
    }
}
