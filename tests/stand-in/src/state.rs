//! The driver's state, and what every call does first.

use std::{
    cell::Cell,
    collections::BTreeMap,
    env,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

pub use cudarc::driver::sys::CUresult::{self, *};
use kdsl_sim::{Memory, Module};

use crate::{
    blas::Blas,
    graph::Event,
    kernel::Function,
    stream::{Stream, Work},
};

/// An error code, and the rule that the caller broke. The rule is empty if the caller did no wrong.
pub struct Refusal(pub CUresult, pub String);

pub type Outcome<T = ()> = Result<T, Refusal>;

pub fn require(condition: bool, code: CUresult, rule: &str) -> Outcome {
    if condition { Ok(()) } else { Err(Refusal(code, rule.into())) }
}

/// Refuses an attribute that the real library has and the stand-in doesn't implement.
pub fn lacks<T>(attribute: impl std::fmt::Debug) -> Outcome<T> {
    Err(Refusal(CUDA_ERROR_NOT_SUPPORTED, format!("the stand-in lacks {attribute:?}")))
}

/// Where a call puts a result. A null pointer is `None`.
pub type Out<'a, T> = Option<&'a mut T>;

pub fn give<T>(out: Out<'_, T>, value: T) -> Outcome {
    *out.ok_or(Refusal(CUDA_ERROR_INVALID_VALUE, "a result's pointer is null".into()))? = value;
    Ok(())
}

/// Stands for any of the driver's opaque pointers. None is used twice.
pub type Handle = usize;

/// A card's primary context is this plus its ordinal.
pub const FIRST_CONTEXT: Handle = 0x100;

thread_local! {
    /// The ordinal of the card whose context is current.
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub struct Card {
    pub capability: u32,
    pub retained: u32,
    /// After a kernel faults, the context is of no further use.
    pub fault: Option<CUresult>,
}

/// Objects of one kind, each of which belongs to a card.
pub struct Objects<T>(BTreeMap<Handle, (usize, T)>);

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Objects<T> {
    pub fn get(&mut self, card: usize, handle: Handle) -> Outcome<&mut T> {
        let found = self.0.get_mut(&handle).filter(|(owner, _)| *owner == card);
        let rule = || {
            format!(
                "{handle:#x} is not a live {} of the current context",
                std::any::type_name::<T>()
            )
        };
        found.map(|(_, object)| object).ok_or_else(|| Refusal(CUDA_ERROR_INVALID_HANDLE, rule()))
    }

    pub fn remove(&mut self, card: usize, handle: Handle) -> Outcome<T> {
        self.get(card, handle)?;
        Ok(self.0.remove(&handle).expect("it was just found").1)
    }

    pub fn add(&mut self, card: usize, object: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(1, Ordering::Relaxed);
        self.insert(card, handle, object);
        handle
    }

    pub fn insert(&mut self, card: usize, handle: Handle, object: T) {
        self.0.insert(handle, (card, object));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Each object's card, its handle and itself, in the order of the handles.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, Handle, &mut T)> {
        self.0.iter_mut().map(|(&handle, (card, object))| (*card, handle, object))
    }

    /// Keeps the objects that `keep` accepts, given each with its card.
    pub fn retain(&mut self, keep: impl Fn(usize, &T) -> bool) {
        self.0.retain(|_, (card, object)| keep(*card, object));
    }

    pub fn card_of(&self, handle: Handle) -> Option<usize> {
        self.0.get(&handle).map(|&(card, _)| card)
    }
}

#[derive(Default)]
pub struct Driver {
    pub started: bool,
    pub cards: Vec<Card>,
    pub memory: Memory,
    /// Each allocation's size, by its address.
    pub allocations: Objects<usize>,
    pub modules: Objects<Module>,
    pub functions: Objects<Function>,
    pub streams: Objects<Stream>,
    /// Each card's default stream.
    pub legacy: Vec<Stream>,
    pub events: Objects<Event>,
    pub graphs: Objects<Vec<Work>>,
    pub executables: Objects<Vec<Work>>,
    pub blas: Blas,
    /// Cubins, with the PTX that runs in their place.
    pub pairs: Vec<(Vec<u8>, String)>,
    /// The call that is to fail next, and how.
    pub failure: Option<(String, CUresult)>,
    /// How often each call was made. It also counts `refused` calls, `dependent` and `clustered`
    /// launches, and as `pooled` each GEMM that was left to allocate its own workspace.
    pub counts: BTreeMap<&'static str, u64>,
    /// Made-up milliseconds: one for each kernel.
    pub clock: f32,
}

/// The errors that a test may inject.
pub fn error_of(code: u32) -> CUresult {
    let known = [
        CUDA_ERROR_OUT_OF_MEMORY,
        CUDA_ERROR_NO_DEVICE,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        CUDA_ERROR_LAUNCH_FAILED,
    ];
    known.into_iter().find(|&error| error as u32 == code).unwrap_or(CUDA_ERROR_UNKNOWN)
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
    let cards = env::var("STAND_IN_CARDS").unwrap_or("100".into());
    let card = |capability| Card { capability, retained: 0, fault: None };
    let cards: Vec<_> = cards.split(',').filter_map(|text| text.parse().ok()).map(card).collect();
    let failure = env::var("STAND_IN_FAIL").ok().and_then(|text| {
        let (name, code) = text.split_once(':')?;
        Some((name.to_owned(), error_of(code.parse().ok()?)))
    });
    let legacy = cards.iter().map(|_| Stream::default()).collect();
    Mutex::new(Driver { cards, legacy, failure, ..Driver::default() })
});

pub fn call(name: &'static str, body: impl FnOnce(&mut Driver) -> Outcome) -> CUresult {
    let driver = &mut *DRIVER.lock().expect("a panic in the stand-in aborts");
    driver.count(name);
    if let Some((_, error)) = driver.failure.take_if(|(failing, _)| failing == name) {
        return error;
    }
    let early = ["cuInit", "cuDriverGetVersion", "cuGetErrorString", "cublasGetProperty"]
        .contains(&name)
        || name.starts_with("standIn");
    match require(early || driver.started, CUDA_ERROR_NOT_INITIALIZED, "cuInit comes first")
        .and_then(|()| body(driver))
    {
        Ok(()) => CUDA_SUCCESS,
        // With no rule it isn't the caller's mistake, so it is neither counted nor printed.
        Err(Refusal(error, rule)) if rule.is_empty() => error,
        Err(Refusal(error, rule)) => {
            driver.count("refused");
            eprintln!("stand-in: {name}: {error:?}: {rule}");
            error
        }
    }
}

impl Driver {
    pub fn count(&mut self, name: &'static str) {
        *self.counts.entry(name).or_default() += 1;
    }

    /// The card whose context is current on this thread, if it can still be used.
    pub fn current(&self) -> Outcome<usize> {
        let card = CURRENT
            .get()
            .ok_or(Refusal(CUDA_ERROR_INVALID_CONTEXT, "no context is current".into()))?;
        require(
            self.cards[card].retained > 0,
            CUDA_ERROR_CONTEXT_IS_DESTROYED,
            "the context has been released",
        )?;
        self.cards[card].fault.map_or(Ok(card), |fault| Err(Refusal(fault, String::new())))
    }

    /// How many objects are alive, contexts included.
    pub fn live(&self) -> usize {
        let contexts = self.cards.iter().filter(|card| card.retained > 0).count();
        contexts
            + self.allocations.count()
            + self.modules.count()
            + self.streams.count()
            + self.blas.live()
            + self.graphs.count()
            + self.executables.count()
            + self.events.count()
    }
}
