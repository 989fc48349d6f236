//! Streams. Work waits in its stream until something waits for it.

use std::{collections::VecDeque, mem};

use crate::{api, blas::Gemm, graph::Capture, kernel::Run, state::*};

const NON_BLOCKING: u32 = 1;

#[derive(Clone)]
pub enum Work {
    Kernel(Run),
    Gemm(Gemm),
    Write { to: u64, bytes: Vec<u8> },
    Copy { to: u64, from: u64, len: usize },
    Record(Handle),
}

#[derive(Default)]
pub struct Stream {
    pending: VecDeque<Work>,
    pub capture: Option<Capture>,
    /// The allocations that its last kernel wrote, which a dependent launch must wait for.
    pub written: Vec<u64>,
}

impl Driver {
    /// A stream of the current context. Null is its default stream.
    pub fn stream(&mut self, handle: Handle) -> Outcome<&mut Stream> {
        let card = self.current()?;
        if handle == 0 { Ok(&mut self.legacy[card]) } else { self.streams.get(card, handle) }
    }

    pub fn submit(&mut self, stream: Handle, work: Work) -> Outcome {
        let stream = self.stream(stream)?;
        match &mut stream.capture {
            Some(capture) => return capture.add(work),
            None => stream.pending.push_back(work),
        }
        Ok(())
    }

    /// Does a stream's work.
    pub fn wait_for(&mut self, handle: Handle) -> Outcome {
        if let Some(capture) = &mut self.stream(handle)?.capture {
            return Err(capture.invalidate("a stream that is being captured can't be waited for"));
        }
        while let Some(work) = self.stream(handle)?.pending.pop_front() {
            let card = self.current()?;
            self.perform(handle, work)
                .inspect_err(|refusal| self.cards[card].fault = Some(refusal.0))?;
        }
        self.stream(handle)?.written.clear();
        Ok(())
    }

    fn perform(&mut self, stream: Handle, work: Work) -> Outcome {
        self.clock += f32::from(matches!(work, Work::Kernel(_) | Work::Gemm(_)));
        let previous = mem::take(&mut self.stream(stream)?.written);
        match work {
            Work::Kernel(run) => self.stream(stream)?.written = self.run(run, &previous)?,
            Work::Gemm(gemm) => self.stream(stream)?.written = vec![self.multiply(&gemm)?],
            Work::Write { to, bytes } => self.memory.write(to, &bytes)?,
            Work::Copy { to, from, len } => {
                let bytes = self.memory.read(from, len)?.to_vec();
                self.memory.write(to, &bytes)?;
            }
            Work::Record(event) => {
                // The event may have been destroyed since it was recorded.
                let card = self.current()?;
                if let Ok(event) = self.events.get(card, event) {
                    event.time = Some(self.clock);
                }
            }
        }
        Ok(())
    }
}

api! {
    fn cuStreamCreate(driver, stream: Out<'_, Handle>, flags: u32) {
        let card = driver.current()?;
        require(flags == NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED, "the stand-in has only non-blocking streams")?;
        give(stream, driver.streams.add(card, Stream::default()))
    }

    /// Work that is already submitted still completes.
    fn cuStreamDestroy_v2(driver, stream: Handle) {
        let card = driver.current()?;
        driver.wait_for(stream)?;
        driver.streams.remove(card, stream).map(drop)
    }

    fn cuStreamSynchronize(driver, stream: Handle) {
        driver.wait_for(stream)
    }

    fn cuCtxSynchronize(driver) {
        let card = driver.current()?;
        let own = driver.streams.iter_mut().filter(|&(owner, ..)| owner == card);
        let streams: Vec<_> = own.map(|(_, handle, _)| handle).chain([0]).collect();
        streams.into_iter().try_for_each(|stream| driver.wait_for(stream))
    }
}
