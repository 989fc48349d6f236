//! The trace in progress on this thread.
//!
//! Rust's operators can't return a `Result`, so the first error is kept here and the user's
//! function is unwound, since it may be in a loop of any length. Where unwinding is impossible,
//! later calls do nothing.

use std::{
    cell::RefCell,
    ops::{Deref, DerefMut},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::atomic::{AtomicU64, Ordering},
};

use super::Inputs;
use crate::{
    Arg, Kernel, Location, Options, TensorSpec,
    build::{Builder, Result},
    ir::{Digit, Function, Id, LoopId},
};

thread_local! {
    static CURRENT: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// One pass through a body. No two share a number, even in different kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Scope(u64);

/// An entity of the IR, usable while the body that made it is open.
#[derive(Clone, Copy, Debug)]
pub struct Handle {
    index: u32,
    scope: Scope,
}

/// What a call gives after a mistake.
pub const POISON: Handle = Handle { index: 0, scope: Scope(0) };

pub struct Trace {
    builder: Builder,
    scopes: Vec<(Scope, Option<LoopId>)>,
    error: Option<crate::Error>,
    /// What `threads` first declared, on a CPU too.
    pub threads: Option<usize>,
    pub digits: Vec<Digit>,
}

impl Deref for Trace {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Trace {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Trace {
    /// Opens a body, which is that of `within` if it is a loop's.
    pub fn enter(&mut self, within: Option<LoopId>) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if !self.scopes.is_empty() {
            self.open.push(Vec::new());
        }
        self.scopes.push((Scope(NEXT.fetch_add(1, Ordering::Relaxed)), within));
    }

    pub fn leave(&mut self) -> Vec<crate::ir::Stmt> {
        self.scopes.pop();
        self.close()
    }

    fn innermost(&self) -> (Scope, Option<LoopId>) {
        *self.scopes.last().expect("the kernel's own scope is open")
    }

    /// The loop whose body is the innermost open one.
    pub fn current_loop(&self) -> Option<LoopId> {
        self.innermost().1
    }

    pub fn handle(&self, id: impl Id) -> Handle {
        self.handle_at(id.index())
    }

    pub fn handle_at(&self, index: usize) -> Handle {
        Handle { index: index as u32, scope: self.innermost().0 }
    }

    pub fn get<I: Id>(&self, handle: Handle) -> Result<I> {
        self.position(handle).map(I::new)
    }

    pub fn position(&self, handle: Handle) -> Result<usize> {
        if self.scopes.iter().any(|open| open.0 == handle.scope) {
            return Ok(handle.index as usize);
        }
        self.invalid(
            "this uses something that was made in an earlier trip of a loop, or in a body that \
             has ended; carry a tile out of a loop, or from trip to trip, in a `Var`",
        )
    }

    /// The entity's position, if the innermost open body made it.
    pub fn made_here(&self, handle: Handle) -> Option<usize> {
        (handle.scope == self.innermost().0).then_some(handle.index as usize)
    }
}

/// Runs `record` on the trace, blaming the caller's line for what it adds or refuses.
#[track_caller]
pub fn with<T>(record: impl FnOnce(&mut Trace) -> Result<T>) -> Option<T> {
    with_at(std::panic::Location::caller(), record)
}

#[track_caller]
pub fn with_at<T>(at: Location, record: impl FnOnce(&mut Trace) -> Result<T>) -> Option<T> {
    let result = CURRENT.with_borrow_mut(|trace| {
        let trace = trace.as_mut()?;
        if trace.error.is_some() {
            return Some(None);
        }
        trace.at = at;
        let result = trace.check_size().and_then(|()| record(trace));
        Some(result.map_err(|error| trace.error = Some(error)).ok())
    });
    let result = result.expect("tiles exist only while a #[kernel] is traced, on its thread");
    if result.is_none() && cfg!(panic = "unwind") && !std::thread::panicking() {
        resume_unwind(Box::new(Abandoned));
    }
    result
}

/// Like [`with`], for a call that makes an entity.
#[track_caller]
pub fn make<I: Id>(record: impl FnOnce(&mut Trace) -> Result<I>) -> Handle {
    with(|trace| record(trace).map(|id| trace.handle(id))).unwrap_or(POISON)
}

/// What unwinds the user's function after a mistake.
struct Abandoned;

/// Runs the kernel's function and returns what it recorded.
pub fn trace<K: Kernel>(
    kernel: &K,
    args: &[Arg<TensorSpec>],
    options: Options,
) -> Result<Function> {
    let mut inputs = Inputs::new(K::NAME, K::PARAMS, args)?;
    let builder = Builder::new(Function::new(K::PARAMS, options), std::panic::Location::caller());
    let mut trace =
        Trace { builder, scopes: Vec::new(), error: None, threads: None, digits: Vec::new() };
    trace.enter(None);
    let outer = CURRENT.replace(Some(trace));
    let ran = catch_unwind(AssertUnwindSafe(|| kernel.trace(&mut inputs)));
    let trace = CURRENT.replace(outer).expect("the trace was just installed");
    match (ran, &trace.error) {
        (Err(panic), _) if !panic.is::<Abandoned>() => resume_unwind(panic),
        (_, Some(error)) => Err(error.clone()),
        _ if trace.scopes.len() > 1 => {
            trace.invalid("a `steps` loop was never finished; run it to its end, with `for`")
        }
        _ => Ok(trace.builder.finish()),
    }
}
