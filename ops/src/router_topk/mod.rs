//! A router with its scoring, group limits, top-k and renormalisation.

mod kernels;
pub(crate) mod operator;
mod reference;
mod rival;
mod routing;

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

pub use self::routing::{Routing, Score};
use crate::{
    Result, Tunables,
    router::{self, Router},
    validate,
};

/// Its dimensions, dtypes and attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem {
    pub router: router::Problem,
    pub routing: Routing,
    pub score_bias: Option<DType>,
    pub valid_rows: bool,
}

impl Problem {
    pub fn validate(&self) -> Result<()> {
        self.router.validate()?;
        validate::floats([("score_bias", self.score_bias)])?;
        self.routing.validate(self.router.n)
    }
}

/// The tensors of one launch.
#[derive(Clone, Copy)]
pub struct Tensors<'a> {
    /// The tokens, [m, k].
    pub x: &'a Tensor,
    /// The experts' rows, [n, k].
    pub weight: &'a Tensor,
    /// Added to the logits, \[n\].
    pub bias: Option<&'a Tensor>,
    /// Added to the scores for choosing, but not for weighing, \[n\].
    pub score_bias: Option<&'a Tensor>,
    /// One i32. Rows from there on get id -1 and weight 0, so a graph can replay a padded batch.
    pub valid_rows: Option<&'a Tensor>,
    /// Written: f32 [m, n].
    pub logits: &'a Tensor,
    /// Written: each token's experts, best first, i32 [m, top_k].
    pub ids: &'a Tensor,
    /// Written: their weights, f32 [m, top_k].
    pub weights: &'a Tensor,
}

/// Fused routing, planned for one problem and one target.
#[derive(Clone, Debug)]
pub struct RouterTopk {
    router: Router,
    routing: Routing,
}

impl RouterTopk {
    /// Chooses whatever `pinned` leaves open. It compiles nothing.
    pub fn new(
        target: Target,
        problem: &router::Problem,
        routing: Routing,
        pinned: &Tunables,
    ) -> Result<Self> {
        let router = Router::new(target, problem, pinned)?;
        routing.validate(problem.n)?;
        Ok(Self { router, routing })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        self.router.tunables()
    }

    /// The size of the workspace: bytes that start as zeros. A launch leaves it fit for the next,
    /// so a graph can replay; streams that run at once need one each.
    pub fn workspace_bytes(&self) -> usize {
        self.router.scratch_bytes()
    }

    /// Writes `logits`, `ids` and `weights`, in one launch.
    pub fn launch(&self, queue: &Queue, tensors: Tensors<'_>, workspace: &Tensor) -> Result<()> {
        let Tensors { x, weight, bias, score_bias, valid_rows, logits, ids, weights } = tensors;
        let (router, Routing { top_k, score, groups, top_groups, renormalize, scale }) =
            (&self.router, self.routing);
        let m = router.tokens(x, weight, bias, logits)?;
        validate::layout("score_bias", score_bias, None, &[router.problem.n])?;
        validate::floats([("score_bias", score_bias.map(Tensor::dtype))])?;
        validate::layout("valid_rows", valid_rows, Some(DType::I32), &[1])?;
        validate::layout("ids", Some(ids), Some(DType::I32), &[m, top_k])?;
        validate::layout("weights", Some(weights), Some(DType::F32), &[m, top_k])?;
        let (counters, partials) = (router.counters(workspace, m)?, router.partials(workspace, m)?);
        let [x, logits, ids, weights] =
            [x, logits, ids, weights].map(|tensor| router.batch(tensor, 0));
        let rule = kernels::Rule { score, groups, top_groups, renormalize };
        let kernel = kernels::RouterTopk { schedule: router.config.schedule, rule };
        queue.launch(kernel.bind(
            &x?,
            weight,
            bias,
            score_bias,
            valid_rows,
            &logits?,
            &ids?,
            &weights?,
            partials.as_ref(),
            &counters,
            scale,
        ))
    }
}
