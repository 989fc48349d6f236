//! Holds each launch's tensors to the plan's [`Rules`].
//!
//! This is part of every launch, so its loops are plain and its messages are made out of line.

use std::fmt::Display;

use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::{
    Tensor,
    support::{Borrowed, Footprints},
};

use super::{
    check_workspace,
    rules::{Dim, MAX_SIZES, Rule, Rules, Size},
};
use crate::harness::{
    Error, Result, Value,
    declare::{check_broadcast, wrong_word},
};

/// A view of each declared tensor, if it was given.
type Views<'a> = [Option<Borrowed<'a>>];

/// The value of each size that a launch gives, once a tensor has shown it.
type Sizes = [Option<usize>; MAX_SIZES];

impl Rules {
    /// Checks each tensor and the workspace, and flattens the views. Says whether the sizes are the
    /// plan's own.
    pub fn bind(
        &self,
        views: &mut Views,
        workspace: Option<&Tensor>,
        bytes: usize,
    ) -> Result<bool> {
        let (mut sizes, mut has_leading) = (Sizes::default(), false);
        for ((name, rule), view) in self.rules.iter().zip(&*views) {
            match (rule, view) {
                (Some(rule), Some(view)) => {
                    let leader =
                        rule.leader.and_then(|at| Some((self.rules[at].0, views[at].as_deref()?)));
                    self.fit(rule, view, leader, &mut sizes)?;
                    has_leading |= view.rank() != rule.dims.len();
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
        if has_leading {
            for ((_, rule), view) in self.rules.iter().zip(&mut *views) {
                if let (Some(rule), Some(view)) = (rule, view) {
                    flatten(rule, view)?;
                }
            }
        }
        self.check_apart(views, workspace, bytes)?;
        let mut given = self.sizes.iter().zip(&sizes);
        Ok(given.all(|(size, given)| given.is_none_or(|given| given == size.planned)))
    }

    /// Checks one tensor's dtype and shape. A broadcast one's rows are held to its `leader`'s.
    #[inline(always)]
    fn fit(
        &self,
        rule: &Rule,
        tensor: &Tensor,
        leader: Option<(&str, &Tensor)>,
        sizes: &mut Sizes,
    ) -> Result<()> {
        let (name, shape, rank) = (rule.port.name, tensor.shape(), rule.dims.len());
        let has_rank = shape.len() == rank || (rule.flattens && shape.len() + 1 >= rank);
        if !(has_rank && rule.dtypes.iter().any(|&dtype| dtype == tensor.dtype())) {
            return Err(self.misfit(rule, tensor, sizes));
        }
        let Some((first, others)) = rule.dims.split_first() else { return Ok(()) };
        let (leading, rest) = shape.split_at(shape.len() - others.len());
        let mut fits =
            leader.is_some() || self.learn(name, first, leading.iter().product(), sizes)?;
        for (dim, &given) in others.iter().zip(rest) {
            fits = fits && self.learn(name, dim, given, sizes)?;
        }
        match leader {
            _ if !fits => Err(self.misfit(rule, tensor, sizes)),
            Some((leader, whole)) if !shape.iter().eq(whole.shape()) => {
                check_broadcast((name, shape), (leader, whole.shape()), rank)
            }
            _ => Ok(()),
        }
    }

    /// Whether `given` fits the dimension. The first to have an unknown size sets it.
    #[inline(always)]
    fn learn(&self, tensor: &str, dim: &Dim, given: usize, sizes: &mut Sizes) -> Result<bool> {
        match dim.sizes[..] {
            [] => Ok(dim.constant == given),
            [at] if dim.constant == 1 && sizes[at] == Some(given) => Ok(true),
            _ => self.learn_product(tensor, dim, given, sizes),
        }
    }

    fn learn_product(
        &self,
        tensor: &str,
        dim: &Dim,
        given: usize,
        sizes: &mut Sizes,
    ) -> Result<bool> {
        let (mut known, mut unknown) = (dim.constant, None);
        for &at in &dim.sizes {
            match (sizes[at], unknown) {
                (Some(size), _) => known = known.saturating_mul(size),
                (None, None) => unknown = Some(at),
                (None, Some(_)) => {
                    let size = self.sizes[at].param.name;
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
            [only] if !rule.has_open_dtype => only,
            _ if rule.dtypes.contains(&tensor.dtype()) => tensor.dtype(),
            _ => return wrong_word(name, tensor.dtype(), &rule.dtypes),
        };
        let known = |dim: &Dim| {
            dim.sizes
                .iter()
                .try_fold(dim.constant, |size, &at| Some(size.saturating_mul(sizes[at]?)))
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
    /// only within a kernel, and one kernel's outputs may be the next one's inputs.
    #[inline]
    fn check_apart(&self, views: &Views, workspace: Option<&Tensor>, bytes: usize) -> Result<()> {
        let mut footprints = Footprints::default();
        views.iter().flatten().for_each(|view| footprints.push(view));
        for (at, ((_, rule), view)) in self.rules.iter().zip(views).enumerate() {
            if let (Some(rule), Some(written)) = (rule, view)
                && rule.port.is_output()
                && footprints.meeting(written) > 1
            {
                for (other, of, view) in self.given(views) {
                    // Two outputs are compared once, when the later one's turn comes.
                    let is_compared = other < at || !of.port.is_output();
                    if is_compared && Some(other) != rule.in_place && written.may_overlap(view) {
                        return Err(overlap(rule.port.name, of.port.name));
                    }
                }
            }
        }
        if bytes > 0 {
            let workspace = check_workspace(workspace, bytes)?;
            if footprints.meeting(workspace) > 0 {
                // What follows its first `bytes` may hold other tensors.
                let used = workspace.carve(0, DType::U8, &[bytes])?;
                if let Some((_, of, _)) = self.given(views).find(|of| used.may_overlap(of.2)) {
                    return Err(overlap("workspace", of.port.name));
                }
            }
        }
        Ok(())
    }

    /// The tensors that were given, each with its position and its rule.
    fn given<'a>(
        &'a self,
        views: &'a Views,
    ) -> impl Iterator<Item = (usize, &'a Rule, &'a Tensor)> {
        let all = self.rules.iter().zip(views).enumerate();
        all.filter_map(|(at, ((_, rule), view))| Some((at, rule.as_ref()?, view.as_deref()?)))
    }

    #[inline]
    pub fn make_dynamic(&self, views: &mut Views) {
        for ((_, rule), view) in self.rules.iter().zip(views) {
            if let (Some(rule), Some(view)) = (rule, view) {
                view.make_dynamic(rule.dynamic);
            }
        }
    }

    /// Refuses what `pack` can't take.
    pub fn check_unpacked(&self, name: &str, weight: &Tensor) -> Result<()> {
        let rule = self.unpacked.iter().find(|rule| rule.port.name == name).ok_or_else(|| {
            Error::Invalid(format!("this plan's `{name}` is launched as it is, unpacked"))
        })?;
        self.fit(rule, weight, None, &mut Sizes::default())
    }
}

/// Makes one dimension of a tensor's leading ones.
fn flatten(rule: &Rule, view: &mut Borrowed) -> Result<()> {
    if view.rank() == rule.dims.len() {
        return Ok(());
    }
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
