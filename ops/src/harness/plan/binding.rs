//! The checks of each launch's tensors, worked out once from the declaration.

use std::{fmt::Display, ops::RangeInclusive};

use itertools::Itertools;
use kdsl::{DType, MAX_RANK};
use kdsl_runtime::{Tensor, support::Borrowed};
use smallvec::SmallVec;

use super::check_workspace;
use crate::harness::{
    Error, FLOATS, Op, Param, Parameter, Port, Result, Value,
    declare::{Binding, Kind, check_broadcast, size, wrong_word},
};

/// A view of each declared tensor that was given. Even the ladder's stay off the heap.
pub(super) type Views<'a> = SmallVec<[Option<Borrowed<'a>>; 24]>;

/// The value of each size that a launch gives, once a tensor has shown it.
type Sizes = [Option<usize>; MAX_SIZES];

const MAX_SIZES: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Rules {
    /// For each declared tensor; `None` where the operator lacks it with these parameters.
    rules: Vec<(&'static str, Option<Rule>)>,
    sizes: Vec<Size>,
    /// What `pack` takes.
    unpacked: Vec<Rule>,
}

/// A size that a launch gives.
#[derive(Clone, Debug)]
struct Size {
    param: &'static Param,
    planned: usize,
    allowed: RangeInclusive<usize>,
}

#[derive(Clone, Debug)]
struct Rule {
    port: &'static Port,
    dtypes: SmallVec<[DType; 3]>,
    dims: SmallVec<[Dim; MAX_RANK]>,
    /// Whether the tensor itself says which of them it is.
    is_left_to_launch: bool,
    flattens: bool,
    /// A bit for each dimension that has a size which a launch gives.
    dynamic: u8,
    /// The tensor that a broadcast one follows, and the input that an output may be.
    leader: Option<usize>,
    in_place: Option<usize>,
    is_packed: bool,
}

/// A constant, times some of the sizes that a launch gives.
#[derive(Clone, Debug)]
struct Dim {
    constant: usize,
    sizes: SmallVec<[u8; 4]>,
}

impl Rules {
    pub fn new<O: Op>(op: &O, packed_bytes: impl Fn(&str) -> usize) -> Result<Self> {
        let (signature, value) = (O::signature(), |name: &str| op.value(name));
        let given = signature
            .params
            .iter()
            .filter(|p| p.kind == Kind::Size && p.binding != Binding::Planned);
        let sizes = given.filter_map(|param| {
            let planned = usize::read(value(param.name)?);
            let most =
                if param.binding == Binding::UpTo { planned } else { param.limits[1] as usize };
            Some(Size { param, planned, allowed: param.limits[0] as usize..=most })
        });
        let mut all = Self { rules: Vec::new(), sizes: sizes.collect(), unpacked: Vec::new() };
        if all.sizes.len() > MAX_SIZES {
            return Err(Error::Limit(format!("an operator has at most {MAX_SIZES} dynamic sizes")));
        }
        for name in signature.fields() {
            let port =
                signature.tensors.iter().find(|port| port.name == name && port.exists(value));
            let mut rule = port.map(|port| all.rule(op, port)).transpose()?;
            let packed_bytes = port.filter(|port| port.is_packed).map_or(0, |_| packed_bytes(name));
            if let Some(rule) = rule.as_mut().filter(|_| packed_bytes > 0) {
                all.unpacked.push(rule.clone());
                let dims =
                    [Dim { constant: packed_bytes, sizes: SmallVec::new() }].into_iter().collect();
                *rule = Rule {
                    dtypes: [DType::U8][..].into(),
                    dims,
                    is_packed: true,
                    dynamic: 0,
                    ..rule.clone()
                };
            }
            all.rules.push((name, rule));
        }
        Ok(all)
    }

    fn rule<O: Op>(&self, op: &O, port: &'static Port) -> Result<Rule> {
        let (signature, value) = (O::signature(), |name: &str| op.value(name));
        let dtypes = match signature.param(port.dtype) {
            _ if port.takes_any_float => FLOATS.into(),
            Some(param) if value(param.name).is_none() => param.allowed(&value),
            _ => vec![port.stored_dtype(value(port.dtype)).name()],
        };
        let dims = port.factors().map(|factors| {
            let position =
                |factor: &str| self.sizes.iter().position(|size| size.param.name == factor);
            let fixed = factors.clone().filter(|factor| position(factor).is_none());
            let sizes = factors.filter_map(position).map(|at| at as u8).collect();
            Dim {
                constant: fixed.map(|factor| size(factor, &value)).fold(1, usize::saturating_mul),
                sizes,
            }
        });
        let mut dims: SmallVec<[Dim; MAX_RANK]> = dims.collect();
        let mut constants = dims.iter().map(|dim| dim.constant).collect_vec();
        op.adjust(port.name, &mut constants)?;
        dims.iter_mut().zip(constants).for_each(|(dim, constant)| dim.constant = constant);
        let field = |name: &str| signature.fields().position(|field| field == name);
        let leader = signature.tensors.iter().find(|other| other.dims.first() == port.dims.first());
        Ok(Rule {
            port,
            dtypes: dtypes.into_iter().filter_map(|word| word.parse().ok()).unique().collect(),
            is_left_to_launch: signature.param(port.dtype).is_some() && value(port.dtype).is_none(),
            flattens: port.flattens(),
            dynamic: dims
                .iter()
                .rev()
                .fold(0, |bits, dim| bits << 1 | u8::from(!dim.sizes.is_empty())),
            dims,
            leader: leader.filter(|_| port.is_broadcast).and_then(|leader| field(leader.name)),
            in_place: port.in_place.and_then(field),
            is_packed: false,
        })
    }

    /// Checks each tensor, and adds its flattened view. Says whether the sizes are the plan's own.
    #[inline]
    pub fn bind<'a>(
        &self,
        tensor: impl Fn(usize) -> Option<&'a Tensor>,
        views: &mut Views<'a>,
    ) -> Result<bool> {
        let mut sizes = Sizes::default();
        for (at, (name, rule)) in self.rules.iter().enumerate() {
            views.push(tensor(at).map(Borrowed::new));
            match (rule, &mut views[at]) {
                (Some(rule), Some(view)) => {
                    let leader =
                        rule.leader.and_then(|at| Some((self.rules[at].0, tensor(at)?.shape())));
                    self.fit(rule, view, leader, &mut sizes)?;
                }
                (Some(rule), None) if !rule.port.is_optional => {
                    return Err(Error::Invalid(format!("`{name}` is needed")));
                }
                (None, Some(_)) => {
                    return Err(Error::Invalid(format!("this plan takes no `{name}`")));
                }
                (_, None) => {}
            }
        }
        Ok(self
            .sizes
            .iter()
            .zip(sizes)
            .all(|(size, given)| given.is_none_or(|given| given == size.planned)))
    }

    #[inline]
    fn fit(
        &self,
        rule: &Rule,
        view: &mut Borrowed,
        leader: Option<(&str, &[usize])>,
        sizes: &mut Sizes,
    ) -> Result<()> {
        let (name, rank) = (rule.port.name, rule.dims.len());
        let leading =
            (view.rank() + 1).checked_sub(rank).filter(|&leading| leading == 1 || rule.flattens);
        let Some(leading) = leading.filter(|_| rule.dtypes.contains(&view.dtype())) else {
            return Err(self.misfit(rule, view, sizes));
        };
        let (rows, rest) = view.shape().split_at(leading);
        let rows = rows.iter().product();
        let dims = rule.dims.iter().zip(std::iter::once(&rows).chain(rest));
        for (dim, &given) in dims.skip(usize::from(leader.is_some())) {
            if !self.learn(name, dim, given, sizes)? {
                return Err(self.misfit(rule, view, sizes));
            }
        }
        if let Some(leader) = leader {
            check_broadcast((name, view.shape()), leader, rank)?;
        }
        if leading == 1 { Ok(()) } else { flatten(rule, view) }
    }

    /// Whether `given` fits the dimension. The first to have an unknown size sets it.
    #[inline]
    fn learn(&self, tensor: &str, dim: &Dim, given: usize, sizes: &mut Sizes) -> Result<bool> {
        let (mut known, mut unknown) = (dim.constant, None);
        for &at in &dim.sizes {
            match (sizes[usize::from(at)], unknown) {
                (Some(size), _) => known = known.saturating_mul(size),
                (None, None) => unknown = Some(usize::from(at)),
                (None, Some(_)) => {
                    let size = self.sizes[usize::from(at)].param.name;
                    return Err(Error::Invalid(format!(
                        "no tensor before `{tensor}` shows `{size}`"
                    )));
                }
            }
        }
        let Some(at) = unknown.filter(|_| known > 0) else { return Ok(known == given) };
        let (size, Size { param, planned, allowed }) =
            (if known == 1 { given } else { given / known }, &self.sizes[at]);
        if !allowed.contains(&size) {
            param.check_number(Value::Size(size))?;
            let message =
                format!("`{tensor}` has {size} rows, but the plan is for up to {planned}");
            return Err(Error::Invalid(message));
        }
        sizes[at] = Some(size);
        Ok(size * known == given)
    }

    #[cold]
    fn misfit(&self, rule: &Rule, tensor: &Tensor, sizes: &Sizes) -> Error {
        let name = rule.port.name;
        let dtype = match rule.dtypes[..] {
            _ if rule.is_packed => return not_packed(name, tensor, rule.dims[0].constant),
            [only] if !rule.is_left_to_launch => only,
            _ if rule.dtypes.contains(&tensor.dtype()) => tensor.dtype(),
            _ => return wrong_word(name, tensor.dtype(), &rule.dtypes),
        };
        let known = |dim: &Dim| {
            dim.sizes.iter().try_fold(dim.constant, |size, &at| {
                Some(size.saturating_mul(sizes[usize::from(at)]?))
            })
        };
        let dims = rule.dims.iter().zip(rule.port.dims);
        let mut dims = dims
            .map(|(dim, &text)| known(dim).map_or(text.into(), |size| size.to_string()))
            .collect_vec();
        let ends_well = rule.dims[1..]
            .iter()
            .rev()
            .zip(tensor.shape().iter().rev())
            .all(|(dim, &given)| known(dim) == Some(given));
        // The number of rows is beside the point while the rest is wrong.
        if rule.flattens && (!ends_well || rule.leader.is_some() || known(&rule.dims[0]).is_none())
        {
            dims[0] = "..".into();
        }
        Error::Invalid(format!("`{name}` is {tensor}, but should be {dtype}[{}]", dims.join(", ")))
    }

    /// Refuses a written tensor or a workspace that overlaps another tensor. The runtime sees to that
    /// only within a launch, and one launch's outputs may be the next one's inputs.
    #[inline]
    pub fn check_apart(
        &self,
        views: &Views,
        workspace: Option<&Tensor>,
        bytes: usize,
    ) -> Result<()> {
        let tensors = || {
            let all = self.rules.iter().zip(views).enumerate();
            all.filter_map(|(at, ((_, rule), view))| Some((at, rule.as_ref()?, view.as_deref()?)))
        };
        for (at, rule, written) in tensors().filter(|tensor| tensor.1.port.is_output()) {
            let is_other = |other: usize, of: &Rule| {
                (other < at || !of.port.is_output()) && Some(other) != rule.in_place
            };
            if let Some((_, other, _)) =
                tensors().find(|of| is_other(of.0, of.1) && written.may_overlap(of.2))
            {
                return Err(overlap(rule.port.name, other.port.name));
            }
        }
        if bytes > 0 {
            let workspace = check_workspace(workspace, bytes)?;
            // What follows its first `bytes` may hold other tensors.
            for (_, other, view) in tensors().filter(|tensor| workspace.may_overlap(tensor.2)) {
                if workspace.carve(0, DType::U8, &[bytes])?.may_overlap(view) {
                    return Err(overlap("workspace", other.port.name));
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn make_dynamic(&self, views: &mut Views) {
        for ((_, rule), view) in self.rules.iter().zip(views) {
            if let (Some(rule), Some(view)) = (rule, view) {
                view.make_dynamic(rule.dynamic);
            }
        }
    }

    pub fn packs(&self, name: &str) -> bool {
        self.unpacked.iter().any(|rule| rule.port.name == name)
    }

    /// Refuses what `pack` can't take.
    pub fn check_unpacked(&self, name: &str, weight: &Tensor) -> Result<()> {
        let rule = self.unpacked.iter().find(|rule| rule.port.name == name).ok_or_else(|| {
            Error::Invalid(format!("this plan's `{name}` is launched as it is, unpacked"))
        })?;
        self.fit(rule, &mut Borrowed::new(weight), None, &mut Sizes::default())
    }
}

/// Makes one dimension of a tensor's leading ones.
fn flatten(rule: &Rule, view: &mut Borrowed) -> Result<()> {
    // A view that repeats one sequence has no single stride from row to row.
    if rule.leader.is_some()
        && view.rank() > rule.dims.len()
        && view.shape()[0] > 1
        && view.strides()[0] == 0
    {
        view.select(0, 0)?;
    }
    let leading = view.rank() + 1 - rule.dims.len();
    view.flatten(leading).map_err(|error| Error::Invalid(format!("`{}`: {error}", rule.port.name)))
}

fn overlap(written: &str, other: &str) -> Error {
    Error::Invalid(format!("the output `{written}` overlaps `{other}`"))
}

pub(super) fn not_packed(name: &str, tensor: impl Display, bytes: usize) -> Error {
    Error::Invalid(format!(
        "`{name}` is {tensor}, but should be u8[{bytes}]: the bytes that `pack` fills"
    ))
}
