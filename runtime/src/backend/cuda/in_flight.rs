//! Which kernels may be running, so that a fault's message can name them.
//!
//! The driver reports a fault at some later call, and never says which kernel caused it. Time here
//! is counted in epochs, and each synchronisation of the context begins a new one.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use itertools::Itertools;

use crate::util::lock;

/// A kernel, or a call of a library.
pub(crate) struct Launchable {
    name: String,
    /// The epoch of its last launch; 0 before the first.
    epoch: AtomicU64,
}

#[derive(Default)]
pub(crate) struct InFlight {
    all: Mutex<Vec<Weak<Launchable>>>,
    /// The last epoch that has ended.
    ended: AtomicU64,
    /// The last epoch whose launches are known to have finished without a fault.
    cleared: AtomicU64,
}

impl InFlight {
    pub fn register(&self, name: &str) -> Arc<Launchable> {
        let launchable = Arc::new(Launchable { name: name.into(), epoch: AtomicU64::new(0) });
        let mut all = lock(&self.all);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&launchable));
        launchable
    }

    /// Records a launch. It takes no lock, since every launch comes here.
    #[inline]
    pub fn launched(&self, launchable: &Launchable) {
        launchable.epoch.store(self.ended.load(Relaxed) + 1, Relaxed);
    }

    /// Ends the present epoch, and gives its number.
    pub fn end_epoch(&self) -> u64 {
        self.ended.fetch_add(1, Relaxed) + 1
    }

    /// Records that every launch up to the end of `epoch` has finished without a fault.
    pub fn clear(&self, epoch: u64) {
        self.cleared.fetch_max(epoch, Relaxed);
    }

    pub fn launched_after(&self, epoch: u64) -> Vec<Arc<Launchable>> {
        let all = lock(&self.all);
        all.iter().filter_map(Weak::upgrade).filter(|one| one.epoch.load(Relaxed) > epoch).collect()
    }

    /// Those that may have been running, as in "`a` or `b`".
    pub fn names(&self) -> Option<String> {
        let running = self.launched_after(self.cleared.load(Relaxed));
        let names = running.iter().map(|one| format!("`{}`", one.name)).unique().join(" or ");
        (!names.is_empty()).then_some(names)
    }
}
