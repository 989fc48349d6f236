//! One kernel as source for a project that doesn't use kdsl.

use itertools::Itertools;
use kdsl::{Arg, DType, Kernel, MAX_DIM, Role, Target};

use super::{Workbench, roles::is_workspace};
use crate::{
    Error, Export, Result, Tensor, TensorRole,
    export::support::{Entry, Point, Recorded, Traces},
};

/// Each part of the workspace begins on a GPU's cache line.
const LINE: usize = 128;

impl<'a, K: Kernel, const N: usize> Workbench<'a, K, N> {
    /// Makes a scalar an argument of the export. Any other keeps the value that it has in the call.
    pub fn argument(mut self, scalar: &'a str) -> Self {
        self.arguments.push(scalar);
        self
    }

    /// The kernel as source for a project that doesn't use kdsl, for row-major tensors of the
    /// call's shapes. [`Export::write`] writes it.
    ///
    /// The launcher takes a size for each distinct length among the call's dynamic dimensions, and
    /// serves any value of it. So dimensions that vary independently must differ in the call.
    pub fn export(&self, target: Target) -> Result<Export> {
        let lengths = self.dynamic_dims().unique_by(|dim| dim.1).collect_vec();
        let any = vec![(1, MAX_DIM); lengths.len()];
        self.export_ranges(target, &lengths, [any])
    }

    /// The same for a call whose dynamic dimensions all stand for one size, of which the launcher
    /// serves only these values.
    pub fn export_sizes(
        &self,
        target: Target,
        sizes: impl IntoIterator<Item = usize>,
    ) -> Result<Export> {
        let lengths = || self.dynamic_dims().map(|dim| dim.1);
        let length = lengths().all_equal_value().map_err(|_| {
            Error::Invalid(format!(
                "these are the values of one size, so the call's dynamic dimensions must be equal, \
                 not {:?}; `export` takes several",
                lengths().collect_vec()
            ))
        })?;
        let points = sizes.into_iter().map(|size| vec![(size, size)]);
        self.export_ranges(target, &[("size".into(), length)], points)
    }

    /// Each one's name, as in `x_0`, and its length in the call.
    fn dynamic_dims(&self) -> impl Iterator<Item = (String, usize)> {
        self.tensors().flat_map(|(param, tensor)| {
            dynamic_axes(tensor)
                .map(|axis| (format!("{}_{axis}", param.name), tensor.shape()[axis]))
        })
    }

    fn export_ranges(
        &self,
        target: Target,
        sizes: &[(String, usize)],
        ranges: impl IntoIterator<Item = Vec<(usize, usize)>>,
    ) -> Result<Export> {
        let positions: Vec<_> =
            self.arguments.iter().map(|name| self.scalar(name)).try_collect()?;
        let scalars = self.arguments.iter().zip(&positions);
        let scalars =
            scalars.map(|(&name, &at)| (name, self.call.args[at].map(drop))).collect_vec();
        let names = sizes.iter().map(|size| &*size.0).collect_vec();
        // A counter moves to the workspace only when asked to, since that changes the launcher.
        let roles = self.tensors().zip(self.roles(|_, _| true)?).map(|((param, _), role)| {
            let stays = role == TensorRole::Counter && self.declared(param.name).is_none();
            if stays { TensorRole::Output } else { role }
        });
        let (roles, traces) = (roles.collect_vec(), Traces::default());
        let record = |point: &Point| {
            let length =
                |own| point.sizes[sizes.iter().position(|size| size.1 == own).unwrap_or(0)];
            let (tensors, workspace, zeroed_bytes) = self.phantoms(&roles, length)?;
            let mut call = self.call.clone();
            for (&at, value) in positions.iter().zip(&point.scalars) {
                call.args[at] = value.map(|()| unreachable!("a scalar has no tensor"));
            }
            let recording =
                traces.record(self.options(target), |queue| self.launch(queue, call, &tensors))?;
            let named = itertools::izip!(self.tensors(), &roles, tensors);
            let ports = named.filter(|named| !is_workspace(*named.1));
            let ports = ports.sorted_by_key(|((param, _), ..)| param.role == Role::Out);
            let tensors =
                ports.map(|((param, _), &role, tensor)| (param.name.into(), role, tensor));
            Ok(Recorded { tensors: tensors.collect(), workspace, zeroed_bytes, recording })
        };
        let mut entry = Entry::new(&names, &scalars)?;
        ranges.into_iter().try_for_each(|ranges| entry.add(&ranges, &record))?;
        Export::of(K::NAME, entry)
    }

    fn scalar(&self, name: &str) -> Result<usize> {
        let is_scalar = |at: &usize| matches!(self.call.args[*at], Arg::F32(_) | Arg::I32(_));
        let found = (0..N).filter(is_scalar).find(|&at| K::PARAMS[at].name == name);
        found.ok_or_else(|| Error::Invalid(format!("`{}` has no scalar `{name}`", K::NAME)))
    }

    /// Returns phantoms of the call's tensors with each dynamic dimension mapped through `length`,
    /// a workspace that holds the counters and then the scratch, and the counters' size in bytes.
    fn phantoms(
        &self,
        roles: &[TensorRole],
        length: impl Fn(usize) -> usize,
    ) -> Result<(Vec<Tensor>, Tensor, usize)> {
        let phantoms = self.tensors().map(|(_, tensor)| {
            let mut shape = tensor.shape().to_vec();
            dynamic_axes(tensor).for_each(|axis| shape[axis] = length(shape[axis]));
            Tensor::phantom(tensor.dtype(), &shape)
        });
        let mut phantoms: Vec<_> = phantoms.try_collect()?;
        let padded = |tensor: &Tensor| tensor.size_in_bytes().next_multiple_of(LINE);
        let bytes_of = |role| -> usize {
            phantoms
                .iter()
                .zip(roles)
                .filter(|pair| *pair.1 == role)
                .map(|pair| padded(pair.0))
                .sum()
        };
        let (zeroed, scratch) = (bytes_of(TensorRole::Counter), bytes_of(TensorRole::Scratch));
        let (workspace, mut next) = (Tensor::phantom(DType::U8, &[zeroed + scratch])?, [0, zeroed]);
        for (phantom, &role, (_, own)) in itertools::izip!(&mut phantoms, roles, self.tensors()) {
            if is_workspace(role) {
                let offset = &mut next[usize::from(role == TensorRole::Scratch)];
                *phantom = workspace.carve(*offset, phantom.dtype(), phantom.shape())?;
                *offset += padded(phantom);
            }
            phantom.layout.dynamic_dims = own.layout.dynamic_dims;
            phantom.layout.dynamic_strides = own.layout.dynamic_strides;
        }
        Ok((phantoms, workspace, zeroed))
    }
}

fn dynamic_axes(tensor: &Tensor) -> impl Iterator<Item = usize> {
    (0..tensor.rank()).filter(|axis| tensor.layout.dynamic_dims >> axis & 1 == 1)
}
