//! The C for the launches of one case, with its sizes and scalars by name.

use std::collections::HashMap;

use itertools::Itertools;
use kdsl::{Arg, Extent, MAX_DIM, Program, Role, Size, Slot, TensorMap};

use super::{
    entry::{Case, Port, Recorded, Scalar},
    probe::{Sample, bits},
    term::Term,
};
use crate::{Error, Launch, Result, Tensor, queue::Step};

/// A placeholder for the offset of a case's part of the workspace.
pub(super) const WORKSPACE: &str = "@workspace@";

/// Reads a number from a DSL kernel's arguments.
type Read<'a> = &'a dyn Fn(&[Arg<Tensor>]) -> usize;
/// Given a launch's index and a [`Read`], expresses that number in terms of the launcher's sizes.
type Symbolic<'a> = &'a dyn Fn(usize, Read) -> Result<Term>;

pub(super) struct Writer<'a> {
    pub sizes: &'a [String],
    pub ports: &'a [Port],
    /// The scalar that each `(launch, parameter)` is given, where it is an argument.
    pub scalars: &'a HashMap<(usize, usize), (String, Scalar)>,
}

impl Writer<'_> {
    /// The case for one value of each size. A number that equals a size is written as that size's
    /// name, so that cases which share a kernel get the same C and can be merged.
    pub fn at_point(&self, point: &[usize], recorded: &Recorded) -> Result<Case> {
        let launches = recorded.recording.launches().collect_vec();
        let symbolic = |launch: usize, read: Read| {
            let value = read(launches[launch].args());
            let size = point.iter().position(|&size| size == value);
            Ok(size.map_or(Term::constant(value), |at| Term { constant: 1, sizes: vec![at] }))
        };
        self.case(point.iter().map(|&size| (size, size)).collect(), recorded, &symbolic, false)
    }

    /// A case for each distinct set of kernels among the samples, under the conditions that those
    /// were compiled for.
    pub fn over_ranges(&self, ranges: &[(usize, usize)], samples: &[Sample]) -> Result<Vec<Case>> {
        let varying = self.sizes.iter().zip(ranges).filter(|(_, range)| range.0 < range.1);
        let varying = varying.map(|(name, _)| format!("`{}`", &name["dim_".len()..])).join(" or ");
        let refusal = |what: &str| {
            Error::Invalid(format!("{what} with {varying}, so list the values to export"))
        };
        if !samples.iter().map(|sample| sample.1.workspace.size_in_bytes()).all_equal() {
            return Err(refusal("the workspace grows"));
        }
        if !samples.iter().map(|sample| fixed_parts(&sample.1)).all_equal() {
            return Err(refusal("the kernels, or the constants that they are given, change"));
        }
        let all = samples
            .iter()
            .map(|(at, of)| (at, of.recording.launches().collect_vec()))
            .collect_vec();
        let symbolic = |launch: usize, read: Read| {
            let values = all.iter().map(|(at, launches)| (&***at, read(launches[launch].args())));
            let what = format!("an argument of `{}` doesn't scale", all[0].1[launch].entry());
            Term::fit(&values.collect_vec()).ok_or_else(|| refusal(&what))
        };
        // A kernel is never launched with an empty tensor.
        let filled = self.sizes.iter().zip(ranges).filter(|(_, range)| range.0 == 0 && range.1 > 0);
        let filled = filled.map(|(size, _)| format!("{size} > 0")).collect_vec();
        let mut cases: Vec<(String, Case)> = Vec::new();
        for (_, recorded) in samples {
            let (kernels, mut case) = (
                recorded.recording.version(),
                self.case(ranges.into(), recorded, &symbolic, true)?,
            );
            case.conditions.splice(..0, filled.iter().cloned());
            // Two compile keys may give the same source, which then serves the wider of them.
            let covers =
                |a: &Case, b: &Case| a.conditions.iter().all(|one| b.conditions.contains(one));
            if !cases.iter().any(|known| known.0 == kernels && covers(&known.1, &case)) {
                let is_covered =
                    |known: &(String, Case)| known.0 == kernels && covers(&case, &known.1);
                let place = cases.iter().position(is_covered).unwrap_or(cases.len());
                cases.retain(|known| !is_covered(known));
                cases.insert(place, (kernels, case));
            }
        }
        Ok(cases.into_iter().map(|known| known.1).collect())
    }

    fn case(
        &self,
        ranges: Vec<(usize, usize)>,
        recorded: &Recorded,
        symbolic: Symbolic,
        is_guarded: bool,
    ) -> Result<Case> {
        let (mut launches, mut conditions, mut early) = (Vec::new(), Vec::new(), Vec::new());
        let not_dsl = || Error::Invalid("only DSL kernels can be exported".into());
        // The index among the recording's launches, which leave out fences.
        let mut at = 0;
        for step in &recorded.recording.steps {
            let launch = match step {
                Step::Fence(fence) => {
                    // An ordinary launch of one thread. C needs at least one argument to follow.
                    launches.push((fence.clone(), "1, 1, 1, 0, 0, 0, 0, 0".into()));
                    continue;
                }
                Step::Kernel(launch) => launch,
                _ => return Err(not_dsl()),
            };
            let program = launch.program().ok_or_else(not_dsl)?;
            let call = Call { writer: self, recorded, launch, program, at, symbolic };
            launches.push((launch.clone(), call.arguments(is_guarded)?));
            if is_guarded {
                conditions.extend(call.conditions()?);
            }
            let weights =
                launch.tensors().filter(|arg| arg.1 == Role::Weights && launch.grid().dependent);
            early.extend(weights.filter_map(|arg| self.port(recorded, arg.2)).map(Port::parameter));
            at += 1;
        }
        Ok(Case {
            ranges,
            conditions: conditions.into_iter().unique().collect(),
            launches,
            workspace_bytes: recorded.workspace.size_in_bytes(),
            zeroed_bytes: recorded.zeroed_bytes,
            options: recorded.recording.options(),
            early,
        })
    }

    fn port(&self, recorded: &Recorded, view: &Tensor) -> Option<&Port> {
        Some(&self.ports[recorded.tensors.iter().position(|port| port.2.shares_storage(view))?])
    }
}

/// All of a recording that must not depend on a dynamic size.
fn fixed_parts(recorded: &Recorded) -> Vec<String> {
    let launches = recorded.recording.launches().map(|launch| {
        let args = launch.args().iter().map(|arg| match arg {
            Arg::Tensor(view) => {
                let owner = recorded.tensors.iter().position(|port| port.2.shares_storage(view));
                let strides = view.spec().strides().iter().join(",");
                format!("{}/{strides} in {owner:?} at {}", view.spec(), view.byte_offset())
            }
            Arg::I32(_) => String::new(),
            other => format!("{:?}", bits(other.clone().map(drop))),
        });
        format!("{} {}", launch.constexprs(), args.format(" "))
    });
    launches.chain([recorded.recording.steps.len().to_string()]).collect()
}

/// One launch of a DSL kernel.
struct Call<'a> {
    writer: &'a Writer<'a>,
    recorded: &'a Recorded,
    launch: &'a Launch,
    program: &'a Program,
    at: usize,
    symbolic: Symbolic<'a>,
}

impl Call<'_> {
    fn tensor(args: &[Arg<Tensor>], param: usize) -> &Tensor {
        args[param].tensor().expect("a slot's tensor is given")
    }

    fn dim(&self, param: usize, axis: usize) -> Result<Term> {
        (self.symbolic)(self.at, &|args| Self::tensor(args, param).shape()[axis])
    }

    fn stride(&self, param: usize, axis: usize) -> Result<Term> {
        (self.symbolic)(self.at, &|args| Self::tensor(args, param).strides()[axis])
    }

    fn spelled(&self, term: &Term) -> String {
        term.spelled(self.writer.sizes, Some("int64_t"))
    }

    /// With `follows_sizes`, an integer scalar may be computed from them.
    fn arguments(&self, follows_sizes: bool) -> Result<String> {
        let args = self.program.slots.iter().map(|&slot| match slot {
            Slot::Pointer { param } => self.pointer(param),
            Slot::Dim { param, axis } => Ok(self.spelled(&self.dim(param, axis)?)),
            Slot::Stride { param, axis } => Ok(self.spelled(&self.stride(param, axis)?)),
            Slot::Scalar { param } => self.scalar(param, follows_sizes),
            Slot::Map { index } => self.map(&self.program.maps[index]),
            other => {
                Err(Error::Invalid(format!("a kernel that takes {other:?} can't be exported")))
            }
        });
        let args = args.collect::<Result<Vec<_>>>()?.join(", ").replace(" \n", "\n");
        let Program { threads, cluster, shared_bytes, .. } = self.program;
        let (blocks, dependent) =
            (self.blocks()?.join(" * "), u8::from(self.launch.grid().dependent));
        let maps =
            self.program.slots.iter().filter(|slot| matches!(slot, Slot::Map { .. })).count();
        let resident = self.program.persistent.unwrap_or(0);
        Ok(format!(
            "{blocks}, {threads}, {cluster}, {shared_bytes}, {dependent}, {resident}, {maps},\n            {args}"
        ))
    }

    /// TMA only moves elements, so each type goes as the unsigned integer of its size.
    fn map(&self, map: &TensorMap) -> Result<String> {
        let spec = Self::tensor(self.launch.args(), map.param).spec();
        let size = spec.dtype().size();
        let sides = map.sides.iter().map(|&(axis, len)| {
            let (dim, mut stride) = (self.dim(map.param, axis)?, self.stride(map.param, axis)?);
            stride.constant *= size;
            // A dimension of 1 is never stepped along, but its stride must still be a legal one.
            if spec.strides()[axis] == Extent::Static(0) {
                stride = Term::constant(16);
            }
            Ok(format!("{{{}, {}, {len}}}", self.spelled(&dim), self.spelled(&stride)))
        });
        let (sides, address) = (sides.collect::<Result<Vec<_>>>()?, self.pointer(map.param)?);
        let (kind, swizzle, rank) = (size.ilog2(), (map.swizzle / 16).ilog2(), sides.len());
        Ok(format!(
            "\n            KDSL_MAP({address}, {kind}, {swizzle}, {rank}, {})",
            sides.join(", ")
        ))
    }

    /// The factors of the number of blocks.
    fn blocks(&self) -> Result<Vec<String>> {
        let (mut constant, mut factors) = (self.program.cluster, Vec::new());
        for cut in &self.program.grid {
            match cut.extent {
                Size::Static(extent) => constant *= extent.div_ceil(cut.piece),
                Size::Dim { param, axis } => {
                    let dim = self.spelled(&self.dim(param, axis)?);
                    let piece = cut.piece;
                    factors.push(if piece == 1 {
                        dim
                    } else {
                        format!("(({dim} - 1) / {piece} + 1)")
                    });
                }
                other => {
                    return Err(Error::Invalid(format!("a grid of {other:?} can't be exported")));
                }
            }
        }
        factors.extend((constant > 1 || factors.is_empty()).then(|| constant.to_string()));
        Ok(factors)
    }

    /// C conditions on the sizes: the alignments and 32-bit offsets that the kernel was compiled
    /// for, and the limits on dimensions and grids.
    fn conditions(&self) -> Result<Vec<String>> {
        let as_double = |term: &Term| term.spelled(self.writer.sizes, Some("double"));
        let mut conditions = Vec::new();
        for (param, arg) in self.launch.args().iter().enumerate() {
            let Some(spec) = arg.tensor().map(Tensor::spec) else { continue };
            let mut span: Vec<Term> = Vec::new();
            for (axis, &class) in spec.strides().iter().enumerate() {
                let (dim, stride) = (self.dim(param, axis)?, self.stride(param, axis)?);
                if !dim.sizes.is_empty() && (dim.constant, dim.sizes.len()) != (1, 1) {
                    conditions.push(format!("{} <= {MAX_DIM}", as_double(&dim)));
                }
                if let Extent::Dynamic(multiple) = class {
                    let needed = usize::from(multiple) >> stride.constant.trailing_zeros().min(4);
                    let sizes = Term { constant: 1, ..stride.clone() };
                    conditions.extend(
                        (needed > 1).then(|| format!("{} % {needed} == 0", self.spelled(&sizes))),
                    );
                }
                let reach = dim.times(&stride);
                match span.iter_mut().find(|term| term.sizes == reach.sizes) {
                    Some(term) => term.constant += reach.constant,
                    None => span.push(reach),
                }
            }
            if !spec.is_wide() && span.iter().any(|term| !term.sizes.is_empty()) {
                conditions
                    .push(format!("0.0 + {} <= {MAX_DIM}", span.iter().map(as_double).join(" + ")));
            }
        }
        let blocks = self.blocks()?;
        let most = self.program.max_blocks();
        conditions.extend(
            (blocks.len() > 1).then(|| format!("(double){} <= {most}", blocks.join(" * "))),
        );
        Ok(conditions)
    }

    fn pointer(&self, param: usize) -> Result<String> {
        let view = Self::tensor(self.launch.args(), param);
        let (offset, name) = (view.byte_offset(), self.program.params[param].name);
        if self.recorded.workspace.shares_storage(view) {
            return Ok(format!("KDSL_AT(workspace, {WORKSPACE} + {offset})"));
        }
        let port = self.writer.port(self.recorded, view).ok_or_else(|| {
            Error::Invalid(format!("`{name}` is not part of an input, an output or the workspace"))
        })?;
        Ok(format!("KDSL_AT({}, {offset})", port.parameter()))
    }

    fn scalar(&self, param: usize, follows_sizes: bool) -> Result<String> {
        Ok(match (self.writer.scalars.get(&(self.at, param)), &self.launch.args()[param]) {
            (Some((name, Arg::F32(_))), _) => format!("KDSL_FLOAT(arg_{name})"),
            (Some((name, _)), _) => format!("(uint32_t)arg_{name}"),
            (None, Arg::F32(value)) if value.is_finite() => format!("KDSL_FLOAT({value:?}f)"),
            (None, Arg::F32(value)) => format!("{:#x}", value.to_bits()),
            (None, Arg::I32(_)) if follows_sizes => {
                let read = |args: &[Arg<Tensor>]| {
                    bits(args[param].clone().map(drop)).map_or(0, |b| b.1 as usize)
                };
                format!("(uint32_t)({})", self.spelled(&(self.symbolic)(self.at, &read)?))
            }
            (None, Arg::I32(value)) => format!("(uint32_t){value}"),
            _ => unreachable!("a scalar's slot holds a scalar"),
        })
    }
}
