"""Compares `ops run router-topk --model` with transformers' own routers, config by config.

The f64 reference takes its parameters from the same reading of a config as the kernel does, so
only a model's own code can show that the reading is wrong. Every default config that has experts
must route as its model does, or be refused for a known reason.
"""

import argparse
import importlib
import inspect
import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from peers import PeerError, cases, packages, run
from peers.router_families import BLOCKS, OPTIONAL, REFUSED, Block, Settings

# These are transformers' configs and PyTorch's tensors and modules.
Config: TypeAlias = Any
Tensor: TypeAlias = Any
Module: TypeAlias = Any

TOKENS, HIDDEN = 64, 64
EXPERT_KEYS = {"num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"}


def configs_with_experts() -> Iterator[str]:
    """The `model_type` of each default config that has a key for a number of experts."""
    import transformers

    def has_experts(saved: object) -> bool:
        return isinstance(saved, dict) and (
            not EXPERT_KEYS.isdisjoint(saved) or any(map(has_experts, saved.values()))
        )

    for model_type, kind in transformers.CONFIG_MAPPING.items():
        try:
            saved = kind().to_dict()
        except Exception:  # Each config that has no default says so in a way of its own.
            continue
        if has_experts(saved):
            yield model_type


def part_with_experts(config: Config) -> Config:
    """The config of the model that has the experts."""
    for name in ("thinker_config", "text_config", "backbone_config"):
        if getattr(config, name, None) is not None:
            return part_with_experts(getattr(config, name))
    return config


def small_config(model_type: str, settings: Settings) -> Config:
    """The default config with these settings, and with narrow layers."""
    import transformers

    config = transformers.AutoConfig.for_model(model_type)
    part = part_with_experts(config)
    experts: Config = getattr(part, "ffn_config", part)
    for key, value in list(vars(experts).items()):
        is_width = key.endswith(("intermediate_size", "_hidden_size", "expert_dim"))
        if is_width and isinstance(value, int):
            setattr(experts, key, 8)
    part.hidden_size = experts.hidden_size = HIDDEN
    for key, value in settings.items():
        setattr(experts, key, value)
    return config


def randomise(block: Module) -> dict[str, Tensor]:
    """Gives the router random tensors, and returns them with `x` by the names of `ops`."""
    import torch

    inputs = {"x": torch.randn(TOKENS, HIDDEN)}
    spreads = {"weight": HIDDEN**-0.5, "bias": 0.5, "score_bias": 0.01}
    for key, tensor in block.state_dict().items():
        name = key.rpartition(".")[2]
        if name in ("e_score_correction_bias", "expert_bias"):
            inputs["score_bias"] = tensor.normal_(std=spreads["score_bias"]).flatten()
        elif key.startswith(("gate.", "router.")):
            inputs[name] = tensor.normal_(std=spreads[name])
    return inputs


def expert_weights(block: Module, x: Tensor, n: int) -> Tensor:
    """Each token's weight for each expert, with any scale that the block applies to their sum."""
    import torch

    weights = torch.zeros(TOKENS, n)
    match type(block).__name__:
        case "JetMoeMoE":
            _, tokens, gates, counts, _ = block.router(x)
            weights[tokens, torch.arange(n).repeat_interleave(torch.tensor(counts))] = gates
            return weights
        case "Llama4TextMoe":
            return block.router(x)[0]
        case "LongcatFlashMoE":
            # transformers has a tensor for `router_bias` but leaves it out of the logits.
            if block.router.classifier.bias is not None:
                block.router.classifier.bias.zero_()
            _, chosen, ids = block.router(x)
            return weights.scatter(1, ids, chosen)

    class Experts(torch.nn.Module):  # type: ignore[misc]
        """Notes what the router chose, and gives a constant whose scale can be measured."""

        level = 0.0

        def forward(self, tokens: Tensor, ids: Tensor, chosen: Tensor) -> Tensor:
            weights.scatter_(1, ids.reshape(TOKENS, -1), chosen.reshape(TOKENS, -1))
            return torch.full_like(tokens, self.level)

    def output(level: float) -> Tensor:
        block.experts.level = level
        result = block(x[None])
        return result[0] if isinstance(result, tuple) else result

    block.experts = Experts()
    # What else the block has, such as shared experts, norms and projections, is no part of routing.
    for name, _ in list(block.named_children()):
        if name.endswith(("norm", "_proj")):
            setattr(block, name, torch.nn.Identity())
        elif "shared" in name:
            for parameter in getattr(block, name).parameters():
                parameter.zero_()
    scale = (output(1.0) - output(0.0)).mean()
    return weights * scale


def build(family: Block, config: Config) -> Module:
    """The family's block, as a model's first layer has it."""
    module = f"transformers.models.{family.module}.modeling_{family.module}"
    kind = getattr(importlib.import_module(module), family.name)
    others = {"layer_idx": 0, "intermediate_size": 8}
    taken = inspect.signature(kind).parameters
    return kind(config, **{name: others[name] for name in others if name in taken}).eval()


def without_defaults(saved: Settings) -> Settings:
    """An object of a default config, less the keys that it need not have."""
    return {key: value for key, value in saved.items() if key not in OPTIONAL}


def differing_tokens(ops: Path, path: Path, config: Config, text: str) -> int:
    """The tokens for which `ops` gives other experts or weights, from the config's `text`."""
    import torch

    part = part_with_experts(config)
    with torch.no_grad():
        block = build(BLOCKS[part.model_type], part)
        inputs = randomise(block)
        wanted = expert_weights(block, inputs["x"], len(inputs["weight"]))
    path.write_text(text)
    ours = cases.run_on(ops, ["router-topk", "--model", path], inputs)
    got = torch.zeros_like(wanted).scatter(1, ours["ids"].long(), ours["weights"])
    return int((~torch.isclose(got, wanted, rtol=1e-4, atol=0).all(1)).sum())


def refusal(ops: Path, path: Path, config: Config) -> str:
    """Why `ops` refuses a config, or nothing if it doesn't."""
    config.to_json_file(path)
    command: list[str | Path] = [ops, "emit", "router-topk", "--model", path, "--target", "c"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stderr.strip().replace(f"{path}: ", "") if done.returncode else ""


def judge(ops: Path, path: Path, model_type: str) -> tuple[str, str]:
    """A verdict on one default config, and the reason to print."""
    default = small_config(model_type, {})
    part = part_with_experts(default)
    if part.model_type in REFUSED:
        if getattr(part, "num_experts", 1) is None:
            part.num_experts = 8
        reason = refusal(ops, path, default)
        return ("refused" if REFUSED[part.model_type] in reason else "WRONG"), reason
    if part.model_type not in BLOCKS:
        return "WRONG", f"{part.model_type} is not in router_families.py"
    family = BLOCKS[part.model_type]
    needs = family.needs or {}
    # A model that wraps a text model adds only a place to find it.
    variants = [{}, *(family.variants if part is default else ())]
    configs = [small_config(model_type, needs | variant) for variant in variants]
    differing = sum(differing_tokens(ops, path, each, each.to_json_string()) for each in configs)
    if part is default:
        bare = json.loads(configs[0].to_json_string(), object_hook=without_defaults)
        differing += differing_tokens(ops, path, configs[0], json.dumps(bare))
    if differing:
        return "WRONG", f"{differing} tokens differ"
    if needs and (reason := refusal(ops, path, default)):
        return "same once changed", f"with {', '.join(needs)}; as it is, {reason}"
    return "same", f"as {family.name}"


def main() -> int:
    """Gives the exit status."""
    parser = argparse.ArgumentParser(prog="python3 -m peers.routers", description=__doc__)
    parser.add_argument("model_types", nargs="*", metavar="MODEL_TYPE", help="only these")
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    options = parser.parse_args()
    ops = cases.find_ops(options.ops)
    packages.ensure(["torch", "transformers", "safetensors"])
    import torch
    import transformers

    if unknown := [name for name in options.model_types if name not in transformers.CONFIG_MAPPING]:
        raise PeerError(f"transformers has no {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for model_type in options.model_types or list(configs_with_experts()):
            torch.manual_seed(0)
            verdict, grounds = judge(ops, Path(folder) / "config.json", model_type)
            print(f"{model_type:28} {verdict}: {grounds}", flush=True)
            verdicts[verdict] += 1
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return int("WRONG" in verdicts)


if __name__ == "__main__":
    run(main)
