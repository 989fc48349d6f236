//! The floor of arithmetic: multiply-adds that touch no memory.

use kdsl::{DType, Isa, Target};

use super::{Floor, Work, cuda_source};
use crate::{Error, Grid, Handwritten, Language, Queue, Result, error::ensure};

/// The independent chains of a thread, as in peak.cu and peak.c.
const GPU_CHAINS: u64 = 8;
const CPU_CHAINS: u64 = 12;
const GPU_THREADS: u32 = 256;
/// On a GPU these are all resident at once. On a CPU, several per thread allow work stealing.
const BLOCKS_PER_PROCESSOR: usize = 4;

impl Floor {
    /// A launch that does `flops` operations, two for each multiply-add, on the fastest units that
    /// kdsl's kernels have for operands of `dtype`. On a GPU that is `mma.sync` for any type
    /// narrower than f32, and from `sm_89` on 8-bit floats run at the rate of `I8`. A CPU widens
    /// floats to f32, and multiplies `I8` with `vpmaddubsw`.
    pub fn arithmetic(queue: &Queue, dtype: DType, flops: f64) -> Result<Self> {
        let (device, target) = (queue.require_device()?, queue.target());
        ensure!(
            (0.0..1e18).contains(&flops),
            Invalid,
            "a floor does from 0 to 1e18 operations, not {flops}"
        );
        let vector_bytes = match target {
            Target::Cpu(Isa::Avx512) => 64,
            Target::Cpu(Isa::Avx2) => 32,
            _ => 16,
        };
        let is_narrow = dtype.is_float() && dtype.size() <= 2;
        // The multiply-adds of one thread in one step of one chain.
        let (entry, step) = match (dtype, target.is_cuda()) {
            (DType::F32, true) => ("peak_f32", 1),
            (DType::I8, true) => ("peak_i8", 16 * 8 * 32 / 32),
            (DType::E4M3 | DType::E5M2, true) if matches!(target, Target::Cuda(89..)) => {
                ("peak_i8", 16 * 8 * 32 / 32)
            }
            (_, true) if is_narrow => ("peak_f16", 16 * 8 * 16 / 32),
            (DType::I8, false) if vector_bytes > 16 => ("peak_i8", vector_bytes),
            (_, false) if is_narrow || matches!(dtype, DType::F32 | DType::I8) => {
                ("peak_f32", vector_bytes / 4)
            }
            _ => {
                return Err(Error::Invalid(format!("there is no arithmetic floor for {dtype}")));
            }
        };
        let (kernel, threads, chains) = if target.is_cuda() {
            let source = cuda_source(queue) + include_str!("peak.cu");
            (Handwritten::new(Language::Cuda, source, entry), GPU_THREADS, GPU_CHAINS)
        } else {
            let source = format!("#define VECTOR_BYTES {vector_bytes}\n{}", include_str!("peak.c"));
            (Handwritten::new(Language::C, source, entry), 1, CPU_CHAINS)
        };
        let trips = (flops / (2 * step * chains * u64::from(threads)) as f64).ceil() as u64;
        let blocks = (device.info().processors * BLOCKS_PER_PROCESSOR).min(trips.max(1) as usize);
        let grid = Grid::new(blocks as u32, threads).dependent(queue.options().dependent);
        let totals = device.poisoned(DType::F32, &[blocks])?;
        Ok(Self { kernel, grid, work: Work::Multiply { trips, totals } })
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::{Device, DeviceKind, DeviceOptions, Nvrtc, host_isa};

    #[test]
    fn it_does_the_multiply_adds_that_it_is_asked_for() {
        Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap();
        let cpu = |isa| {
            let target = Some(Target::Cpu(isa));
            Device::open(&DeviceOptions {
                target,
                threads: Some(2),
                ..DeviceOptions::new(DeviceKind::Cpu)
            })
        };
        let devices = [cpu(Isa::Generic), cpu(host_isa()), Device::sim(Target::Cuda(90))];
        // A whole number of trips for every kernel.
        let multiply_adds = f64::from(3 << 18);
        for (device, dtype) in
            iproduct!(&devices, [DType::F32, DType::BF16, DType::I8, DType::E4M3])
        {
            let queue = device.as_ref().unwrap().queue().dependent(true);
            let floor = Floor::arithmetic(&queue, dtype, 2.0 * multiply_adds).unwrap();
            floor.launch(&queue, 0).unwrap();
            let Work::Multiply { totals, .. } = &floor.work else { panic!("it multiplies") };
            let done = totals.to_f64().unwrap().iter().sum::<f64>();
            let done = done * floor.grid.thread_count() as f64;
            assert_eq!(done, multiply_adds, "{dtype} on {}", queue.target());
            assert!(Floor::arithmetic(&queue, dtype, f64::NAN).is_err());
        }
    }
}
