//! The `cuda` device, through real cudarc, on the stand-in for the driver.

mod arguments;
mod blas;
mod graphs;
mod launches;
mod maps;
mod rules;

use std::{
    env,
    ffi::{CString, c_char},
    process::Command,
};

use cudarc::driver::{result, sys};
use kdsl_runtime::{
    Cache, Device, DeviceKind, DeviceOptions, Grid, Handwritten, Language, Queue, RawArg,
    Recording, Result, Target, Tensor,
};

/// Runs the calling test again in a process whose driver is the stand-in, with these cards.
/// There `body` must leave nothing alive, and have made just `refusals` calls that break a rule.
fn with_driver<F: FnOnce()>(cards: &str, refusals: u64, body: F) {
    if env::var_os("STAND_IN_CARDS").is_some() {
        body();
        assert_eq!([count("refused"), count("live")], [refusals, 0], "refusals and live objects");
        return;
    }
    kdsl_tests::nvrtc();
    let test =
        std::any::type_name::<F>().trim_start_matches("it::").trim_end_matches("::{{closure}}");
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test]).env("STAND_IN_CARDS", cards);
    let output = kdsl_stand_in::install(&mut command).unwrap().output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

/// Calls one of the stand-in's own functions that take a name and one more argument.
fn control<T>(function: &str, name: &str, argument: T) {
    let name = CString::new(name).unwrap();
    // SAFETY: each caller gives the function's own signature.
    let status = unsafe {
        let function = sys::culib().get::<unsafe extern "C" fn(*const c_char, T) -> u32>(function);
        function.unwrap()(name.as_ptr(), argument)
    };
    assert_eq!(status, 0);
}

fn count(name: &str) -> u64 {
    let mut count = 0;
    control("standInCount", name, &raw mut count);
    count
}

fn fail_next(call: &str, error: sys::CUresult) {
    control("standInFail", call, error as u32);
}

/// The card compiles for the generation before its own, so that the driver is given PTX.
fn open(ordinal: usize) -> Device {
    let mut options = DeviceOptions::new(DeviceKind::Cuda(ordinal));
    (options.target, options.cache) = (Some(Target::Cuda(90)), Some(Cache::disabled()));
    Device::open(&options).unwrap()
}

/// Fills the cache with no card, and tells the stand-in the PTX of each cubin.
fn warm(cache: &Cache, recording: &Recording) {
    type Pair = unsafe extern "C" fn(*const u8, usize, *const c_char) -> u32;
    let target = recording.options().target;
    cache.warm([recording]).unwrap();
    for launch in recording.launches() {
        let cubin = cache.binary(launch, target).unwrap();
        let ptx = CString::new(cache.ptx(launch, target).unwrap()).unwrap();
        // SAFETY: `Pair` is the function's signature.
        unsafe {
            let pair = sys::culib().get::<Pair>("standInPair").unwrap();
            pair(cubin.as_ptr(), cubin.len(), ptx.as_ptr());
        }
    }
}

fn kernel(body: &str) -> Handwritten {
    let source =
        format!("extern \"C\" __global__ void k(int* x, int by) {{ int t = threadIdx.x; {body} }}");
    Handwritten::new(Language::Cuda, source, "k")
}

fn launch(queue: &Queue, kernel: &Handwritten, grid: Grid, x: &Tensor, by: i32) -> Result<()> {
    // SAFETY: the stand-in runs kernels on the simulator, where any launch is safe.
    unsafe { queue.launch_raw(kernel, grid, &[RawArg::Out("x", x), RawArg::I32(by)]) }
}

/// Adds `by` to each element.
fn add(queue: &Queue, x: &Tensor, by: i32) -> Result<()> {
    launch(queue, &kernel("x[t] += by;"), Grid::new(1, x.len() as u32), x, by)
}

fn read(x: &Tensor) -> Vec<i32> {
    x.to_vec().unwrap()
}

/// What an engine has of its own: the first card's context, made current, and a stream.
struct Engine(sys::CUstream);

impl Engine {
    fn new() -> Self {
        result::init().unwrap();
        // SAFETY: card 0 exists, and `drop` releases its context.
        unsafe { result::ctx::set_current(result::primary_ctx::retain(0).unwrap()) }.unwrap();
        Self(result::stream::create(result::stream::StreamKind::NonBlocking).unwrap())
    }

    fn queue(&self, device: &Device) -> Queue {
        // SAFETY: the tests drop their queues before the engine.
        unsafe { Queue::on_stream(device, self.0.cast()) }.unwrap()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: `new` made both.
        unsafe { result::stream::destroy(self.0).and(result::primary_ctx::release(0)) }.unwrap();
    }
}
