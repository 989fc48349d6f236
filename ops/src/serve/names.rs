//! The names of a model's tensors, in transformers' checkpoints and in GGUF files.

use super::config::Config;

/// A module's name in each kind of file, without its layer's prefix and its `.weight` or `.bias`.
#[derive(Clone, Copy)]
pub struct Name {
    pub transformers: &'static str,
    pub gguf: &'static str,
}

const fn name(transformers: &'static str, gguf: &'static str) -> Name {
    Name { transformers, gguf }
}

// Each layer has these.
pub const NORMS: [Name; 2] =
    [name("input_layernorm", "attn_norm"), name("post_attention_layernorm", "ffn_norm")];
pub const HEAD_NORMS: [Name; 2] =
    [name("self_attn.q_norm", "attn_q_norm"), name("self_attn.k_norm", "attn_k_norm")];
pub const QKV: [Name; 3] = [
    name("self_attn.q_proj", "attn_q"),
    name("self_attn.k_proj", "attn_k"),
    name("self_attn.v_proj", "attn_v"),
];
pub const OUT: Name = name("self_attn.o_proj", "attn_output");

// The model has one of each of these.
pub const TABLE: Name = name("model.embed_tokens", "token_embd");
pub const LAST_NORM: Name = name("model.norm", "output_norm");
pub const HEAD: Name = name("lm_head", "output");

/// One of a gated MLP's three matrices.
#[derive(Clone, Copy, PartialEq)]
pub enum Projection {
    Gate,
    Up,
    Down,
}

/// How a tensor holds an expert's matrix.
#[derive(Clone, Copy)]
pub enum Stacking {
    /// It is that matrix alone.
    Alone,
    /// It has this projection of every expert.
    Experts,
    /// It has every expert's gate, each followed by its up projection.
    FusedGateUp,
}

impl Projection {
    /// Its name in a dense MLP.
    pub fn dense_name(self) -> Name {
        match self {
            Self::Gate => name("mlp.gate_proj", "ffn_gate"),
            Self::Up => name("mlp.up_proj", "ffn_up"),
            Self::Down => name("mlp.down_proj", "ffn_down"),
        }
    }

    /// `[outputs, inputs]`.
    pub fn shape(self, hidden: usize, width: usize) -> [usize; 2] {
        if self == Self::Down { [hidden, width] } else { [width, hidden] }
    }

    /// The tensors of a layer that may hold this expert's matrix, the usual one first.
    pub fn expert_names(
        self,
        config: &Config,
        is_gguf: bool,
        expert: usize,
    ) -> [(String, Stacking); 2] {
        let (own, mixtral) = match self {
            Self::Gate => ("gate", "w1"),
            Self::Up => ("up", "w3"),
            Self::Down => ("down", "w2"),
        };
        let (fused, granite, stacking) = match self {
            Self::Gate | Self::Up => ("gate_up", "input", Stacking::FusedGateUp),
            Self::Down => ("down", "output", Stacking::Experts),
        };
        match &*config.family {
            _ if is_gguf => [
                (format!("ffn_{own}_exps.weight"), Stacking::Experts),
                (format!("ffn_{fused}_exps.weight"), stacking),
            ],
            "granitemoe" => [
                (format!("block_sparse_moe.{granite}_linear.weight"), stacking),
                (format!("block_sparse_moe.experts.{fused}_proj"), stacking),
            ],
            "mixtral" => [
                (format!("block_sparse_moe.experts.{expert}.{mixtral}.weight"), Stacking::Alone),
                (format!("mlp.experts.{fused}_proj"), stacking),
            ],
            _ => [
                (format!("mlp.experts.{expert}.{own}_proj.weight"), Stacking::Alone),
                (format!("mlp.experts.{fused}_proj"), stacking),
            ],
        }
    }
}

/// The names that a layer's router weight may have, the usual one first.
pub fn router(config: &Config, is_gguf: bool) -> &'static [&'static str] {
    match &*config.family {
        _ if is_gguf => &["ffn_gate_inp.weight"],
        "granitemoe" => &["block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"],
        "mixtral" => &["block_sparse_moe.gate.weight", "mlp.gate.weight"],
        _ => &["mlp.gate.weight"],
    }
}
