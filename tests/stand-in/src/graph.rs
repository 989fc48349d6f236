//! Stream capture, graphs and events.

use std::thread::{self, ThreadId};

use cudarc::driver::sys::{
    CUstreamCaptureMode::{self, *},
    CUstreamCaptureStatus::{self, *},
};

use crate::{api, state::*, stream::Work};

pub struct Capture {
    thread: ThreadId,
    mode: CUstreamCaptureMode,
    /// `None` once the capture is invalid.
    work: Option<Vec<Work>>,
}

impl Capture {
    pub fn add(&mut self, work: Work) -> Outcome {
        self.work.as_mut().ok_or_else(invalidated)?.push(work);
        Ok(())
    }

    pub fn invalidate(&mut self, rule: &str) -> Refusal {
        self.work = None;
        Refusal(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, rule.into())
    }
}

fn invalidated() -> Refusal {
    Refusal(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error ended the capture".into())
}

#[derive(Default)]
pub struct Event {
    stream: Option<Handle>,
    pub time: Option<f32>,
}

impl Driver {
    /// For the calls that a capture forbids: on its own thread, or in global mode on any.
    pub fn forbid_in_capture(&mut self) -> Outcome {
        let mut captures =
            self.streams.iter_mut().filter_map(|(_, _, stream)| stream.capture.as_mut());
        let forbidding = captures.find(|capture| match capture.mode {
            CU_STREAM_CAPTURE_MODE_GLOBAL => true,
            CU_STREAM_CAPTURE_MODE_THREAD_LOCAL => capture.thread == thread::current().id(),
            CU_STREAM_CAPTURE_MODE_RELAXED => false,
        });
        forbidding.map_or(Ok(()), |capture| {
            Err(capture.invalidate("this call is forbidden during a capture"))
        })
    }

    fn event(&mut self, handle: Handle) -> Outcome<&mut Event> {
        let card = self.current()?;
        self.events.get(card, handle)
    }
}

api! {
    fn cuStreamBeginCapture_v2(driver, stream: Handle, mode: CUstreamCaptureMode) {
        require(stream != 0, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream can't be captured")?;
        let capture = &mut driver.stream(stream)?.capture;
        require(capture.is_none(), CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already")?;
        *capture = Some(Capture { thread: thread::current().id(), mode, work: Some(Vec::new()) });
        Ok(())
    }

    fn cuStreamEndCapture(driver, stream: Handle, graph: Out<'_, Handle>) {
        let (card, capture) = (driver.current()?, driver.stream(stream)?.capture.take());
        let capture = capture.ok_or(Refusal(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured".into()))?;
        let allowed = capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture.thread == thread::current().id();
        require(allowed, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "a capture ends on the thread that began it")?;
        give(graph, driver.graphs.add(card, capture.work.ok_or_else(invalidated)?))
    }

    fn cuStreamIsCapturing(driver, stream: Handle, status: Out<'_, CUstreamCaptureStatus>) {
        give(status, match &driver.stream(stream)?.capture {
            None => CU_STREAM_CAPTURE_STATUS_NONE,
            Some(Capture { work: None, .. }) => CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            Some(_) => CU_STREAM_CAPTURE_STATUS_ACTIVE,
        })
    }

    fn cuGraphInstantiateWithFlags(driver, executable: Out<'_, Handle>, graph: Handle, _flags: u64) {
        let card = driver.current()?;
        let work = driver.graphs.get(card, graph)?.clone();
        give(executable, driver.executables.add(card, work))
    }

    fn cuGraphLaunch(driver, executable: Handle, stream: Handle) {
        let card = driver.current()?;
        if let Some(capture) = &mut driver.stream(stream)?.capture {
            return Err(capture.invalidate("a graph can't be launched into a capture"));
        }
        let work = driver.executables.get(card, executable)?.clone();
        work.into_iter().try_for_each(|work| driver.submit(stream, work))
    }

    fn cuGraphDestroy(driver, graph: Handle) {
        let card = driver.current()?;
        driver.graphs.remove(card, graph).map(drop)
    }

    fn cuGraphExecDestroy(driver, executable: Handle) {
        let card = driver.current()?;
        driver.executables.remove(card, executable).map(drop)
    }

    fn cuEventCreate(driver, event: Out<'_, Handle>, flags: u32) {
        let card = driver.current()?;
        require(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "the stand-in has only default events")?;
        give(event, driver.events.add(card, Event::default()))
    }

    fn cuEventRecord(driver, event: Handle, stream: Handle) {
        *driver.event(event)? = Event { stream: Some(stream), time: None };
        driver.submit(stream, Work::Record(event))
    }

    fn cuEventSynchronize(driver, event: Handle) {
        let stream = driver.event(event)?.stream;
        stream.map_or(Ok(()), |stream| driver.wait_for(stream))
    }

    fn cuEventElapsedTime_v2(driver, milliseconds: Out<'_, f32>, start: Handle, end: Handle) {
        let times = driver.event(start)?.time.zip(driver.event(end)?.time);
        let (start, end) = times.ok_or(Refusal(CUDA_ERROR_NOT_READY, "an event has not completed".into()))?;
        give(milliseconds, end - start)
    }

    fn cuEventDestroy_v2(driver, event: Handle) {
        let card = driver.current()?;
        driver.events.remove(card, event).map(drop)
    }
}
