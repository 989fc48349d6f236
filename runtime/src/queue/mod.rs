//! Where launches go: to a device, or into a recording.

mod arguments;
mod by_value;
mod compile;
mod graph;
mod raw;
mod recording;
mod traces;

use std::sync::{Arc, Mutex};

use kdsl::{Call, DType, Kernel, Options, Param, Target};

pub use by_value::{StructArg, TensorBox};
pub use graph::Graph;
pub use raw::RawArg;
pub use recording::{Launch, Recording};
pub(crate) use recording::{LibraryCall, Step};
pub use traces::Traces;

use crate::{
    Device, Error, Grid, Handwritten, Language, Result, Tensor,
    backend::{Backend, Stream},
    error::ensure,
    modules::{CompileKey, KeyMap, Traced},
    util::lock,
};

/// A sequence of launches. On a GPU they go to a stream and return at once; on `cpu` and `sim`
/// each has finished when it returns.
#[derive(Clone)]
pub struct Queue {
    options: Options,
    device: Option<Device>,
    stream: Stream,
    /// The most multiprocessors that a launch with a choice of grids counts on.
    processors: usize,
    recorder: Option<Arc<Mutex<Recorder>>>,
}

#[derive(Default)]
struct Recorder {
    steps: Vec<Step>,
    traced: KeyMap<()>,
}

impl Device {
    /// A queue that launches here; on a GPU, on the device's own stream.
    pub fn queue(&self) -> Queue {
        Queue::on(self, self.backend().default_stream())
    }
}

impl Queue {
    fn on(device: &Device, stream: Stream) -> Self {
        let options = device.target().into();
        let processors = device.info().processors;
        Self { options, device: Some(device.clone()), stream, processors, recorder: None }
    }

    /// A queue on the caller's own `CUstream`; null is the legacy default stream. The caller may
    /// capture that stream in a graph once the kernels are warmed up.
    ///
    /// # Safety
    /// `stream` must belong to the device's primary context, and outlive the queue and its clones.
    /// The tensors of a launch that the caller captures must outlive the caller's graph.
    pub unsafe fn on_stream(device: &Device, stream: *mut std::ffi::c_void) -> Result<Self> {
        ensure!(matches!(device.backend(), Backend::Cuda(_)), Invalid, "{device} has no streams");
        Ok(Self::on(device, Stream(stream.cast())))
    }

    /// Makes DSL kernels use programmatic dependent launch, where the target has it: each may
    /// start, and fetch its `Weights`, before its predecessor has ended.
    pub fn dependent(self, dependent: bool) -> Self {
        Self { options: self.options.dependent(dependent), ..self }
    }

    /// Gives persistent kernels and grid-stride loops only the blocks that `count` multiprocessors
    /// hold, which leaves the rest to other streams. They get at least one block, or one cluster.
    pub fn on_processors(self, count: usize) -> Self {
        Self { processors: self.processors.min(count), ..self }
    }

    /// What kernels are compiled for.
    pub fn target(&self) -> Target {
        self.options.target
    }

    /// The target, and whether launches are dependent.
    pub fn options(&self) -> Options {
        self.options
    }

    /// The device; `None` inside [`Recording::of`].
    pub fn device(&self) -> Option<&Device> {
        self.device.as_ref()
    }

    /// A tensor of zeros on this queue's device, or a phantom where it has none.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        match &self.device {
            Some(device) => device.zeros(dtype, shape),
            None => Tensor::phantom(dtype, shape),
        }
    }

    /// Launches a DSL kernel, as in `queue.launch(Scale { block: 128 }.bind(&x, &y))`.
    ///
    /// The first launch for a compile key compiles it, and later ones allocate nothing. Shapes,
    /// devices and aliasing are checked every time. If every output is empty, nothing runs.
    #[inline]
    pub fn launch<K: Kernel, const N: usize>(&self, call: Call<K, &Tensor, N>) -> Result<()> {
        self.dispatch(K::NAME, K::PARAMS, &CompileKey::new(&call.kernel, &call.args, self.options))
    }

    fn dispatch(&self, name: &str, params: &[Param], key: &CompileKey<'_, &Tensor>) -> Result<()> {
        let device = self.device.as_ref().filter(|_| self.recorder.is_none());
        let found = device.and_then(|device| device.modules().find(key));
        if found.is_none() {
            arguments::check_signature(name, params, key.args)?;
        }
        if !arguments::check_memory(name, params, key.args, device)? {
            return Ok(());
        }
        if let Some(recorder) = &self.recorder {
            return self.record_launch(&mut lock(recorder), key);
        }
        let device = self.require_device()?;
        let (traced, module) = match found {
            Some(loaded) => loaded,
            None => {
                self.allow_miss(&key.describe())?;
                device.load(&Traced::new(key)?)?
            }
        };
        let program = &traced.program;
        let grid = arguments::grid(program, key.args, self.processors)?;
        let raw = arguments::lower(program, key.args);
        // SAFETY: the compiler keeps a kernel within the tensors of its compile key, and the
        // arguments have passed every check that it relies on.
        unsafe { device.backend().launch(module, &grid, raw, Some(program), self.stream) }
    }

    fn record_launch(&self, recorder: &mut Recorder, key: &CompileKey<'_, &Tensor>) -> Result<()> {
        let found = self.device.as_ref().and_then(|device| device.modules().find(key));
        let traced = match (found, recorder.traced.get(key)) {
            (Some(loaded), _) => &loaded.0,
            (_, Some(known)) => &known.0,
            _ => &recorder.traced.insert(&Traced::new(key)?, ()).0,
        };
        recorder.steps.push(Step::Kernel(Launch::traced(
            traced.clone(),
            key.args,
            self.processors,
        )?));
        Ok(())
    }

    /// Launches a handwritten kernel. On `cpu` it runs on the same pool as a DSL kernel.
    ///
    /// # Safety
    /// The kernel must take these arguments, stay within their tensors, and be free of races. On
    /// the simulator any launch is safe, and such mistakes are errors.
    pub unsafe fn launch_raw(
        &self,
        kernel: &Handwritten,
        grid: Grid,
        args: &[RawArg<'_>],
    ) -> Result<()> {
        let (language, target) = (kernel.language(), self.target());
        ensure!(
            (language == Language::C) != target.is_cuda(),
            Invalid,
            "{kernel:?} is written in {language:?}, which doesn't run on {target}"
        );
        ensure!(
            target.is_cuda() || args.iter().all(|arg| arg.aggregate_size().is_none()),
            Invalid,
            "{kernel:?} is given a struct or a tensor map, and a C kernel takes only 64-bit slots"
        );
        grid.check(target)?;
        if let Some(recorder) = &self.recorder {
            lock(recorder).steps.push(Step::Kernel(Launch::handwritten(kernel, grid, args)));
            return Ok(());
        }
        let device = self.require_device()?;
        arguments::check_devices(args, device)?;
        let module = match device.modules().find_source(kernel) {
            Some(module) => module,
            None => {
                self.allow_miss(&format!("{kernel:?}"))?;
                device.load_source(kernel)?
            }
        };
        // SAFETY: the caller's promise.
        unsafe { device.backend().launch(&module, &grid, args.iter().copied(), None, self.stream) }
    }

    /// Collects the launches of `plan` instead of running them. The plan sees this queue's device
    /// and options, and may use phantoms.
    pub fn record(&self, plan: impl FnOnce(&Queue) -> Result<()>) -> Result<Recording> {
        let recorder = Arc::<Mutex<Recorder>>::default();
        plan(&Self { recorder: Some(recorder.clone()), ..self.clone() })?;
        let steps = std::mem::take(&mut lock(&recorder).steps);
        Ok(Recording::new(self.options, steps))
    }

    /// Waits for this queue's launches. A recording can't wait, but keeps the order: no dependent
    /// launch after this starts until those before it have ended.
    pub fn synchronize(&self) -> Result<()> {
        if let Some(recorder) = &self.recorder {
            lock(recorder).steps.push(Step::Fence(Launch::fence()));
            return Ok(());
        }
        match self.require_device()?.backend() {
            Backend::Cuda(cuda) => cuda.wait_for(self.stream),
            other => other.synchronize(),
        }
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    /// Runs or records a call of a vendor's library.
    pub(crate) fn call_library(&self, call: LibraryCall) -> Result<()> {
        match &self.recorder {
            Some(recorder) => lock(recorder).steps.push(Step::Library(call)),
            None => call(self.stream)?,
        }
        Ok(())
    }

    pub(crate) fn stream(&self) -> Stream {
        self.stream
    }

    #[inline]
    pub(crate) fn require_device(&self) -> Result<&Device> {
        self.device.as_ref().ok_or_else(|| Error::Invalid("this queue has no device".into()))
    }

    #[cold]
    fn allow_miss(&self, kernel: &str) -> Result<()> {
        let device = self.require_device()?;
        if let Backend::Cuda(cuda) = device.backend() {
            ensure!(
                !cuda.is_capturing(self.stream)?,
                Miss,
                "{kernel} can't be loaded during a graph capture; warm it up first"
            );
        }
        device.modules().allow_miss(kernel)
    }
}
