//! The simulator on CUDA C, as NVRTC compiles it.

mod emitted;
mod faults;
mod programs;

use kdsl_runtime::{
    Cache, DType, Device, DeviceKind, DeviceOptions, Grid, Handwritten, Language, RawArg, Result,
};

/// The length of each tensor.
const LEN: usize = 256;

/// What every test kernel may use. It is one line, so that it adds none to the kernel's.
const PRELUDE: &str = "typedef unsigned u32; typedef unsigned long long u64; \
    __device__ inline u32 shared_address(const void* p) { return __cvta_generic_to_shared(p); } \
    __device__ inline void cluster_sync() { \
        asm volatile(\"barrier.cluster.arrive; barrier.cluster.wait;\" ::: \"memory\"); } \
    __device__ inline u32* in_block(u32* p, u32 rank) { \
        asm(\"mapa.u64 %0, %0, %1;\" : \"+l\"(p) : \"r\"(rank)); return p; } ";

fn open() -> Result<Device> {
    kdsl_tests::nvrtc();
    let mut options = DeviceOptions::new(DeviceKind::Sim);
    options.cache = Some(Cache::disabled());
    Device::open(&options)
}

/// Runs `body` as a kernel, after `outside`, and gives what it leaves in `y`.
///
/// `x` holds 0, 1, 2, …, as does `w`, which is weights. `zeros` is zeros and `y` is uninitialised.
/// `t` is the thread and `b` the block. The body's first line is line 1, if `outside` is empty.
fn run(grid: Grid, outside: &str, body: &str) -> Result<Vec<u32>> {
    let device = open()?;
    let source = format!(
        "{PRELUDE}{outside} extern \"C\" __global__ void test(u32* x, const u32* w, u32* zeros, u32* y) {{ \
         const u32 t = threadIdx.x, b = blockIdx.x; {body}\n}}"
    );
    let counting: Vec<u32> = (0..LEN as u32).collect();
    let (x, w) = (device.upload(&[LEN], &counting)?, device.upload(&[LEN], &counting)?);
    let (zeros, y) = (device.zeros(DType::U32, &[LEN])?, device.poisoned(DType::U32, &[LEN])?);
    let args = [
        RawArg::Out("x", &x),
        RawArg::Weights("w", &w),
        RawArg::Out("zeros", &zeros),
        RawArg::Out("y", &y),
    ];
    // SAFETY: any launch is safe on the simulator.
    unsafe {
        device.queue().launch_raw(&Handwritten::new(Language::Cuda, source, "test"), grid, &args)
    }?;
    y.to_vec()
}
