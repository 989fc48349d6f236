//! A router with its scoring, group limits, top-k and renormalisation.

mod kernels;
mod reference;
mod rival;

use self::reference::Reference;
use super::router;
use crate::op::*;

/// The function from a logit to an expert's score.
#[derive(Choice, Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

/// A router's logits, and each token's experts and their weights.
///
/// It is one launch, with the router's tunables. Experts come best first, from the best
/// `top_groups` of `groups` equal runs. Every weight is multiplied by `scale`.
#[operator("router-topk")]
#[rustfmt::skip]
pub struct Forward {
    #[shares] router: router::Forward,
    top_k: usize,
    #[default(Score::Sigmoid)] score: Score,
    #[default(1)] groups: usize,
    #[default(1)] top_groups: usize,
    #[default(true)] renormalize: bool,
    #[default(1.0)] scale: f32,

    // No small row: its scores would be near ties, which the check allows in only 1% of the rows.
    #[tensor(x_dtype[..m, k])] #[values(Values::normal(1.0).quiet_rows(0.0))] x: Input,
    #[tensor(w_dtype[n, k])] #[values(self.weights())] weight: Input,
    #[tensor(f32[n], any_float)] #[values(Values::normal(0.25))] bias: Option<Input>,
    /// Added to the scores when choosing experts, but not when computing their weights.
    #[tensor(f32[n], any_float, usual)] #[values(self.score_biases())] score_bias: Option<Input>,
    /// Rows from this one on get id -1 and weight 0, so a graph can replay a padded batch.
    #[tensor(i32[1])] #[values(self.most_rows())] valid_rows: Option<Input>,
    #[tensor(f32[..m, n])] logits: Output,
    #[tensor(i32[..m, top_k])] ids: Output,
    #[tensor(f32[..m, top_k])] weights: Output,
}

impl Forward {
    /// About as large as the gaps between the best scores, so that both the scores and the biases
    /// affect the choice.
    fn score_biases(&self) -> Values {
        Values::normal(if self.score == Score::Softmax { 1.0 / self.n as f64 } else { 0.05 })
    }

    fn most_rows(self) -> Values {
        Values::each(move |_| (self.m - self.m / 3) as f64)
    }
}

impl Op for Forward {
    type Cut = router::Cut;

    fn cut(&self, t: &ForwardTunables, workspace: &mut Workspace) -> Result<router::Cut> {
        self.router.cut_with(t, workspace, true)
    }

    fn launch(&self, cut: &router::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, weight, bias, score_bias, valid_rows, logits, ids, weights, .. } =
            args;
        let Self { score, groups, top_groups, renormalize, scale, .. } = *self;
        let [partials, counters] = self.buffers(cut, x, args.workspace)?;
        let (partials, counters) =
            (partials.as_ref(), &counters.expect("`cut` asked for counters"));
        let rule = kernels::Rule { score, groups, top_groups, renormalize };
        let kernel = kernels::RouterTopk { schedule: cut.schedule, rule };
        queue.launch(kernel.bind(
            x, weight, bias, score_bias, valid_rows, logits, ids, weights, partials, counters,
            scale,
        ))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (logits, bound) = router::reference::logits(self, inputs);
        let reference = Reference {
            routing: *self,
            logits: logits.clone(),
            score_bias: inputs.get("score_bias").map(HostTensor::to_f64),
            valid_rows: inputs.get("valid_rows").map_or(self.m, |rows| rows.to_f64()[0] as usize),
        };
        let choices = Expect::custom(["ids", "weights"], move |[ids, weights]| {
            reference.judge(&ids, &weights)
        });
        vec![Expect::bounded("logits", logits, bound), choices]
    }

    fn validate(&self) -> Result<()> {
        let (Self { top_k, groups, top_groups, .. }, n) = (*self, self.n);
        let (members, eligible) = (n / groups, n / groups * top_groups);
        Err(Error::Invalid(if !n.is_multiple_of(groups) {
            format!("`groups` is {groups}, but should divide the {n} experts")
        } else if top_groups > groups {
            format!("`top_groups` is {top_groups}, but `groups` is only {groups}")
        } else if top_k > eligible && top_groups < groups {
            let why = format!("{top_groups} of {groups} groups of {members}");
            format!("`top_k` is {top_k}, but only {eligible} experts are eligible: {why}")
        } else if top_k > eligible {
            format!("`top_k` is {top_k}, but there are only {n} experts")
        } else {
            return Ok(());
        }))
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        self.router.candidates(t)
    }

    fn rivals(rivals: &mut Rivals<Self>) {
        [rival::HANDWRITTEN, rival::HANDWRITTEN_MMA].into_iter().for_each(|own| rivals.push(own));
    }

    fn flops(&self) -> Option<f64> {
        self.router.flops()
    }

    fn specialises(&self, is_as_planned: bool) -> bool {
        self.router.specialises(is_as_planned)
    }
}
