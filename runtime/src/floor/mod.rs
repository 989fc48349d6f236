//! Kernels that do nothing, only move bytes or only multiply: what no real kernel can beat.

mod peak;

use kdsl::DType;

use crate::{Error, Grid, Handwritten, Language, Queue, RawArg, Result, Tensor};

/// A kernel whose time is a lower bound for real ones.
///
/// To time it beside them, pass `&|queue, copy| floor.launch(queue, copy)` to a
/// [`Timer`](crate::Timer) that rotates through as many copies.
pub struct Floor {
    kernel: Handwritten,
    grid: Grid,
    work: Work,
}

enum Work {
    /// Reads or copies `bytes`. `buffers` has a source and a destination for each rotated copy.
    Move { bytes: usize, buffers: Vec<(Tensor, Tensor)> },
    /// `trips` iterations of a loop of multiply-adds, with a total for each block.
    Multiply { trips: u64, totals: Tensor },
}

fn cuda_source(queue: &Queue) -> String {
    let dependent = u8::from(queue.options().dependent);
    format!("#define DEPENDENT {dependent}\n{}", include_str!("floor.cu"))
}

impl Floor {
    /// A launch that does nothing, with a block for each multiprocessor or thread of the pool.
    pub fn empty(queue: &Queue) -> Result<Self> {
        let mut floor = Self::new(queue, "floor_empty", 0, 0, 1)?;
        floor.grid.blocks[0] = queue.require_device()?.info().processors as u32;
        Ok(floor)
    }

    /// A launch that reads `bytes`.
    pub fn read(queue: &Queue, bytes: usize, copies: usize) -> Result<Self> {
        Self::new(queue, "floor_read", bytes, 0, copies)
    }

    /// A launch that copies `bytes`, and so moves twice as many.
    pub fn copy(queue: &Queue, bytes: usize, copies: usize) -> Result<Self> {
        let cached = bytes.saturating_mul(copies) <= queue.require_device()?.info().cache_bytes / 2;
        let entry = if cached || queue.target().is_cuda() { "floor_copy" } else { "floor_stream" };
        Self::new(queue, entry, bytes, bytes, copies)
    }

    fn new(queue: &Queue, entry: &str, read: usize, written: usize, copies: usize) -> Result<Self> {
        let (device, dependent) = (queue.require_device()?, queue.options().dependent);
        device.check_memory(read.saturating_add(written).saturating_mul(copies.max(1)))?;
        let [bytes, written] = [read, written].map(|bytes| bytes.max(1).next_multiple_of(64));
        let (kernel, threads, block_bytes) = if queue.target().is_cuda() {
            (Handwritten::new(Language::Cuda, cuda_source(queue), entry), 256, 16 << 10)
        } else {
            (Handwritten::new(Language::C, include_str!("floor.c"), entry), 1, 4 << 10)
        };
        let blocks = u32::try_from(bytes.div_ceil(block_bytes))
            .map_err(|_| Error::Limit(format!("{bytes} bytes are too many for one launch")))?;
        // Random bytes: untouched pages all map to one page of zeros, and a GPU compresses zeros.
        let from = device.random(DType::F32, &[bytes / 4], 0)?;
        let pair = |_| Ok((from.duplicate()?, device.poisoned(DType::F32, &[written / 4])?));
        let buffers = (0..copies.max(1)).map(pair).collect::<Result<_>>()?;
        let grid = Grid::new(blocks, threads).dependent(dependent);
        Ok(Self { kernel, grid, work: Work::Move { bytes, buffers } })
    }

    /// Launches it on one copy of its buffers.
    pub fn launch(&self, queue: &Queue, copy: usize) -> Result<()> {
        let args: &[_] = match &self.work {
            Work::Move { bytes, buffers } => {
                let (from, to) = &buffers[copy % buffers.len()];
                &[RawArg::In("from", from), RawArg::Out("to", to), RawArg::U64(*bytes as u64)]
            }
            Work::Multiply { trips, totals } => &[
                RawArg::Out("totals", totals),
                RawArg::U64(*trips),
                RawArg::U64(self.grid.block_count()),
                RawArg::I32(1),
            ],
        };
        // SAFETY: each entry takes these arguments. It reads `bytes` of `from` and writes no more
        // of `to` than `new` allocated for it, or it writes one of `totals` for each block.
        unsafe { queue.launch_raw(&self.kernel, self.grid, args) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn more_than_the_memory_is_refused() {
        let queue = Device::cpu().unwrap().queue();
        for (bytes, copies) in [(usize::MAX, 0), (64, usize::MAX)] {
            assert!(matches!(Floor::copy(&queue, bytes, copies), Err(Error::OutOfMemory(_))));
        }
    }

    #[test]
    fn the_copy_floor_copies() {
        crate::Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap();
        for device in [Device::cpu().unwrap(), Device::sim(kdsl::Target::Cuda(90)).unwrap()] {
            let queue = device.queue().dependent(true);
            Floor::empty(&queue).unwrap().launch(&queue, 0).unwrap();
            Floor::read(&queue, 70_000, 1).unwrap().launch(&queue, 0).unwrap();
            for bytes in [70_000, device.info().cache_bytes / 4 + 70_000] {
                let floor = Floor::copy(&queue, bytes, 2).unwrap();
                floor.launch(&queue, 1).unwrap();
                let Work::Move { buffers, .. } = &floor.work else { panic!("a copy moves bytes") };
                let (from, to) = &buffers[1];
                assert!(from.to_bytes().unwrap() == to.to_bytes().unwrap());
            }
        }
    }
}
