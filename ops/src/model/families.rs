//! How each family of models routes. Much of that is in a model's code and not in its config.

use crate::router_topk::Score;

/// A setting: the first of `keys` that a config has, else what transformers takes without one.
#[derive(Clone, Copy)]
pub(super) struct Rule<T> {
    pub keys: &'static [&'static str],
    pub otherwise: Option<T>,
}

const fn fixed<T>(value: T) -> Rule<T> {
    key_or(&[], value)
}

const fn key<T>(keys: &'static [&'static str]) -> Rule<T> {
    Rule { keys, otherwise: None }
}

const fn key_or<T>(keys: &'static [&'static str], value: T) -> Rule<T> {
    Rule { keys, otherwise: Some(value) }
}

#[derive(Clone, Copy)]
pub(super) struct Family {
    pub experts: Rule<usize>,
    /// Experts that compute nothing, but are routed to like the others.
    pub idle_experts: Rule<usize>,
    pub top_k: Rule<usize>,
    pub score: Rule<Score>,
    pub groups: Rule<usize>,
    pub top_groups: Rule<usize>,
    pub renormalize: Rule<bool>,
    pub scale: Rule<f32>,
    pub bias: Rule<bool>,
    pub score_bias: Rule<bool>,
    /// Why `router-topk` can't serve the family.
    pub refusal: Option<&'static str>,
}

const SCALE: &[&str] = &["routed_scaling_factor"];
const RENORMALIZE: &[&str] = &["norm_topk_prob"];
const GROUPS: &[&str] = &["n_group", "num_expert_group"];
const TOP_GROUPS: &[&str] = &["topk_group"];

/// Only sizes mean the same in every config.
pub(super) const UNKNOWN: Family = Family {
    experts: key(&["n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"]),
    idle_experts: key_or(&["zero_expert_num"], 0),
    top_k: key(&["num_experts_per_tok", "num_experts_per_token", "moe_top_k", "moe_topk"]),
    score: key(&[]),
    groups: key_or(GROUPS, 1),
    top_groups: key_or(TOP_GROUPS, 1),
    renormalize: key(&[]),
    scale: key(&[]),
    bias: key(&[]),
    score_bias: key(&[]),
    refusal: None,
};

const DEEPSEEK: Family = Family {
    score: key_or(&["scoring_func"], Score::Sigmoid),
    renormalize: key_or(RENORMALIZE, true),
    scale: key(SCALE),
    bias: fixed(false),
    score_bias: fixed(true),
    ..UNKNOWN
};

const MIXTRAL: Family = Family {
    score: fixed(Score::Softmax),
    groups: fixed(1),
    top_groups: fixed(1),
    renormalize: fixed(true),
    scale: fixed(1.0),
    bias: fixed(false),
    score_bias: fixed(false),
    ..UNKNOWN
};

const MINIMAX: Family = Family {
    score: key_or(&["scoring_func"], Score::Sigmoid),
    score_bias: key_or(&["use_routing_bias"], true),
    ..MIXTRAL
};

const fn deepseek_with_scale(scale: f32) -> Family {
    Family { scale: key_or(SCALE, scale), ..DEEPSEEK }
}

/// The rules for a `model_type`.
pub(super) fn family(model_type: &str) -> Option<Family> {
    Some(match model_type {
        "deepseek_v3" | "deepseek_v32" => Family {
            groups: key_or(GROUPS, 8),
            top_groups: key_or(TOP_GROUPS, 4),
            ..deepseek_with_scale(2.5)
        },
        "kimi_k2" => DEEPSEEK,
        "glm_moe_dsa" => deepseek_with_scale(2.5),
        "glm4_moe" => deepseek_with_scale(1.0),
        "glm4_moe_lite" => deepseek_with_scale(1.8),
        "nemotron_h" => Family { score: fixed(Score::Sigmoid), ..deepseek_with_scale(1.0) },
        "kimi_linear" | "kimi_k3" => Family {
            score: key_or(&["moe_router_activation_func"], Score::Sigmoid),
            renormalize: key_or(&["moe_renormalize", "norm_topk_prob"], true),
            ..DEEPSEEK
        },
        "minimax_m2" => MINIMAX,
        "minimax_m3" | "minimax_m3_vl" | "minimax_m3_vl_text" => {
            Family { scale: key_or(SCALE, 2.0), ..MINIMAX }
        }
        "hy_v3" => Family {
            score: key_or(&["moe_router_use_sigmoid"], Score::Sigmoid),
            renormalize: key_or(&["route_norm"], true),
            scale: key_or(&["router_scaling_factor"], 2.826),
            score_bias: key_or(&["moe_router_enable_expert_bias"], true),
            ..MIXTRAL
        },
        "step3p5" | "step3p7" => Family {
            experts: key(&["moe_num_experts", "n_routed_experts"]),
            top_k: key(&["moe_top_k", "num_experts_per_tok"]),
            score: key_or(&["moe_router_activation"], Score::Sigmoid),
            renormalize: key_or(&["norm_expert_weight"], true),
            scale: key_or(&["moe_router_scaling_factor"], 1.0),
            score_bias: key_or(&["use_moe_router_bias"], true),
            ..MIXTRAL
        },
        "longcat_flash" => Family {
            idle_experts: key_or(&["zero_expert_num"], 256),
            top_k: key(&["moe_topk", "num_experts_per_tok"]),
            renormalize: fixed(false),
            scale: key_or(SCALE, 6.0),
            score_bias: fixed(true),
            ..MIXTRAL
        },
        "mixtral" | "minimax" | "qwen3_5_moe" | "qwen3_5_moe_text" => MIXTRAL,
        "gpt_oss" => Family { bias: fixed(true), ..MIXTRAL },
        "qwen2_moe" | "qwen3_moe" | "olmoe" => {
            Family { renormalize: key_or(RENORMALIZE, false), ..MIXTRAL }
        }
        "qwen3_next" => Family { renormalize: key_or(RENORMALIZE, true), ..MIXTRAL },
        "phimoe" => Family { refusal: Some("it picks experts with SparseMixer"), ..UNKNOWN },
        "deepseek_v4" => Family {
            refusal: Some(
                "its hash layers pick experts from a table of token ids; for its other layers, \
                 leave the config out and give score=sqrt-softplus with the sizes and the scale",
            ),
            ..UNKNOWN
        },
        _ => return None,
    })
}
