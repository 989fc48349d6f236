//! How logits become experts and their weights.

use std::{fmt, str::FromStr};

use crate::{Error, Result, harness::unknown, validate};

/// The function from a logit to an expert's score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Score {
    /// 1 / (1 + e⁻ˣ).
    #[default]
    Sigmoid,
    /// The softmax over all experts.
    Softmax,
    /// √ln(1 + eˣ).
    SqrtSoftplus,
}

impl Score {
    pub(crate) const NAMES: [&str; 3] = ["sigmoid", "softmax", "sqrt-softplus"];
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

/// Reads the names that `Display` writes, and transformers' `sqrtsoftplus`.
impl FromStr for Score {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "sigmoid" => Ok(Self::Sigmoid),
            "softmax" => Ok(Self::Softmax),
            "sqrt-softplus" | "sqrtsoftplus" => Ok(Self::SqrtSoftplus),
            _ => Err(unknown("score", name, Self::NAMES)),
        }
    }
}

/// How a model picks its experts.
///
/// ```
/// use kdsl_ops::router_topk::Routing;
///
/// let deepseek_v3 = Routing::top(8).groups(4, 8).scale(2.5);
/// assert_eq!((deepseek_v3.top_groups, deepseek_v3.groups), (4, 8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Routing {
    /// The experts a token.
    pub top_k: usize,
    /// The function from a logit to a score.
    pub score: Score,
    /// The equal runs that the experts are divided into.
    pub groups: usize,
    /// The best groups, whose experts alone can be chosen.
    pub top_groups: usize,
    /// Whether a token's weights are divided by their sum.
    pub renormalize: bool,
    /// The factor of every weight.
    pub scale: f32,
}

impl Routing {
    /// The best `top_k` sigmoids of all experts, renormalised.
    pub const fn top(top_k: usize) -> Self {
        Self {
            top_k,
            score: Score::Sigmoid,
            groups: 1,
            top_groups: 1,
            renormalize: true,
            scale: 1.0,
        }
    }

    /// Scores with this function.
    pub const fn score(self, score: Score) -> Self {
        Self { score, ..self }
    }

    /// Chooses within the `best` of `groups` groups.
    pub const fn groups(self, best: usize, groups: usize) -> Self {
        Self { top_groups: best, groups, ..self }
    }

    /// Divides a token's weights by their sum, or doesn't.
    pub const fn renormalize(self, renormalize: bool) -> Self {
        Self { renormalize, ..self }
    }

    /// Multiplies every weight.
    pub const fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Refuses a routing that `n` experts can't have.
    pub(crate) fn validate(&self, n: usize) -> Result<()> {
        let Self { top_k, groups, top_groups, scale, .. } = *self;
        validate::sizes([("top_k", top_k), ("groups", groups), ("top_groups", top_groups)])?;
        let eligible = n / groups * top_groups;
        Err(Error::Invalid(if !n.is_multiple_of(groups) {
            format!("`groups` is {groups}, but should divide the {n} experts")
        } else if top_groups > groups {
            format!("`top_groups` is {top_groups}, but `groups` is only {groups}")
        } else if top_k > eligible && top_groups < groups {
            format!(
                "`top_k` is {top_k}, but only {eligible} experts are eligible: \
                 {top_groups} of {groups} groups of {}",
                n / groups
            )
        } else if top_k > eligible {
            format!("`top_k` is {top_k}, but there are only {n} experts")
        } else if !scale.is_finite() {
            format!("`scale` is {scale}, but should be finite")
        } else {
            return Ok(());
        }))
    }
}
