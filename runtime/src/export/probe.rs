//! Finding out how a plan's launches depend on its sizes and scalars, by recording it at a few.
//!
//! A plan is ordinary Rust, so running it is the only way to learn this. The recordings share their
//! traces, so each kernel is traced once.

use std::collections::HashMap;

use itertools::Itertools;
use kdsl::Arg;

use super::entry::{Point, Record, Recorded, Scalar};
use crate::{Error, Result, error::ensure};

/// A large and a small value for each size. They are primes, so no two products are equal.
const PRIMES: [[usize; 4]; 2] = [[101, 103, 107, 109], [3, 5, 7, 11]];
/// A kernel is compiled for strides that are multiples of up to 2⁴ elements.
const ALIGNMENTS: [usize; 5] = [16, 8, 4, 2, 1];

/// A point's sizes, and what was recorded there.
pub(super) type Sample = (Vec<usize>, Recorded);

/// Recordings that between them have every kernel that these ranges need, the fastest first: one
/// for each alignment of the sizes, and the same again where offsets need 64 bits.
pub(super) fn samples(
    ranges: &[(usize, usize)],
    scalars: &[Scalar],
    record: &Record,
) -> Result<Vec<Sample>> {
    let sample = |size: &dyn Fn(usize) -> usize| -> Result<Sample> {
        let sizes = ranges.iter().enumerate();
        let sizes = sizes.map(|(at, &(least, most))| if least < most { size(at) } else { least });
        let point = Point { sizes: sizes.collect(), scalars: scalars.into() };
        record(&point).map(|recorded| (point.sizes, recorded))
    };
    let choices = |&(least, most): &(usize, usize)| &ALIGNMENTS[if least < most { 0 } else { 4 }..];
    let alignments = ranges.iter().map(choices).multi_cartesian_product();
    let alignments =
        alignments.sorted_by_key(|of| usize::MAX - of.iter().copied().product::<usize>());
    let alignments = alignments.collect_vec();

    let mut samples: Vec<_> =
        alignments.iter().map(|of| sample(&|at| PRIMES[0][at] * of[at])).try_collect()?;
    // Few elements are where a plan is likeliest to take another path.
    samples.extend([sample(&|at| PRIMES[1][at])?, sample(&|_| 1)?]);
    let large = (8..=30).rev().find_map(|power| {
        let at_scale =
            |of: &Vec<&usize>| sample(&|at| (1 << power).min(ranges[at].1) / 32 * 32 + of[at]);
        alignments.iter().map(at_scale).collect::<Result<Vec<_>>>().ok()
    });
    samples.extend(large.into_iter().flatten());
    Ok(samples)
}

/// The launcher's scalar that each `(launch, parameter)` is given, for those that are given one.
pub(super) fn scalars(
    scalars: &[(String, Scalar)],
    point: &Point,
    recorded: &Recorded,
    record: &Record,
) -> Result<HashMap<(usize, usize), (String, Scalar)>> {
    let mut passed = HashMap::new();
    for (index, (name, value)) in scalars.iter().enumerate() {
        let mut moved = point.clone();
        moved.scalars[index] = match *value {
            Arg::F32(value) => Arg::F32(if value == 0.375 { 0.625 } else { 0.375 }),
            Arg::I32(value) => Arg::I32(if value == 3 { 5 } else { 3 }),
            _ => return Err(Error::Invalid(format!("`{name}` is not a scalar"))),
        };
        let other = record(&moved)?;
        let kernels =
            |of: &Recorded| of.recording.launches().map(|l| l.code.0.digest.clone()).collect_vec();
        ensure!(
            kernels(recorded) == kernels(&other),
            Invalid,
            "`{name}` can't be an argument, since the kernels that are launched depend on it"
        );
        for (at, (launch, other)) in
            recorded.recording.launches().zip(other.recording.launches()).enumerate()
        {
            for (param, args) in launch.args().iter().zip(other.args()).enumerate() {
                let [before, after] = [args.0, args.1].map(|arg| arg.clone().map(drop));
                if bits(before) == bits(after) {
                    continue;
                }
                ensure!(
                    [before, after].map(bits) == [*value, moved.scalars[index]].map(bits),
                    Invalid,
                    "`{name}` can't be an argument, since `{}` is passed a value that is computed \
                     from it; pass it as it is, and compute that in the kernel",
                    launch.entry()
                );
                passed.insert((at, param), (name.clone(), *value));
            }
        }
    }
    Ok(passed)
}

/// Whether a scalar is a float, and its bits. Unlike the value, this is equal to itself for a NaN.
pub(super) fn bits(scalar: Scalar) -> Option<(bool, u32)> {
    match scalar {
        Arg::F32(value) => Some((true, value.to_bits())),
        Arg::I32(value) => Some((false, value.cast_unsigned())),
        _ => None,
    }
}
