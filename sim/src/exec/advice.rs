//! Says what would order the two accesses of a race.

use super::Turn;
use crate::check::shadow::{Conflict, Kind};
use crate::check::{BLOCK_SHIFT, IN_FLIGHT, WARP_SHIFT};
use crate::code::{Op, Scope};

pub(super) const SYNC_WARP: &str = "`__syncwarp()` between them";
pub(super) const SYNC_BLOCK: &str = "`__syncthreads()` between them";

impl Turn<'_, '_> {
    /// The synchronisation that is missing, as the subject of "… would order them". `kind` is
    /// that of the later access.
    pub(super) fn remedy(&mut self, kind: Kind, conflict: &Conflict) -> &'static str {
        let (earlier, kernel) = (conflict.earlier, self.machine.job.kernel);
        let apart = earlier.thread() ^ self.thread(conflict.lane);
        let is_near = self.machine.order.cluster_of(earlier) == self.cluster.serial;
        match &kernel.code[earlier.pc() as usize].op {
            _ if earlier.time() == IN_FLIGHT && apart == 0 => {
                "a `cp.async.wait_group` that covers the copy"
            }
            _ if earlier.time() == IN_FLIGHT => {
                "a `cp.async.wait_group` that covers the copy, and then a barrier,"
            }
            Op::Warpgroup(_) => "a `wgmma.wait_group` that covers the `wgmma`, and then a barrier,",
            Op::BulkCopy(copy) if earlier.event().is_some() => match (copy.mbarrier, conflict.kind)
            {
                (Some(_), _) => "a wait for the phase of the copy's mbarrier",
                (None, Kind::Read) => {
                    "a `cp.async.bulk.wait_group.read` that covers the copy, and then a barrier,"
                }
                (None, _) => {
                    "a `cp.async.bulk.wait_group` without `.read` that covers the copy, and then a barrier,"
                }
            },
            _ if earlier.event().is_some() => {
                "a wait for the phase of the mbarrier that tracks the copy"
            }
            _ if is_near && apart >> WARP_SHIFT == 0 => SYNC_WARP,
            _ if self.is_released(conflict) => {
                "an acquire, or `__threadfence()` after the atomic or `volatile` read that sees the signal,"
            }
            _ if is_near && apart >> BLOCK_SHIFT == 0 => SYNC_BLOCK,
            _ if is_near => "`cluster.sync()` between them",
            _ if !self.blocks[self.warp.rank()].has_polled => match (kind, conflict.kind) {
                // Two blocks seldom mean to store to one element.
                (Kind::Write, Kind::Write) => {
                    "check the index and its bound; if both blocks should write here and atomics \
                     won't do, separate launches or `grid.sync()` in a cooperative launch"
                }
                _ => "separate launches, or `grid.sync()` in a cooperative launch,",
            },
            _ if kernel.scopes.contains(&Scope::Block)
                || kernel.scopes.contains(&Scope::Cluster) =>
            {
                "`__threadfence()` before the signal and after the read that sees it, all at the device's scope,"
            }
            _ if self.warp.has_fenced => {
                "a release, or `__threadfence()` between the earlier access and its block's signal,"
            }
            _ => {
                "`__threadfence()` before the earlier block's signal, and another after the read that sees it,"
            }
        }
    }

    /// Whether the lane has read a flag that publishes the earlier access, but not acquired it.
    fn is_released(&mut self, conflict: &Conflict) -> bool {
        let observed = self.warp.knowledge(conflict.lane).observed;
        observed.into_iter().any(|node| self.machine.order.precedes(conflict.earlier, node))
    }
}
