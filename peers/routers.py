"""Compares `ops run router-topk --model` with transformers' own routers, family by family.

The f64 reference takes its parameters from the same reading of a config as the kernel does, so
only a model's own code can show that the reading is wrong.
"""

import argparse
import importlib
import inspect
import tempfile
from pathlib import Path
from typing import Any

from peers import cases, packages, run

TOKENS, HIDDEN = 256, 192
SMALL = {"hidden_size": HIDDEN, "moe_intermediate_size": 8, "intermediate_size": 8}

# Each family's model_type, its module, its router or the block around it, and settings that
# differ from the defaults. A block is named where it applies the scale, outside its router.
FAMILIES: list[tuple[str, str, str, dict[str, Any]]] = [
    ("deepseek_v3", "deepseek_v3", "DeepseekV3TopkRouter", {}),
    (
        "deepseek_v3",
        "deepseek_v3",
        "DeepseekV3TopkRouter",
        {"norm_topk_prob": False, "n_group": 16},
    ),
    ("deepseek_v32", "deepseek_v32", "DeepseekV32TopkRouter", {}),
    ("glm4_moe", "glm4_moe", "Glm4MoeTopkRouter", {}),
    ("glm4_moe_lite", "glm4_moe_lite", "Glm4MoeLiteTopkRouter", {}),
    ("glm_moe_dsa", "glm_moe_dsa", "GlmMoeDsaTopkRouter", {}),
    ("nemotron_h", "nemotron_h", "NemotronHTopkRouter", {"n_routed_experts": 128}),
    ("kimi_linear", "kimi_linear", "KimiLinearTopkRouter", {"n_group": 4, "topk_group": 2}),
    ("minimax", "minimax", "MiniMaxTopKRouter", {}),
    ("minimax_m2", "minimax_m2", "MiniMaxM2TopKRouter", {}),
    ("minimax_m3_vl_text", "minimax_m3_vl", "MiniMaxM3VLSparseMoeBlock", {}),
    ("hy_v3", "hy_v3", "HYV3TopKRouter", {}),
    ("step3p5", "step3p7", "Step3p7SparseMoeBlock", {"moe_router_scaling_factor": 3.0}),
    ("longcat_flash", "longcat_flash", "LongcatFlashTopkRouter", {}),
    ("qwen2_moe", "qwen2_moe", "Qwen2MoeTopKRouter", {}),
    ("qwen3_moe", "qwen3_moe", "Qwen3MoeTopKRouter", {"norm_topk_prob": True}),
    ("qwen3_next", "qwen3_next", "Qwen3NextTopKRouter", {}),
    ("qwen3_5_moe_text", "qwen3_5_moe", "Qwen3_5MoeTopKRouter", {}),
    ("olmoe", "olmoe", "OlmoeTopKRouter", {}),
    ("mixtral", "mixtral", "MixtralTopKRouter", {}),
    ("gpt_oss", "gpt_oss", "GptOssTopKRouter", {}),
]


def route(module: str, name: str, config: Any) -> tuple[dict[str, Any], Any, Any]:  # noqa: ANN401
    """Random inputs by the names of `ops`, and the weights and ids that transformers gives."""
    import torch

    modeling = importlib.import_module(f"transformers.models.{module}.modeling_{module}")
    kind = getattr(modeling, name)
    block = kind(config, 0) if "layer_idx" in inspect.signature(kind).parameters else kind(config)
    router = getattr(block, "gate", block)
    inputs = {"x": torch.randn(TOKENS, HIDDEN)}
    spreads = {"weight": HIDDEN**-0.5, "bias": 0.5, "score_bias": 0.01}
    for key, tensor in router.state_dict().items():
        ours = key.removeprefix("classifier.").replace("e_score_correction_bias", "score_bias")
        inputs[ours] = tensor.normal_(std=spreads[ours])
    extra = []
    if "e_score_correction_bias" in inspect.signature(router.forward).parameters:
        inputs["score_bias"] = torch.randn(len(inputs["weight"])) * spreads["score_bias"]
        extra.append(inputs["score_bias"])
    with torch.no_grad():
        _, weights, ids = router(inputs["x"], *extra)
    return inputs, weights * (1 if router is block else block.routed_scaling_factor), ids


def differing_rows(ops: Path, folder: Path, module: str, name: str, config: object) -> int:
    """The tokens for which `ops` gives other experts, or other weights."""
    import torch

    inputs, weights, ids = route(module, name, config)
    ours = cases.run_on(ops, ["router-topk", "--model", folder], inputs)
    # transformers leaves the experts unsorted, so compare each token's weight for every expert.
    nothing = torch.zeros(TOKENS, len(inputs["weight"]))
    got = nothing.scatter(1, ours["ids"].long(), ours["weights"])
    same = torch.isclose(got, nothing.scatter(1, ids, weights), rtol=1e-4, atol=0)
    return int((~same.all(1)).sum())


def main() -> int:
    """Gives the exit status."""
    parser = argparse.ArgumentParser(prog="python3 -m peers.routers", description=__doc__)
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    ops = cases.find_ops(parser.parse_args().ops)
    packages.ensure(["torch", "transformers", "safetensors"])
    import torch
    import transformers

    torch.manual_seed(0)
    total = 0
    with tempfile.TemporaryDirectory() as folder:
        for model_type, module, name, settings in FAMILIES:
            config = transformers.AutoConfig.for_model(model_type)
            config.update({key: value for key, value in SMALL.items() if hasattr(config, key)})
            config.update(settings)
            config.to_json_file(Path(folder) / "config.json")
            rows = differing_rows(ops, Path(folder), module, name, config)
            print(f"{model_type:20} {rows} of {TOKENS} tokens differ", flush=True)
            total += rows
    return int(total > 0)


if __name__ == "__main__":
    run(main)
