//! Special registers, such as `%tid.x`.

/// A thread's position in its launch, and all else that special registers can tell it.
#[derive(Clone, Copy)]
pub(crate) struct Coordinates {
    pub grid: [u32; 3],
    pub cluster_shape: [u32; 3],
    pub block_shape: [u32; 3],
    pub block: [u32; 3],
    /// The thread's linear index in its block.
    pub thread: u32,
    pub static_shared: u32,
    pub dynamic_shared: u32,
    /// The address of a cooperative launch's workspace, or 0.
    pub workspace: u64,
}

/// The number of multiprocessors that a kernel sees, which is an H100's.
pub(crate) const MULTIPROCESSORS: u32 = 132;

impl Coordinates {
    fn lane_bit(&self) -> u32 {
        1 << (self.thread % 32)
    }

    fn rank(&self) -> u32 {
        let [x, y, z] = std::array::from_fn(|axis| self.block[axis] % self.cluster_shape[axis]);
        x + self.cluster_shape[0] * (y + self.cluster_shape[1] * z)
    }

    fn cluster_blocks(&self) -> u32 {
        self.cluster_shape.iter().product()
    }
}

/// The point of a box that has this linear index, with x varying fastest.
pub(crate) fn unflatten(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

type Read = fn(&Coordinates, usize) -> u32;

/// Each register's name, whether it varies within a warp, and its value along an axis.
const REGISTERS: &[(&str, bool, Read)] = &[
    ("%tid", true, |at, axis| unflatten(at.thread.into(), at.block_shape)[axis]),
    ("%laneid", true, |at, _| at.thread % 32),
    ("%lanemask_eq", true, |at, _| at.lane_bit()),
    ("%lanemask_lt", true, |at, _| at.lane_bit() - 1),
    ("%lanemask_le", true, |at, _| at.lane_bit() | (at.lane_bit() - 1)),
    ("%lanemask_ge", true, |at, _| !(at.lane_bit() - 1)),
    ("%lanemask_gt", true, |at, _| !(at.lane_bit() | (at.lane_bit() - 1))),
    ("WARP_SZ", false, |_, _| 32),
    ("%ntid", false, |at, axis| at.block_shape[axis]),
    ("%ctaid", false, |at, axis| at.block[axis]),
    ("%nctaid", false, |at, axis| at.grid[axis]),
    ("%warpid", false, |at, _| at.thread / 32),
    ("%nwarpid", false, |_, _| 64),
    ("%smid", false, |at, _| at.block[0] % MULTIPROCESSORS),
    ("%nsmid", false, |_, _| MULTIPROCESSORS),
    ("%gridid", false, |_, _| 1),
    ("%clusterid", false, |at, axis| at.block[axis] / at.cluster_shape[axis]),
    ("%nclusterid", false, |at, axis| at.grid[axis] / at.cluster_shape[axis]),
    ("%cluster_ctaid", false, |at, axis| at.block[axis] % at.cluster_shape[axis]),
    ("%cluster_nctaid", false, |at, axis| at.cluster_shape[axis]),
    ("%cluster_ctarank", false, |at, _| at.rank()),
    ("%cluster_nctarank", false, |at, _| at.cluster_blocks()),
    ("%is_explicit_cluster", false, |at, _| if at.cluster_blocks() > 1 { !0 } else { 0 }),
    ("%dynamic_smem_size", false, |at, _| at.dynamic_shared),
    ("%total_smem_size", false, |at, _| at.static_shared + at.dynamic_shared),
    ("%aggr_smem_size", false, |at, _| at.static_shared + at.dynamic_shared),
    ("%envreg1", false, |at, _| (at.workspace >> 32) as u32),
    ("%envreg2", false, |at, _| at.workspace as u32),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Special {
    index: u8,
    axis: u8,
}

impl Special {
    pub fn named(name: &str, component: Option<&str>) -> Option<Self> {
        let index = REGISTERS.iter().position(|register| register.0 == name)? as u8;
        let axis = ["x", "y", "z"].iter().position(|&axis| axis == component.unwrap_or("x"))? as u8;
        Some(Self { index, axis })
    }

    /// Whether it differs between lanes. Those that do are the same in every block.
    pub fn varies_in_warp(self) -> bool {
        REGISTERS[usize::from(self.index)].1
    }

    pub fn read(self, at: &Coordinates) -> u32 {
        REGISTERS[usize::from(self.index)].2(at, self.axis.into())
    }
}
