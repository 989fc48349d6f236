//! Views of tensors and of shared memory, and the loads and stores through them.

use itertools::Itertools;

use super::{Builder, Operand, Result, Rewrite};
use crate::{
    DType, Size,
    ir::{
        Access, Affine, Atom, AxisId, Binary, Buffer, BufferId, Home, Kind, Op, Shared, Stride,
        ValueId,
    },
    program::Equal,
};

/// Placing buffers in shared memory takes time quadratic in their number.
const MAX_BUFFERS: usize = 1024;

impl Builder {
    fn buffer_name(&self, buffer: BufferId) -> &'static str {
        self.f.buffers[buffer].name.unwrap_or("shared memory")
    }

    pub fn dim(&self, buffer: BufferId, axis: usize) -> Result<Size> {
        let dims = &self.f.buffers[buffer].dims;
        let Some(&dim) = dims.get(axis) else {
            let (name, rank) = (self.buffer_name(buffer), dims.len());
            return self
                .invalid(format!("`{name}` has {rank} dimensions, so it has no axis {axis}"));
        };
        Ok(dim)
    }

    pub fn add_buffer(&mut self, buffer: Buffer) -> Result<BufferId> {
        if self.f.buffers.len() >= MAX_BUFFERS {
            return self.limit(format!(
                "the kernel has more tensors, bitcasts and pieces of shared memory than the limit \
                 of {MAX_BUFFERS}; a Rust loop is unrolled, so use `steps` for a long one"
            ));
        }
        Ok(self.f.buffers.push(buffer))
    }

    pub fn view(&mut self, buffer: BufferId, indices: &[Operand]) -> Result<Access> {
        let mut access = Access {
            buffer,
            index: Vec::new(),
            trusted: 0,
            axes: Vec::new(),
            peer: None,
            clamped: None,
            masked: false,
        };
        for (position, &operand) in indices.iter().enumerate() {
            let (dim, operand) = (self.dim(buffer, position)?, operand.signed());
            if let Operand::Axis(axis) = operand {
                self.equate(axis, buffer, position)?;
                access.trusted |= 1 << position;
                access.axes.extend(self.f.axes_of(&self.index(axis)));
                access.index.push(self.index(axis));
                continue;
            }
            let index = self.as_index(operand)?;
            let affine = self.f.affine(index);
            // A tile may fold to a constant for one shape alone, and stays bounds-checked.
            if let Operand::Int(at) = operand
                && matches!(dim, Size::Static(n) if !(0..n as i64).contains(&at))
            {
                let (name, dim) = (self.buffer_name(buffer), self.describe_size(dim));
                return self.invalid(format!(
                    "index {at} is outside dimension {position} of `{name}`, which is {dim}"
                ));
            }
            access.axes.extend(&self.f.values[index].axes);
            access.index.push(affine);
        }
        access.axes = access.axes.into_iter().unique().collect();
        Ok(access)
    }

    pub fn as_index(&mut self, operand: Operand) -> Result<ValueId> {
        let index = self.tile(operand.signed(), None)?;
        let dtype = self.dtype(index);
        if dtype.is_float() || dtype == DType::Bool {
            return self.invalid(format!("an index is an integer, not {dtype}; use `.i32()`"));
        }
        self.cast(index, DType::I32)
    }

    /// The same memory with `index` in place of an axis's own index. It varies along `axes`.
    pub fn index_by(
        &mut self,
        mut access: Access,
        axis: AxisId,
        index: Affine,
        axes: &[AxisId],
    ) -> Result<Access> {
        let Some(at) = access.axes.iter().position(|&own| own == axis) else {
            return self.invalid(format!("this view doesn't have {}", self.describe(axis)));
        };
        access.axes.iter().try_for_each(|&axis| self.require_unshifted(axis))?;
        if access.index.iter().any(|index| self.f.slope(index, axis).is_none()) {
            let axis = self.describe(axis);
            return self.invalid(format!(
                "this view gathers along {axis} already; `load` it, and call `at` on the tile"
            ));
        }
        let local = index.clone() - self.f.axes[axis].origin.clone();
        for (position, own) in access.index.iter_mut().enumerate() {
            if access.trusted != 0 && self.f.slope(own, axis) != Some(0) {
                access.trusted &= !(1 << position);
            }
            *own = own.substitute(|atom| match atom {
                Atom::Index(old) if old == axis => Some(index.clone()),
                Atom::Local(old) if old == axis => Some(local.clone()),
                _ => None,
            });
        }
        access.axes.splice(at..=at, axes.iter().copied());
        Ok(Access { axes: access.axes.into_iter().unique().collect(), masked: true, ..access })
    }

    /// Checks that an axis is as long as the dimension that it indexes: now if both are static, and
    /// else at the launch.
    fn equate(&mut self, axis: AxisId, buffer: BufferId, position: usize) -> Result<()> {
        let sizes = (self.f.buffers[buffer].dims[position], self.f.axes[axis].extent);
        if sizes.0 == sizes.1 || self.f.equal.iter().any(|known| known.sizes == sizes) {
            return Ok(());
        }
        let dimension = format!("dimension {position} of `{}`", self.buffer_name(buffer));
        let axis = self.describe(axis);
        if let (Size::Static(dim), Size::Static(extent)) = sizes {
            return self.invalid(format!(
                "{dimension} is {dim}, but {axis} has length {extent}; \
                 if that is meant, index with its `.index()`, which is bounds-checked"
            ));
        }
        self.f.equal.push(Equal { sizes, dimension, axis, at: self.at });
        Ok(())
    }

    /// The same memory through other layouts, or smaller pieces, of the view's axes.
    pub fn relayout(&mut self, access: Access, axes: &[AxisId]) -> Result<Access> {
        let (mut layouts, mut added) = (access.axes.clone(), Vec::new());
        for &new in axes {
            match self.source_of(new, &layouts)? {
                Some(at) if layouts[at] == new => {}
                Some(at) => {
                    [layouts[at], new].into_iter().try_for_each(|id| self.require_unshifted(id))?;
                    layouts[at] = new;
                }
                // A view omits an axis of one element, so there is none to replace.
                None if self.f.holds_at_most_one(new) => added.push(new),
                None => {
                    let axis = self.describe(new);
                    return self.invalid(format!(
                        "{axis} wasn't made from any axis of this view; use `piece`"
                    ));
                }
            }
        }
        let changed = access.axes.iter().copied().zip(layouts).filter(|(old, new)| old != new);
        let mut access = Rewrite::of_layouts(changed).access(self, &access)?;
        access.axes.extend(added.into_iter().unique().filter(|&new| !self.f.axes[new].is_unit()));
        Ok(access)
    }

    pub fn load(&mut self, access: Access) -> Result<ValueId> {
        let (dtype, axes) = (self.f.buffers[access.buffer].dtype, access.axes.clone());
        self.def(Op::Load(access), dtype, &axes)
    }

    /// `value` in the type of the memory that it is to go to.
    fn for_memory(&mut self, access: &Access, value: Operand) -> Result<ValueId> {
        let dtype = self.f.buffers[access.buffer].dtype;
        let value = self.tile(value, Some(dtype))?;
        if self.dtype(value).is_float() != dtype.is_float() {
            let (from, name) = (self.dtype(value), self.buffer_name(access.buffer));
            return self.invalid(format!(
                "the tile is {from} and `{name}` is {dtype}; convert it with `.cast(..)`"
            ));
        }
        self.cast(value, dtype)
    }

    pub fn store(&mut self, access: Access, value: Operand) -> Result<()> {
        let value = self.for_memory(&access, value)?;
        self.require_within(value, &access.axes, "the store's index")?;
        self.tile_axes(access.axes.iter().copied())?;
        self.push(Kind::Store(access, value));
        Ok(())
    }

    /// Combines each element of `value` into memory atomically, and gives the old contents.
    pub fn atomic(&mut self, op: Binary, mut to: Access, value: Operand) -> Result<ValueId> {
        let value = self.for_memory(&to, value)?;
        let axes = [&to.axes[..], &self.f.values[value].axes].concat();
        (to.axes, to.masked) = (self.tile_axes(axes)?, true);
        let zero = self.tile(Operand::Int(0), Some(self.dtype(value)))?;
        let old = self.declare(&to.axes, zero.into())?;
        self.f.vars[old].name = Some("old");
        self.push(Kind::Atomic { op, to, value, old: Some(old) });
        Ok(self.read(old))
    }

    /// A tensor's bytes as another dtype, with its last dimension scaled to match.
    pub fn bitcast_buffer(&mut self, id: BufferId, dtype: DType) -> Result<BufferId> {
        self.require_supported(dtype)?;
        let mut buffer = self.f.buffers[id].clone();
        let (from, to) = (buffer.dtype.size(), dtype.size());
        let rescale = |n: usize| n.checked_mul(from).filter(|n| n % to == 0).map(|n| n / to);
        let mut fits = buffer.align >= to && dtype != DType::Bool;
        let last = buffer.dims.len().saturating_sub(1);
        for (axis, (dim, stride)) in buffer.dims.iter_mut().zip(&mut buffer.strides).enumerate() {
            let (n, scaled) = match (axis == last && from != to, dim, stride) {
                (true, Size::Static(n), Stride::Static(stride)) if *stride == 1 || *n == 1 => {
                    *stride = 1;
                    (n, None)
                }
                (true, ..) => {
                    fits = false;
                    continue;
                }
                (false, _, Stride::Static(n)) => (n, None),
                (false, _, Stride::Dynamic { multiple, scale }) => (multiple, Some(scale)),
            };
            fits &= rescale(*n).map(|new| *n = new).is_some();
            scaled.into_iter().for_each(|scale| *scale = (scale.0 * from, scale.1 * to));
        }
        if !fits {
            return self.invalid(format!(
                "`{}` can't be read as {dtype}: its rows must be contiguous, of static length, and \
                 begin and end at multiples of {to} bytes",
                self.buffer_name(id)
            ));
        }
        buffer.wide |= from > to;
        buffer.dtype = dtype;
        self.add_buffer(buffer)
    }

    /// Shared memory for the pieces of `axes`, row-major, and the view of it along them.
    pub fn shared_buffer(&mut self, dtype: DType, shared: Shared) -> Result<Access> {
        let spans: Vec<_> = shared.axes.iter().map(|&a| self.span(a, "shared")).try_collect()?;
        let dims =
            Some(shared.slots).filter(|&slots| slots > 1).into_iter().chain(spans).collect_vec();
        let bytes = dims.iter().copied().fold(dtype.size(), usize::saturating_mul);
        let most = self.f.options.target.max_shared_bytes();
        if bytes > most {
            return self
                .limit(format!("{bytes} bytes of shared memory is past the limit of {most}"));
        }
        let stride = |at: usize| Stride::Static(dims[at + 1..].iter().product());
        let axes = shared.axes.clone();
        let buffer = self.add_buffer(Buffer {
            name: None,
            home: Home::Shared(shared),
            dtype,
            strides: (0..dims.len()).map(stride).collect(),
            dims: dims.iter().copied().map(Size::Static).collect(),
            align: 16,
            wide: false,
            streams_from: None,
            read_once: false,
        })?;
        let index = axes.iter().map(|&axis| Atom::Local(axis).into()).collect();
        Ok(Access { buffer, index, trusted: 0, axes, peer: None, clamped: None, masked: false })
    }

    /// Puts a tile in shared memory, its axes in the order of `axes`.
    pub fn share(&mut self, value: ValueId, axes: Vec<AxisId>) -> Result<Access> {
        if self.dtype(value) == DType::Bool {
            return self.invalid("memory can't hold a comparison; convert it with `.i32()`");
        }
        let access = self.shared_buffer(self.dtype(value), Shared { axes, ..Shared::default() })?;
        self.push(Kind::Store(access.clone(), value));
        Ok(access)
    }

    /// Names the tile that `affine` consists of, if it is one.
    pub fn name_uniform(&mut self, affine: &Affine, name: &'static str) {
        if let [(Atom::Value(value), 1)] = affine.terms[..] {
            self.f.values[value].name.get_or_insert(name);
        }
    }
}
