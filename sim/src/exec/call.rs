//! Local memory and calls. Each lane has its own stack, so diverged lanes can make different calls.

use std::ops::Range;

use super::warp::State;
use super::{Outcome, Turn};
use crate::FaultKind;
use crate::bytes::Bytes;
use crate::code::{Call, Callee, Kernel, Op, Pc, Reg};
use crate::lanes::{self, Lanes, Row, WARP};

/// The most registers that a thread's recursive calls may have saved at once.
const MAX_SAVED: usize = 1 << 17;
/// A call costs an extra step for this many bytes of frame, saved registers and outer frames.
const WORK_PER_STEP: usize = 64;

struct Frame {
    call: Pc,
    /// An index into [`Kernel::routines`].
    routine: usize,
    caller_top: u32,
    /// Values and undefined bits of the routine's registers, if an outer call is using them.
    saved: Vec<(u32, u32)>,
    /// How many registers this call and the outer ones have saved.
    total_saved: usize,
}

/// The local memory of a warp's lanes, one after another.
pub(super) struct Stack {
    pub bytes: Bytes,
    stride: u32,
    tops: Row,
    frames: [Vec<Frame>; WARP],
}

impl Stack {
    pub fn new(kernel: &Kernel) -> Self {
        let stride = kernel.stack_bytes;
        Self {
            bytes: Bytes::undefined(stride as usize * WARP),
            stride,
            tops: [0; WARP],
            frames: Default::default(),
        }
    }

    pub fn reset(&mut self, kernel: &Kernel) {
        let frame = kernel.routines[0].frame_bytes;
        self.tops = [frame; WARP];
        if frame > 0 {
            (0..WARP).for_each(|lane| self.bytes.mark(self.range(lane, 0, &(0..frame)), false));
        }
        if kernel.routines.len() > 1 {
            self.frames.iter_mut().for_each(Vec::clear);
        }
    }

    pub fn top(&self, lane: usize) -> usize {
        self.tops[lane] as usize
    }

    pub fn deepest(&self) -> usize {
        self.tops.into_iter().max().unwrap_or(0) as usize
    }

    /// Where a lane's local address is in `bytes`.
    pub fn offset(&self, lane: usize, address: u32) -> u32 {
        lane as u32 * self.stride + address
    }

    /// Where a variable of the frame at `frame` is in `bytes`.
    pub fn range(&self, lane: usize, frame: u32, variable: &Range<u32>) -> Range<usize> {
        let start = self.offset(lane, frame + variable.start) as usize;
        start..start + variable.len()
    }

    /// Copies variables from one frame to another of the same lane.
    fn pass(&mut self, lane: usize, from: (u32, &[Range<u32>]), to: (u32, &[Range<u32>])) {
        for (source, target) in from.1.iter().zip(to.1) {
            for (source, target) in
                self.range(lane, from.0, source).zip(self.range(lane, to.0, target))
            {
                self.bytes.data[target] = self.bytes.data[source];
                self.bytes.set_undefined_bytes(target, 1, self.bytes.undefined_bytes(source, 1));
            }
        }
    }
}

impl Turn<'_, '_> {
    /// Says whether the lanes go straight on to the next instruction, as they do after `printf`.
    pub(super) fn call(&mut self, call: &Call, lanes: Lanes) -> Outcome<bool> {
        let pointer = match call.callee {
            Callee::Function(pointer) => pointer,
            Callee::Printf => return self.printf(call, lanes).map(|()| true),
            Callee::AssertFail => return Err(self.assertion_failed(call, lanes::first(lanes))),
        };
        self.require_defined(pointer, lanes, "a call")?;
        self.check_deadline(lanes)?;
        for lane in lanes::each(lanes) {
            let address = self.warp.registers.get(pointer, lane);
            let Some(&index) = self.machine.job.kernel.callable.get(&address) else {
                let summary = format!("a call to {address:#x}, which is not a function");
                return Err(self.fault(FaultKind::OutOfBounds, summary, "calls", 1 << lane, None));
            };
            self.enter(call, index, lane)?;
        }
        Ok(false)
    }

    fn enter(&mut self, call: &Call, index: usize, lane: usize) -> Outcome {
        let routine = &self.machine.job.kernel.routines[index];
        let (stack, registers) = (&mut self.warp.stack, &mut self.warp.registers);
        let caller_top = stack.tops[lane];
        // A frame takes room even when it is empty, so endless recursion overflows.
        let frame = (caller_top + 1).next_multiple_of(16);
        if frame + routine.frame_bytes > stack.stride {
            let summary = format!("a call overflows the thread's stack of {} bytes", stack.stride);
            return Err(self.fault(FaultKind::OutOfBounds, summary, "calls", 1 << lane, None));
        }
        let frames = &mut stack.frames[lane];
        let recursive = frames.iter().any(|outer| outer.routine == index);
        let in_use = if recursive { &routine.slots[..] } else { &[] };
        let total_saved = frames.last().map_or(0, |outer| outer.total_saved) + in_use.len();
        if total_saved > MAX_SAVED {
            let summary = format!("a recursion overflows the limit of {MAX_SAVED} saved registers");
            return Err(self.fault(FaultKind::OutOfBounds, summary, "calls", 1 << lane, None));
        }
        let save =
            |&slot| (registers.row(slot)[lane], registers.unknown(Reg::word(slot), lane) as u32);
        let saved: Vec<_> = in_use.iter().map(save).collect();
        self.machine.host_memory.charge(size_of::<Frame>() + size_of_val(&saved[..]))?;
        self.machine
            .spend((routine.frame_bytes as usize + saved.len() + frames.len()) / WORK_PER_STEP);
        frames.push(Frame { call: self.pc, routine: index, caller_top, saved, total_saved });
        stack.tops[lane] = frame + routine.frame_bytes;
        stack.bytes.mark(stack.range(lane, frame, &(0..routine.frame_bytes)), false);
        stack.pass(
            lane,
            (registers.row(call.frame_pointer)[lane], &call.arguments),
            (frame, &routine.params),
        );
        registers.set(Reg::word(routine.frame_pointer), lane, frame.into(), 0);
        self.warp.park(routine.start, 1 << lane, State::Ready);
        Ok(())
    }

    pub(super) fn return_from_call(&mut self, lanes: Lanes) {
        let kernel = self.machine.job.kernel;
        for lane in lanes::each(lanes) {
            let (stack, registers) = (&mut self.warp.stack, &mut self.warp.registers);
            let frame = stack.frames[lane].pop().expect("only a call reaches a function");
            let Op::Call(call) = &kernel.code[frame.call as usize].op else {
                unreachable!("only a call makes a frame")
            };
            let routine = &kernel.routines[frame.routine];
            let own = registers.row(routine.frame_pointer)[lane];
            for (&slot, (value, unknown)) in routine.slots.iter().zip(frame.saved) {
                registers.set(Reg::word(slot), lane, value.into(), unknown.into());
            }
            stack.pass(
                lane,
                (own, &routine.results),
                (registers.row(call.frame_pointer)[lane], &call.results),
            );
            stack.tops[lane] = frame.caller_top;
            self.warp.park(frame.call + 1, 1 << lane, State::Ready);
        }
    }
}
