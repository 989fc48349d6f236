//! Ratios of timings, and whether they are noisy.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{ARITHMETIC, COPY, KDSL, READ, Record, Timing, is_floor};

/// A ratio is noisy if its timings' spreads, each as a share of its median, add up to more than this.
pub const NOISY: f64 = 0.2;

/// One time over another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    pub ratio: f64,
    #[serde(default)]
    pub noisy: bool,
}

/// A case's headline: kdsl's speed as a multiple of the fastest handwritten rival's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpeedUp {
    pub over: String,
    #[serde(flatten)]
    pub by: Ratio,
}

/// The floor that takes longest, and kdsl's speed as a share of that floor's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Limit {
    pub floor: String,
    #[serde(flatten)]
    pub share: Ratio,
}

/// A timing from another file has that file's name after a space, and is no rival of this run's.
pub fn is_handwritten(contender: &str) -> bool {
    contender.starts_with("handwritten") && !contender.contains(' ')
}

impl Ratio {
    pub fn of(above: &Timing, below: &Timing) -> Option<Self> {
        let (top, bottom) = (above.median()?, below.median()?);
        let noisy = above.spread() / top + below.spread() / bottom > NOISY;
        Some(Self { ratio: top / bottom, noisy })
    }

    /// The geometric mean. It is noisy if a quarter of them are: fewer mostly cancel out.
    pub fn mean(ratios: impl IntoIterator<Item = Self>) -> Option<Self> {
        let ratios = ratios.into_iter().collect_vec();
        let log = ratios.iter().map(|one| one.ratio.ln()).sum::<f64>() / ratios.len() as f64;
        let noisy = 4 * ratios.iter().filter(|one| one.noisy).count() >= ratios.len();
        (!ratios.is_empty()).then(|| Self { ratio: log.exp(), noisy })
    }
}

/// A ratio whose spread isn't known.
impl From<f64> for Ratio {
    fn from(ratio: f64) -> Self {
        Self { ratio, noisy: false }
    }
}

impl std::fmt::Display for Ratio {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:.2}×", if self.noisy { "~" } else { "" }, self.ratio)
    }
}

impl SpeedUp {
    pub fn mean(records: &[Record]) -> Option<Ratio> {
        Ratio::mean(records.iter().filter_map(|record| Some(record.speed_up.as_ref()?.by)))
    }
}

impl Record {
    /// A contender's time over kdsl's.
    pub fn ratio(&self, contender: &str) -> Option<Ratio> {
        Ratio::of(self.timings.get(contender)?, self.timings.get(KDSL)?)
    }

    /// Works out `speed_up`, `limit` and `noisy` from the timings. Only what passed has a timing.
    pub fn summarise(&mut self) {
        let ratios = self.timings.keys().filter(|name| *name != KDSL);
        let ratios = ratios.filter_map(|name| Some((name.clone(), self.ratio(name)?)));
        let ratios = ratios.sorted_by(|a, b| a.1.ratio.total_cmp(&b.1.ratio)).collect_vec();
        let best = ratios.iter().find(|(name, _)| is_handwritten(name)).cloned();
        let binding =
            ratios.iter().rfind(|(name, _)| [COPY, READ, ARITHMETIC].contains(&&**name)).cloned();
        let rivals = ratios.iter().filter(|(name, _)| !is_floor(name));
        self.noisy = rivals.chain(&binding).any(|(_, ratio)| ratio.noisy);
        self.speed_up = best.map(|(over, by)| SpeedUp { over, by });
        self.limit = binding.map(|(floor, share)| Limit { floor, share });
    }
}
