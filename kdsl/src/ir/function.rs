//! A kernel in the tile IR, and questions about its axes and its buffers.

use itertools::Itertools;

use super::{
    Access, Arena, Axis, AxisId, Buffer, BufferId, CutId, Digit, Home, Loop, LoopId, Name, Ring,
    RingId, Stmt, Value, ValueId, Var, VarId, ViewId,
};
use crate::{Cut, DType, Fallback, Options, Param, Role, TensorMap, program::Equal};

/// Two axes have the same root, and it isn't clear which of them a new layout replaces.
#[derive(Debug)]
pub struct Ambiguous;

#[derive(Clone, Debug)]
pub struct Function {
    pub params: &'static [Param],
    pub options: Options,
    pub threads: usize,
    pub cluster: usize,
    /// The second argument of `__launch_bounds__`, once the kernel or a pass has chosen it.
    pub resident_blocks: Option<usize>,
    /// From `blocks_grouped`: the cut, and how many of its pieces make a group.
    pub grouped: Option<(CutId, usize)>,
    /// The cut of a grid-stride loop, along which a launch may have any number of blocks.
    pub strided: Option<CutId>,
    /// Whether the kernel has called `persistent`.
    pub wants_persistence: bool,
    /// The loop in which a persistent block does the work of one block of the grid after another.
    pub persistent: Option<LoopId>,
    pub has_warpgroups: bool,
    /// Set if the kernel needs a cluster barrier, which rules out TMA loads.
    pub forbids_producer: bool,
    pub requires_tensor_cores: bool,
    pub fallbacks: Vec<Fallback>,
    pub digit_names: Vec<(Digit, &'static str)>,
    pub grid: Arena<CutId, (Cut, Name)>,
    pub equal: Vec<Equal>,
    pub entities: Entities,
    pub body: Vec<Stmt>,
    /// The body of the producer, one thread of an extra warpgroup that issues TMA loads into
    /// `rings`. It is empty if there is none.
    pub producer: Vec<Stmt>,
    pub rings: Arena<RingId, Ring>,
    pub maps: Vec<TensorMap>,
}

/// Everything that a loop's body can create.
#[derive(Clone, Debug, Default)]
pub struct Entities {
    pub axes: Arena<AxisId, Axis>,
    pub values: Arena<ValueId, Value>,
    pub vars: Arena<VarId, Var>,
    pub buffers: Arena<BufferId, Buffer>,
    pub loops: Arena<LoopId, Loop>,
    pub views: Arena<ViewId, Access>,
}

impl std::ops::Deref for Function {
    type Target = Entities;

    fn deref(&self) -> &Entities {
        &self.entities
    }
}

impl std::ops::DerefMut for Function {
    fn deref_mut(&mut self) -> &mut Entities {
        &mut self.entities
    }
}

impl Function {
    pub fn new(params: &'static [Param], options: Options) -> Self {
        let (digit_names, grid, equal, entities, body, producer, rings, maps) = Default::default();
        Self {
            params,
            options,
            threads: 1,
            cluster: 1,
            resident_blocks: None,
            grouped: None,
            strided: None,
            wants_persistence: false,
            persistent: None,
            has_warpgroups: false,
            forbids_producer: false,
            requires_tensor_cores: false,
            fallbacks: Vec::new(),
            digit_names,
            grid,
            equal,
            entities,
            body,
            producer,
            rings,
            maps,
        }
    }

    pub fn is_cuda(&self) -> bool {
        self.options.target.is_cuda()
    }

    /// The width of every vector on a CPU.
    pub fn lanes(&self) -> usize {
        self.options.target.vector_bytes() / 4
    }

    pub fn vector_axis(&self, axes: &[AxisId]) -> Option<AxisId> {
        axes.iter().copied().find(|&axis| self.axes[axis].vector > 1)
    }

    /// The position among `axes` of the axis that `new` is another layout or piece of. That is the
    /// only one with the same root or, if there are several, the nearest ancestor of `new`.
    pub fn source_of(&self, new: AxisId, axes: &[AxisId]) -> Result<Option<usize>, Ambiguous> {
        let root = self.axes[new].root;
        if let Ok(only) = axes.iter().positions(|&old| self.axes[old].root == root).at_most_one() {
            return Ok(only);
        }
        let mut ancestors = std::iter::successors(Some(new), |&id| self.axes[id].parent);
        ancestors.find_map(|id| axes.iter().position(|&old| old == id)).map(Some).ok_or(Ambiguous)
    }

    /// The 32-bit registers that a GPU's thread needs for its share of a tile.
    pub fn words(&self, axes: &[AxisId], dtype: DType) -> usize {
        let share = |&axis: &AxisId| self.axes[axis].per_thread();
        let packed = if self.vector_axis(axes).is_some() { dtype.size() } else { 4 };
        axes.iter().map(share).fold(packed, usize::saturating_mul).div_ceil(4)
    }

    /// Whether a thread holds several elements of `value` for one element of a tile over `axes`.
    pub fn loses_elements(&self, value: ValueId, axes: &[AxisId]) -> bool {
        let mut others = self.values[value].axes.iter().filter(|axis| !axes.contains(axis));
        others.any(|&id| {
            self.axes[id].registers() > 1 || (self.is_cuda() && self.axes[id].vector > 1)
        })
    }

    /// The digits along which a tile with these axes is replicated, or `None` if the axes' own
    /// digits overlap.
    pub fn idle_digits(&self, axes: &[AxisId]) -> Option<Vec<Digit>> {
        let used = axes.iter().flat_map(|&axis| self.axes[axis].digits.iter().copied());
        Digit::complement(used.collect(), self.threads)
    }

    /// Whether several threads hold each element of a tile with these axes.
    pub fn is_replicated(&self, axes: &[AxisId]) -> bool {
        self.idle_digits(axes).is_none_or(|idle| !idle.is_empty())
    }

    /// The bytes of shared memory, once `lay_out_shared` has placed it.
    pub fn shared_bytes(&self) -> usize {
        let ends = self.buffers.iter().filter_map(|(_, buffer)| Some(buffer.shared()?.place.end));
        ends.max().unwrap_or(0)
    }

    /// Whether two buffers may share memory: a tensor and its bitcast, or its in-place output.
    pub fn may_alias(&self, a: BufferId, b: BufferId) -> bool {
        let storage = |param: usize| self.params[param].in_place.unwrap_or(param);
        match (&self.buffers[a].home, &self.buffers[b].home) {
            (Home::Param(a), Home::Param(b)) => storage(*a) == storage(*b),
            (Home::Shared(x), Home::Shared(y)) => {
                a == b || (x.place.start < y.place.end && y.place.start < x.place.end)
            }
            _ => false,
        }
    }

    /// Whether this is a copy from `stage`, and holds zeros for the invalid elements of `axis`.
    pub fn is_zero_filled(&self, buffer: BufferId, axis: AxisId) -> bool {
        let this = &self.axes[axis];
        let same =
            |&of: &AxisId| (self.axes[of].root, &self.axes[of].end) == (this.root, &this.end);
        self.buffers[buffer].shared().is_some_and(|shared| {
            shared.zero_filled
                && shared.axes.iter().any(same)
                && !shared.unmasked.contains(&this.root)
        })
    }

    /// Whether the launch before this one doesn't write this buffer.
    pub fn is_weights(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].home, Home::Param(at) if self.params[at].role == Role::Weights)
    }

    /// Whether nothing writes this buffer during the launch.
    pub fn is_read_only(&self, buffer: BufferId) -> bool {
        let Home::Param(param) = self.buffers[buffer].home else { return false };
        self.params[param].role != Role::Out
            && self.params.iter().all(|other| other.in_place != Some(param))
    }
}
