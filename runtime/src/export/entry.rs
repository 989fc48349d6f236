//! One launcher of an export: its sizes, tensors and scalars, and a case for each range of sizes.

use std::collections::BTreeMap;

use itertools::Itertools;
use kdsl::{Arg, DType, MAX_DIM, Options, Role};

use super::{identifier, launches, probe, term::Term};
use crate::{Error, Launch, Recording, Result, Tensor, TensorRole, error::ensure};

/// A launcher takes no more sizes than this, since each multiplies the recordings needed.
const MAX_SIZES: usize = 4;

/// An `f32` or an `i32`.
pub type Scalar = Arg<()>;

/// A value for each of a launcher's sizes and scalars.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Point {
    pub sizes: Vec<usize>,
    pub scalars: Vec<Scalar>,
}

/// A plan's launches at one point.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Recorded {
    /// The inputs, outputs and state, in the launcher's order. Each is a row-major allocation.
    pub tensors: Vec<(String, TensorRole, Tensor)>,
    pub workspace: Tensor,
    /// The bytes at the start of the workspace that must be zeros.
    pub zeroed_bytes: usize,
    pub recording: Recording,
}

pub(super) type Record<'a> = dyn Fn(&Point) -> Result<Recorded> + 'a;

/// A launcher that is being put together.
pub struct Entry {
    pub(super) sizes: Vec<String>,
    pub(super) scalars: Vec<(String, Scalar)>,
    pub(super) cases: Vec<Case>,
    /// The tensors, still without their dimensions.
    tensors: Vec<Port>,
    /// Their shapes at each point that was recorded.
    shapes: BTreeMap<Vec<usize>, Vec<Vec<usize>>>,
}

/// A tensor parameter of the launcher.
#[derive(Clone, PartialEq)]
pub(super) struct Port {
    pub name: String,
    pub role: TensorRole,
    pub dtype: DType,
    pub dims: Vec<Term>,
    /// Whether it is an output that a kernel takes as its counter.
    pub starts_as_zeros: bool,
}

/// One branch of the launcher: the launches for some ranges of the sizes.
#[derive(Clone)]
pub(super) struct Case {
    /// The least and the most of each size.
    pub ranges: Vec<(usize, usize)>,
    /// What else its kernels need of the sizes, in C.
    pub conditions: Vec<String>,
    /// Each launch, and the C for all that `KDSL_LAUNCH` takes after the kernel.
    pub launches: Vec<(Launch, String)>,
    pub workspace_bytes: usize,
    pub zeroed_bytes: usize,
    pub options: Options,
    /// The inputs that dependent launches read as weights, before the previous kernel has ended.
    pub early: Vec<String>,
}

impl Port {
    /// The launcher's parameter.
    pub fn parameter(&self) -> String {
        let side = match self.role {
            TensorRole::Input => "in",
            TensorRole::State => "inout",
            _ => "out",
        };
        format!("{side}_{}", self.name)
    }
}

impl Entry {
    /// A launcher that takes these sizes and these scalars, each of which has a typical value.
    pub fn new(sizes: &[&str], scalars: &[(&str, Scalar)]) -> Result<Self> {
        ensure!(sizes.len() <= MAX_SIZES, Limit, "an export takes at most {MAX_SIZES} sizes");
        let scalars = scalars.iter().unique_by(|scalar| scalar.0);
        Ok(Self {
            sizes: sizes.iter().map(|name| identifier(name)).try_collect()?,
            scalars: scalars
                .map(|&(name, value)| identifier(name).map(|n| (n, value)))
                .try_collect()?,
            cases: Vec::new(),
            tensors: Vec::new(),
            shapes: BTreeMap::new(),
        })
    }

    /// Adds the plan for an inclusive range of each size. Where a range has several values,
    /// `record` is called with a few of them, and must launch the same kernels with that size as a
    /// dynamic dimension.
    pub fn add(&mut self, ranges: &[(usize, usize)], record: &Record) -> Result<()> {
        let most = ranges.iter().map(|range| range.1).max().unwrap_or(0);
        ensure!(
            most <= i32::MAX as usize,
            Limit,
            "a size of {most} is past the limit of {}",
            i32::MAX
        );
        let is_point = ranges.iter().all(|range| range.0 == range.1);
        let scalars = self.scalars.iter().map(|scalar| scalar.1).collect();
        let least = Point { sizes: ranges.iter().map(|range| range.0).collect(), scalars };
        let samples = match is_point {
            true => {
                ensure!(
                    !self.shapes.contains_key(&least.sizes),
                    Invalid,
                    "the export already has a plan for this size"
                );
                vec![(least.sizes.clone(), record(&least)?)]
            }
            false => probe::samples(ranges, &least.scalars, record)?,
        };
        samples.iter().try_for_each(|(sizes, recorded)| self.note(sizes, recorded))?;
        let (first, recorded) = &samples[0];
        let point = Point { sizes: first.clone(), ..least };
        let passed = probe::scalars(&self.scalars, &point, recorded, record)?;
        let names = self.c_sizes();
        let writer = launches::Writer { sizes: &names, ports: &self.tensors, scalars: &passed };
        let cases = match is_point {
            true => vec![writer.at_point(first, recorded)?],
            false => writer.over_ranges(ranges, &samples)?,
        };
        self.cases.extend(cases);
        Ok(())
    }

    /// The launcher's parameters for the sizes.
    pub(super) fn c_sizes(&self) -> Vec<String> {
        self.sizes.iter().map(|name| format!("dim_{name}")).collect()
    }

    /// The tensors that all cases share.
    pub(super) fn ports(&self) -> Result<Vec<Port>> {
        let ports = self.tensors.iter().enumerate().map(|(index, port)| {
            let rank = self.shapes.values().next().map_or(0, |shapes| shapes[index].len());
            let dims = (0..rank).map(|axis| {
                let samples = self.shapes.iter().map(|(at, shapes)| (&**at, shapes[index][axis]));
                Term::fit(&samples.collect_vec()).ok_or_else(|| {
                    Error::Invalid(format!(
                        "this export varies in `{}`, and dimension {axis} of `{}` is not a constant \
                         times some of those; give one value to each size that it depends on",
                        self.sizes.iter().join("`, `"),
                        port.name
                    ))
                })
            });
            Ok(Port { dims: dims.try_collect()?, ..port.clone() })
        });
        ports.collect()
    }

    /// Whether some case is for these sizes.
    pub(super) fn serves(&self, sizes: &[usize]) -> bool {
        let within =
            |case: &Case| case.ranges.iter().zip(sizes).all(|(r, at)| (r.0..=r.1).contains(at));
        sizes.len() == self.sizes.len() && self.cases.iter().any(within)
    }

    /// Notes a recording's shapes. Its tensors' names, dtypes and ranks must match earlier ones.
    fn note(&mut self, sizes: &[usize], recorded: &Recorded) -> Result<()> {
        let mut ports: Vec<Port> = Vec::new();
        for (at, (name, role, tensor)) in recorded.tensors.iter().enumerate() {
            let name = identifier(name)?;
            ensure!(
                tensor.is_contiguous()
                    && tensor.size_in_bytes() == tensor.storage.bytes
                    && ports.iter().all(|other| other.name != name)
                    && self.scalars.iter().all(|other| other.0 != name)
                    && !recorded.tensors[..at].iter().any(|other| other.2.shares_storage(tensor)),
                Invalid,
                "`{name}` must have a name and a row-major allocation of its own to be exported"
            );
            let (role, starts_as_zeros) = first_use(&recorded.recording, *role, tensor);
            ports.push(Port {
                name,
                role,
                dtype: tensor.dtype(),
                dims: Vec::new(),
                starts_as_zeros,
            });
        }
        let has = |is_it: fn(TensorRole) -> bool| ports.iter().any(|port| is_it(port.role));
        ensure!(
            has(|role| role != TensorRole::Output) && has(|role| role != TensorRole::Input),
            Invalid,
            "an export needs at least one tensor that it reads, and one that it writes"
        );
        let shapes = recorded.tensors.iter().map(|port| port.2.shape().to_vec()).collect_vec();
        let signature = |ports: &[Port], shapes: &[Vec<usize>]| {
            let each = ports.iter().zip(shapes);
            each.map(|(p, shape)| {
                (p.name.clone(), p.dtype, p.role == TensorRole::Input, shape.len())
            })
            .collect_vec()
        };
        match self.shapes.values().next() {
            None => self.tensors = ports,
            Some(known) if signature(&self.tensors, known) != signature(&ports, &shapes) => {
                let message =
                    "an export's tensors must have the same names, dtypes and ranks at every size";
                return Err(Error::Invalid(message.into()));
            }
            // An empty size launches nothing, and so shows nothing of how a tensor is used.
            Some(_) => self.tensors.iter_mut().zip(ports).for_each(|(known, port)| {
                known.starts_as_zeros |= port.starts_as_zeros;
                if port.role == TensorRole::State {
                    known.role = port.role;
                }
            }),
        }
        self.shapes.insert(sizes.into(), shapes);
        Ok(())
    }
}

/// An output's role by the first launch that takes it, and whether it must start as zeros.
fn first_use(recording: &Recording, role: TensorRole, tensor: &Tensor) -> (TensorRole, bool) {
    let uses = recording.launches().filter_map(|launch| Some((launch, launch.program()?)));
    let mut uses = uses.flat_map(|(launch, program)| {
        let params = itertools::izip!(launch.args(), program.params, &program.effects);
        params.filter(|(arg, ..)| arg.tensor().is_some_and(|view| view.shares_storage(tensor)))
    });
    match uses.next().filter(|(_, param, _)| role == TensorRole::Output && param.role == Role::Out)
    {
        Some((.., effect)) if effect.is_counter => (role, true),
        Some((.., effect)) if effect.is_read_first => (TensorRole::State, false),
        _ => (role, false),
    }
}

/// Whether a range has no upper end, other than the limit on any dimension.
pub(super) fn is_open(range: (usize, usize)) -> bool {
    range.0 < range.1 && range.1 >= MAX_DIM
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_sizes_or_too_large_a_one_are_refused() {
        let error = Entry::new(&["a", "b", "c", "d", "e"], &[]).map(drop).unwrap_err();
        assert_eq!(error.to_string(), "an export takes at most 4 sizes");
        let mut entry = Entry::new(&["a"], &[]).unwrap();
        let error = entry.add(&[(1, 1 << 31)], &|_| panic!("nothing is recorded")).unwrap_err();
        assert_eq!(error.to_string(), "a size of 2147483648 is past the limit of 2147483647");
    }
}
