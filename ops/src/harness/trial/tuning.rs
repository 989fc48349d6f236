//! Stored tuning for jobs: looking winners up, and searching for them.

use std::{borrow::Borrow, collections::HashMap, sync::Once};

use itertools::Itertools;
use kdsl::{Options, Target};
use kdsl_runtime::{
    Device, Outcome, Queue, Recording, Tensor, Tuned, Tuner, TuningKey, TuningStore,
    support::KeyShape,
};

use super::Trial;
use crate::harness::{Job, Op, Plan, Planned, Request, Result, Rival, Settings, Tensors, Tunables};

/// Whose kernels to plan.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    /// The operator's own, for this target.
    Kdsl(Target),
    /// A rival's, on this device.
    Rival(&'a dyn Rival, &'a Device),
}

impl Author<'_> {
    fn plan(self, job: &Job, pinned: &Tunables) -> Result<Option<Box<dyn Plan>>> {
        match self {
            Self::Kdsl(target) => job.operator.plan(&job.problem, target, pinned).map(Some),
            Self::Rival(rival, device) => rival.plan(&job.problem, device, pinned),
        }
    }

    fn pins(self, job: &Job) -> Tunables {
        if let Self::Kdsl(_) = self { job.pinned.clone() } else { Tunables::new() }
    }

    fn kernel(self, job: &Job) -> String {
        let operator = job.operator.signature().name;
        if let Self::Rival(rival, _) = self {
            format!("{operator}/{}", rival.name())
        } else {
            operator.into()
        }
    }

    /// Records a plan's launches, without its preparation, as the tuner does.
    fn record(self, job: &Job, plan: &dyn Plan, options: Options) -> Result<Recording> {
        let tensors = Tensors::phantoms(&job.problem, plan)?;
        let launch = |queue: &Queue| plan.launch(queue, &tensors);
        match self {
            Self::Kdsl(_) => Recording::of(options, launch),
            Self::Rival(_, device) => device.queue().dependent(options.dependent).record(launch),
        }
    }
}

/// A plan, and whether stored tuning had a part in it.
#[allow(missing_docs)]
pub struct Chosen {
    pub plan: Box<dyn Plan>,
    pub is_tuned: bool,
}

/// The stored winners that apply to one device or architecture.
pub struct Tuning<S = TuningStore> {
    store: S,
    options: Options,
    /// By kernel and shape.
    keys: HashMap<(String, String), TuningKey>,
    /// For each of those keys that has no winner, another device that has one.
    other_devices: HashMap<TuningKey, String>,
    other_device_warning: Once,
}

impl<S: Borrow<TuningStore>> Tuning<S> {
    /// The winners of `device`. With none, or the simulator, those of any device of this
    /// architecture, so that what is emitted, warmed and simulated is what would run there.
    pub fn new(store: S, options: Options, device: Option<&Device>) -> Self {
        let device = device.filter(|device| !device.is_sim());
        let stored = store.borrow().winners().into_iter().map(|(key, _)| key);
        let stored = stored.filter(|key| key.target() == Some(options.target)).collect_vec();
        let (mut keys, mut other_devices) = (HashMap::new(), HashMap::new());
        for key in &stored {
            // The store is asked under this device's name, and decides whether another's winner serves.
            let own = device.map(|device| TuningKey::new(device, &*key.kernel, &*key.shape));
            let own = own.unwrap_or_else(|| key.clone());
            if !store.borrow().is_pinned() && stored.binary_search(&own).is_err() {
                other_devices.insert(own.clone(), key.device.clone());
            }
            keys.insert((key.kernel.clone(), key.shape.clone()), own);
        }
        Self { store, options, keys, other_devices, other_device_warning: Once::new() }
    }

    /// Drops the warning that winners are for another device, which is no news to one who is tuning.
    #[cfg(feature = "cli")]
    pub(crate) fn ignore_other_devices(&mut self) {
        self.other_devices.clear();
    }

    /// The store.
    pub fn store(&self) -> &TuningStore {
        self.store.borrow()
    }

    /// Plans a job: its pins first, then a stored winner, then the author's own heuristic.
    pub fn choose(&self, job: &Job, author: Author) -> Result<Option<Chosen>> {
        let pins = author.pins(job);
        let winner = self.winners_of_parts(job, author).or_else(|| self.winner(job, author));
        let tuned = winner.and_then(|winner| overlay(&winner, &pins));
        if let Some(Ok(Some(plan))) = tuned.map(|tunables| author.plan(job, &tunables))
            && author.record(job, &*plan, self.options).is_ok()
        {
            return Ok(Some(Chosen { plan, is_tuned: true }));
        }
        Ok(author.plan(job, &pins)?.map(|plan| Chosen { plan, is_tuned: false }))
    }

    /// The winners of the cases that an operator is made of, as that operator's pins: `block` of
    /// the third case is `2.block`. With no stored tuning, `parts` is not called.
    pub fn winners(&self, parts: impl FnOnce() -> Result<Vec<Job>>) -> Result<Tunables> {
        let mut pins = Tunables::new();
        if self.keys.is_empty() {
            return Ok(pins);
        }
        for (position, part) in parts()?.iter().enumerate() {
            let winner = self.winner(part, Author::Kdsl(self.options.target)).unwrap_or_default();
            for (name, value) in winner.iter() {
                pins.set(&format!("{position}.{name}"), value.clone());
            }
        }
        Ok(pins)
    }

    fn winners_of_parts(&self, job: &Job, author: Author) -> Option<Tunables> {
        let Author::Kdsl(_) = author else { return None };
        self.winners(|| job.operator.parts(&job.problem)).ok().filter(|pins| !pins.is_empty())
    }

    /// The winner for this mode and the case's own pins, else the plain one for the shape.
    fn winner(&self, job: &Job, author: Author) -> Option<Tunables> {
        let (plain, none) = (self.options.dependent(false), Tunables::new());
        let modes = [(self.options, &job.own_pins), (plain, &job.own_pins), (plain, &none)];
        let keys = modes.into_iter().filter_map(|(options, pins)| {
            Some((options, self.keys.get(&(author.kernel(job), shape(job, options, pins)))?))
        });
        let winner = keys.clone().find_map(|(options, key)| {
            let version = |config: &Tunables| match author.plan(job, config)? {
                Some(plan) => Ok(author.record(job, &*plan, options)?.version()),
                None => Ok(String::new()),
            };
            self.store().lookup(key, version)
        });
        if winner.is_none() && matches!(author, Author::Kdsl(_)) {
            keys.for_each(|(_, key)| self.warn_of_other_device(key));
        }
        winner
    }

    fn warn_of_other_device(&self, key: &TuningKey) {
        let Some(other) = self.other_devices.get(key) else { return };
        self.other_device_warning.call_once(|| {
            log::warn!(
                "the winners for `{other}` are not used on `{}`; tune here, or set KDSL_TUNING to \
                 a tuning file to use its winners on any device of their architecture",
                key.device
            );
        });
    }

    /// Finds the author's fastest plan that passes the trial. `None` if it has nothing to choose.
    pub fn search(
        &self,
        job: &Job,
        author: Author,
        trial: &Trial,
        tuner: &Tuner,
    ) -> Result<Option<(Box<dyn Plan>, Tuned)>> {
        let Some(untuned) = author.plan(job, &author.pins(job))? else { return Ok(None) };
        let others = candidates(job, author, &untuned.tunables())?;
        if others.is_empty() && matches!(author, Author::Rival(..)) {
            return Ok(None);
        }
        // The heuristic's choice goes first, and so wins a tie.
        let others = others.iter().filter_map(|tunables| author.plan(job, tunables).ok()?);
        let plans = std::iter::once(untuned).chain(others).map(|p| (p.tunables(), p));
        let mut plans: indexmap::IndexMap<_, _> = plans.unique_by(|plan| plan.0.clone()).collect();

        let launch = |queue: &Queue, config: &Tunables, all: &[Tensor]| {
            let tensors = Tensors { all: all.into(), ..trial.tensors.clone() };
            // The trial's own queue prepares at once, which keeps that out of the timed launches.
            plans[config].launch(queue, &tensors.prepared(&trial.queue, &*plans[config])?)
        };
        let configs = plans.keys().cloned().collect_vec();
        let tuned = tuner.search(&trial.judge, &trial.tensors.all, &configs, launch)?;
        for candidate in &tuned.trials {
            if let Outcome::Failed(error) = &candidate.outcome {
                log::warn!(
                    "{}: {} {} was rejected: {error}",
                    job.name,
                    author.kernel(job),
                    candidate.config
                );
            }
        }
        Ok(plans.swap_remove(&tuned.config).map(|plan| (plan, tuned)))
    }

    /// Keeps the result of a search on `device`.
    pub fn keep(&self, job: &Job, author: Author, device: &Device, tuned: &Tuned) -> Result<()> {
        let key =
            TuningKey::new(device, author.kernel(job), shape(job, self.options, &job.own_pins));
        self.store().insert(key, tuned.winner())
    }
}

impl Request {
    /// The stored winner for this request with these `NAME=VALUE`s, on this queue's device.
    pub fn winner<'a>(
        mut self,
        settings: impl IntoIterator<Item = &'a str>,
        store: &TuningStore,
        queue: &Queue,
    ) -> Result<Option<Tunables>> {
        let settings = Settings::parse(settings)?;
        settings.check_no_sweep()?;
        settings.values().try_for_each(|(name, text)| self.set(name, text))?;
        let job = Job::new(self.operator(), self.resolve()?, Tunables::new());
        let tuning = Tuning::new(store, queue.options(), queue.device());
        Ok(tuning.winner(&job, Author::Kdsl(queue.target())))
    }
}

impl<O: Op> Planned<O> {
    /// Plans `op` for this queue's device with what the command's `tune` found, or with its defaults
    /// if `store` has nothing. `settings` says the rest of the case, as in `with=bias`.
    pub fn tuned(op: O, store: &TuningStore, queue: &Queue, settings: &str) -> Result<Self> {
        let winner = Request::of(&op).winner(settings.split_whitespace(), store, queue)?;
        Self::new(op, queue.target(), &winner.unwrap_or_default())
    }
}

/// Everything that a winner depends on. Scalars are left out, since they don't change the code.
fn shape(job: &Job, options: Options, pins: &Tunables) -> String {
    let mut shape = KeyShape::default();
    for param in &job.operator.signature().params {
        if !(param.is_scalar() || param.is_added && param.is_default(&job.problem.params)) {
            shape.setting(param.name, job.problem.params[param.name]);
        }
    }
    job.problem
        .layouts()
        .for_each(|(name, layout)| shape.tensor(name, layout.dtype, &layout.shape));
    pins.iter().for_each(|(name, value)| shape.setting(name, value));
    shape.finish(options)
}

/// `base` with these pins, unless they ask for another schedule or for a tunable that it lacks.
fn overlay(base: &Tunables, pins: &Tunables) -> Option<Tunables> {
    pins.iter().try_fold(base.clone(), |tunables, (name, value)| {
        let fits = match name {
            "schedule" => base.get(name).is_none_or(|own| own == value),
            _ => base.get(name).is_some(),
        };
        fits.then(|| tunables.with(name, value.clone()))
    })
}

/// The author's candidates, with the job's pins and every point of its own space.
fn candidates(job: &Job, author: Author, untuned: &Tunables) -> Result<Vec<Tunables>> {
    let target = match author {
        Author::Kdsl(target) => target,
        Author::Rival(rival, device) => return Ok(rival.candidates(&job.problem, device.target())),
    };
    let mut offered = job.operator.candidates(&job.problem, target);
    offered.push(untuned.clone());
    let matters = |name: &str| offered.iter().any(|tunables| tunables.get(name).is_some());
    let mut space = Settings::clone(&job.space);
    space.0.retain(|name, _| job.pinned.get(name).is_none());
    space.0.retain(|name, _| {
        matters(name) || {
            log::warn!("`{name}` means nothing to {} on {target}", job.operator.signature().name);
            false
        }
    });
    let mut candidates = Vec::new();
    for point in space.points()? {
        let mut pins = Tunables::new();
        point.iter().try_for_each(|(name, text)| Job::pin(job.operator, &mut pins, name, text))?;
        let pinned = job.pinned.iter().filter(|pin| matters(pin.0));
        pinned.for_each(|(name, value)| pins.set(name, value.clone()));
        candidates.extend(offered.iter().filter_map(|tunables| overlay(tunables, &pins)));
    }
    Ok(candidates)
}
