//! CUDA graphs, and timing with events.

use std::sync::{Arc, Mutex};

use cudarc::driver::{
    result::{self, event, graph, stream::StreamKind},
    sys::{self, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL},
};

use super::{Cuda, Launchable, Stream, context::Context};
use crate::{Error, Result, driver::During, util::lock};

/// An instantiated graph.
pub(crate) struct GraphExec {
    context: Arc<Context>,
    /// Graph objects are the one part of the driver that isn't thread-safe.
    exec: Mutex<sys::CUgraphExec>,
    kernels: Vec<Arc<Launchable>>,
}

// SAFETY: a graph belongs to the context, not to a thread.
unsafe impl Send for GraphExec {}
// SAFETY: the mutex serialises its use.
unsafe impl Sync for GraphExec {}

/// Runs a closure when it goes out of scope.
struct Cleanup<F: FnMut()>(F);

impl<F: FnMut()> Drop for Cleanup<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Cuda {
    /// Captures `launches` on a stream of their own, so no other thread's work gets in.
    pub fn capture(&self, launches: impl FnOnce(Stream) -> Result<()>) -> Result<GraphExec> {
        let _current = self.context.enter_outside_capture()?;
        let stream = result::stream::create(StreamKind::NonBlocking).during("cuStreamCreate")?;
        let before = self.in_flight().end_epoch();
        // SAFETY: each handle is made here, used while it lives and destroyed once.
        let exec = unsafe {
            let _stream = Cleanup(|| _ = result::stream::destroy(stream));
            result::stream::begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
                .during("cuStreamBeginCapture")?;
            let launched = launches(Stream(stream));
            let captured = result::stream::end_capture(stream);
            let _graph = Cleanup(|| _ = captured.map(|captured| graph::destroy(captured)));
            launched?;
            graph::instantiate(
                captured.during("cuStreamEndCapture")?,
                sys::CUgraphInstantiate_flags(0),
            )
            .during("cuGraphInstantiate")?
        };
        let kernels = self.in_flight().launched_after(before);
        Ok(GraphExec { context: self.context.clone(), exec: Mutex::new(exec), kernels })
    }

    /// The microseconds that the GPU spends between two events with `work` between them.
    ///
    /// `work` runs once before the first event too: the GPU is then busy while the host submits
    /// the timed run, and the submission isn't part of the time.
    pub fn time(&self, stream: Stream, work: impl Fn() -> Result<()>) -> Result<f64> {
        // Earlier work ends first, so that a fault from here on is known to be `work`'s.
        self.synchronize()?;
        let _current = self.context.enter()?;
        let create = || event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).during("cuEventCreate");
        let mut milliseconds = 0.0;
        // SAFETY: each event is made here, used while it lives and destroyed once.
        unsafe {
            let start = create()?;
            let _start = Cleanup(|| _ = event::destroy(start));
            let end = create()?;
            let _end = Cleanup(|| _ = event::destroy(end));
            work()?;
            self.context.check(event::record(start, stream.0), "cuEventRecord")?;
            work()?;
            self.context.check(event::record(end, stream.0), "cuEventRecord")?;
            self.context.check(event::synchronize(end), "cuEventSynchronize")?;
            elapsed_time()?(&mut milliseconds, start, end).during("cuEventElapsedTime")?;
        }
        Ok(f64::from(milliseconds) * 1e3)
    }
}

type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;

/// cudarc calls `cuEventElapsedTime_v2`, and would panic on a driver before 12.8, which lacks it.
fn elapsed_time() -> Result<ElapsedTime> {
    // SAFETY: the driver is loaded, stays loaded, and both symbols have this signature.
    let find = |name: &str| unsafe { sys::culib().get::<ElapsedTime>(name).ok().map(|call| *call) };
    let found = find("cuEventElapsedTime_v2").or_else(|| find("cuEventElapsedTime"));
    found.ok_or_else(|| Error::Driver("the driver has no cuEventElapsedTime".into()))
}

impl GraphExec {
    pub fn launch(&self, stream: Stream) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the graph and the stream are live, and the graph's owner holds its tensors.
        let launched = unsafe { graph::launch(*lock(&self.exec), stream.0) };
        self.context.check(launched, "cuGraphLaunch")?;
        self.kernels.iter().for_each(|kernel| self.context.in_flight.launched(kernel));
        Ok(())
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        if let Ok(_current) = self.context.enter_outside_capture() {
            // SAFETY: this is its only owner, and the driver lets a launch in flight finish.
            unsafe { graph::exec_destroy(*lock(&self.exec)) }.ok();
        }
    }
}
