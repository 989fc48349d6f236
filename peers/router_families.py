"""Where transformers has each family's router, and the settings to try it with."""

from dataclasses import dataclass
from typing import Any

Settings = dict[str, Any]


@dataclass(frozen=True)
class Block:
    """A module of transformers that routes tokens and sums their experts' outputs."""

    module: str
    name: str
    # Each is tried on top of the default config.
    variants: tuple[Settings, ...] = ()
    # What the default config leaves out.
    needs: Settings | None = None


SCALED: Settings = {"routed_scaling_factor": 1.75}
PLAIN: Settings = {"norm_topk_prob": False}
NORMED: Settings = {"norm_topk_prob": True}
GROUPED: Settings = {"n_group": 4, "topk_group": 2}
DEEPSEEK = (SCALED | PLAIN | GROUPED,)
DEEPSEEK_V2 = (SCALED | GROUPED | {"topk_method": "group_limited_greedy"}, GROUPED | NORMED)
SIX: Settings = {"num_experts_per_tok": 6}
MOE_SCALED: Settings = {"moe_routed_scaling_factor": 1.75}
INKLING = ({"route_scale": 1.75, "scoring_func": "sqrtsoftplus"},)

# By the `model_type` of the part of a config that has the experts.
BLOCKS = {
    "afmoe": Block("afmoe", "AfmoeSparseMoeBlock", ({"route_scale": 1.75},)),
    "aria_text": Block("aria", "AriaTextMoELayer"),
    "axk1": Block("axk1", "AXK1MoE", DEEPSEEK),
    "axk2": Block("axk2", "AXK2MoE", DEEPSEEK),
    "bailing_hybrid": Block("bailing_hybrid", "BailingHybridMoE", DEEPSEEK),
    "beam": Block("beam", "BeamMoE", DEEPSEEK),
    "cohere2_moe": Block(
        "cohere2_moe",
        "Cohere2MoeSparseMoeBlock",
        (PLAIN, {"expert_selection_fn": "sigmoid"}, PLAIN | {"expert_selection_fn": "sigmoid"}),
    ),
    "dbrx": Block("dbrx", "DbrxFFN", ({"moe_top_k": 2}, {"moe_normalize_expert_weights": None})),
    "deepseek_ocr2_text": Block("deepseek_ocr2", "DeepseekOcr2TextMoe", DEEPSEEK_V2, SIX),
    "deepseek_v2": Block("deepseek_v2", "DeepseekV2Moe", DEEPSEEK_V2, SIX),
    "deepseek_v3": Block("deepseek_v3", "DeepseekV3MoE", DEEPSEEK),
    "deepseek_v32": Block("deepseek_v32", "DeepseekV32MoE", DEEPSEEK),
    "deepseek_v4": Block(
        "deepseek_v4", "DeepseekV4SparseMoeBlock", (SCALED,), {"mlp_layer_types": ["moe"] * 43}
    ),
    "dots1": Block(
        "dots1",
        "Dots1MoE",
        (SCALED | NORMED | GROUPED,),
        SIX | {"n_routed_experts": 64, "n_shared_experts": 1},
    ),
    "dots3_note_text": Block("dots3_note", "Dots3NoteTextMoE", DEEPSEEK),
    "dots3_note_vision_encoder": Block(
        "dots3_note",
        "Dots3NoteVisionMoE",
        ({"router_scaling_factor": 1.75},),
        {"per_layer_config": None},
    ),
    "ergo": Block("ergo", "ErgoMoE", (MOE_SCALED,)),
    "ernie4_5_moe": Block("ernie4_5_moe", "Ernie4_5_MoeSparseMoeBlock"),
    "ernie4_5_vl_moe_text": Block("ernie4_5_vl_moe", "Ernie4_5_VLMoeSparseMoeBlock"),
    "exaone_moe": Block("exaone_moe", "ExaoneMoeSparseMoEBlock", DEEPSEEK),
    "flex_olmo": Block("flex_olmo", "FlexOlmoSparseMoeBlock", (NORMED,)),
    "flint": Block("flint", "FlintSparseMoeBlock", (PLAIN,)),
    "glm4_moe": Block("glm4_moe", "Glm4MoeMoE", DEEPSEEK),
    "glm4_moe_lite": Block("glm4_moe_lite", "Glm4MoeLiteMoE", DEEPSEEK),
    "glm4v_moe_text": Block("glm4v_moe", "Glm4vMoeTextMoE", DEEPSEEK),
    "glm5_next_text": Block("glm5_next", "Glm5NextTextMoE", DEEPSEEK),
    "glm_moe_dsa": Block("glm_moe_dsa", "GlmMoeDsaMoE", DEEPSEEK),
    "gpt_oss": Block("gpt_oss", "GptOssMLP"),
    "granitemoe": Block("granitemoe", "GraniteMoeMoE"),
    "granitemoe_swa": Block("granitemoe_swa", "GraniteMoeSWAMoE"),
    "granitemoehybrid": Block("granitemoehybrid", "GraniteMoeHybridMoE"),
    "granitemoeshared": Block("granitemoeshared", "GraniteMoeSharedMoE"),
    "hunyuan_v1_moe": Block(
        "hunyuan_v1_moe", "HunYuanMoEV1Moe", ({"num_experts": 16, "moe_topk": [2, 2]},)
    ),
    "hy_v3": Block("hy_v3", "HYV3MoE", ({"router_scaling_factor": 1.75},)),
    "hy_v4": Block("hy_v4", "HYV4MoE", DEEPSEEK),
    "hy_v4_vl_text": Block("hy_v4_vl", "HYV4VLMoE", DEEPSEEK),
    "inkling2_loop_text": Block("inkling2_loop", "Inkling2LoopSparseMoeBlock", INKLING),
    "inkling2_text": Block("inkling2", "Inkling2SparseMoeBlock", INKLING),
    "jamba": Block("jamba", "JambaSparseMoeBlock"),
    "jetmoe": Block("jetmoe", "JetMoeMoE"),
    "kimi_linear": Block("kimi_linear", "KimiLinearMoE", DEEPSEEK),
    "laguna": Block("laguna", "LagunaSparseMoeBlock", (MOE_SCALED,)),
    "lara_mini": Block("lara_mini", "LaraMiniSparseMoeBlock", (PLAIN,)),
    "lfm2_moe": Block(
        "lfm2_moe", "Lfm2MoeSparseMoeBlock", (SCALED | PLAIN | {"use_expert_bias": False},)
    ),
    "llama4_text": Block("llama4", "Llama4TextMoe", (SIX,)),
    "longcat_flash": Block("longcat_flash", "LongcatFlashMoE", (SCALED | {"router_bias": True},)),
    "mellum": Block("mellum", "MellumSparseMoeBlock", (PLAIN,)),
    "mimo_v2_flash": Block("mimo_v2_flash", "MiMoV2FlashMoE", DEEPSEEK),
    "minicpm5_moe": Block("minicpm5_moe", "MiniCPM5MoeMoE", DEEPSEEK),
    "minimax": Block("minimax", "MiniMaxSparseMoeBlock"),
    "minimax_m2": Block("minimax_m2", "MiniMaxM2SparseMoeBlock"),
    "minimax_m3_vl_text": Block("minimax_m3_vl", "MiniMaxM3VLSparseMoeBlock", (SCALED,)),
    "mistral4": Block("mistral4", "Mistral4MoE", (SCALED | PLAIN,)),
    "mistral_large4_text": Block("mistral_large4", "MistralLarge4TextMoE", (SCALED,)),
    "mixtral": Block("mixtral", "MixtralSparseMoeBlock"),
    "muse_spark_text": Block("muse_spark", "MuseSparkMoE", (SCALED,), {"output_multiplier": 1.0}),
    "nemotron_h": Block("nemotron_h", "NemotronHMoE", DEEPSEEK),
    "olmoe": Block("olmoe", "OlmoeSparseMoeBlock", (NORMED,)),
    "openai_privacy_filter": Block("openai_privacy_filter", "OpenAIPrivacyFilterMLP"),
    "param2moe": Block("glm4_moe", "Glm4MoeMoE", DEEPSEEK),
    "qwen2_moe": Block("qwen2_moe", "Qwen2MoeSparseMoeBlock", (NORMED,)),
    "qwen3_5_moe_text": Block("qwen3_5_moe", "Qwen3_5MoeSparseMoeBlock"),
    "qwen3_moe": Block("qwen3_moe", "Qwen3MoeSparseMoeBlock", (NORMED,)),
    "qwen3_next": Block("qwen3_next", "Qwen3NextSparseMoeBlock", (PLAIN,)),
    "qwen3_omni_moe_talker_text": Block(
        "qwen3_omni_moe",
        "Qwen3OmniMoeTalkerTextSparseMoeBlock",
        (NORMED,),
        {"shared_expert_intermediate_size": 8},
    ),
    "qwen3_omni_moe_text": Block(
        "qwen3_omni_moe", "Qwen3OmniMoeThinkerTextSparseMoeBlock", (PLAIN,)
    ),
    "qwen3_vl_moe_text": Block("qwen3_vl_moe", "Qwen3VLMoeTextSparseMoeBlock"),
    "qwen4_exp_text": Block("qwen4_exp", "Qwen4ExpTextSparseMoeBlock", (PLAIN,)),
    "qwen4_moe_text": Block("qwen4_moe", "Qwen4MoeTextSparseMoeBlock", (PLAIN,)),
    "sarvam_mla": Block("deepseek_v3", "DeepseekV3MoE", DEEPSEEK),
    "sarvam_moe": Block("glm4_moe", "Glm4MoeMoE", DEEPSEEK),
    "solar_open": Block("solar_open", "SolarOpenMoE", DEEPSEEK),
    "step3p5": Block("step3p7", "Step3p7SparseMoeBlock", ({"moe_router_scaling_factor": 1.75},)),
    "unlimited_ocr_text": Block("unlimited_ocr", "UnlimitedOcrTextMoe", DEEPSEEK_V2),
}

# The keys of the routing that a config may leave out, to mean their defaults.
OPTIONAL = {
    "expert_selection_fn",
    "moe_normalize_expert_weights",
    "moe_renormalize",
    "moe_routed_scaling_factor",
    "moe_router_logit_softcapping",
    "moe_router_scaling_factor",
    "n_group",
    "norm_topk_prob",
    "num_expert_group",
    "route_scale",
    "routed_scaling_factor",
    "router_scaling_factor",
    "scoring_func",
    "topk_group",
    "topk_method",
    "use_expert_bias",
    "zero_expert_num",
}

# The families that `ops` must refuse whatever their config says, each with part of the message.
REFUSED = {
    "diffusion_gemma_text": "learned scale",
    "doge": "product keys",
    "gemma4_text": "learned scale",
    "inkling_text": "shared experts",
    "kolibri1": "logit + bias",
    "kolibri1_1": "logit + bias",
    "nllb-moe": "capacity",
    "phimoe": "SparseMixer",
    "switch_transformers": "capacity",
    "vitpose_backbone": "names the expert",
    "zaya": "MLP",
}
