"""Compares each rung's outputs and gradients from `ops run` with PyTorch's own, in f64.

The f64 reference was written beside the kernels, so only another library's layers and automatic
differentiation can show that both have the wrong formula.
"""

import argparse
import math
from pathlib import Path

from peers import PeerError, cases, packages, run

TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 1e-2}
# A whole model rounds many more times.
MODEL_TOLERANCES = TOLERANCES | {"bf16": 8e-2}
SMALL_MODEL = {"batch": "3", "seq": "13", "layers": "2", "width": "72", "vocab": "77"}
ONLY_OF_MODELS = (
    "layers=",
    "vocab=",
    "streams=",
    "rung=data",
    "rung=tiny",
    "rung=gpt2",
    "rung=kan",
)


def errors(ops: Path, case: cases.Case, device: str) -> dict[str, float]:
    """How far each output of `ops` is from PyTorch's, as a share of its norm."""
    from peers.libraries.pytorch import to_torch
    from peers.operators import ladder

    inputs = {name: to_torch(array) for name, array in ladder.inputs(case).items()}
    settings = [f"{name}={value}" for name, value in case.params.items()]
    ours = cases.run_on(ops, ["ladder", *settings, "--device", device], inputs)
    theirs = ladder.in_torch(case, {name: tensor.double() for name, tensor in inputs.items()})
    return {n: float((ours[n].double() - t).norm() / t.norm()) for n, t in theirs.items()}


def model_errors(ops: Path, case: cases.Case, device: str) -> dict[str, float]:
    """The same for a model: of its loss, and of the worst gradient and the worst update."""
    import torch

    from peers.operators import model_ladder

    t = {name: torch.from_numpy(array) for name, array in model_ladder.inputs(case).items()}
    names = list(model_ladder.Model(case).shapes())
    start = torch.cat([t[name].flatten() for name in names])
    inputs: dict[str, torch.Tensor] = {name: t[name] for name in ("inputs", "targets") if name in t}
    step = model_ladder.Run(case, t | {name: t[name].double() for name in names}, compiled=False)
    scale, square = 1024.0 if step.optimiser else 1.0, 0.01 / len(start)
    if step.optimiser:
        inputs |= {"weights": start, "m": 0 * start, "v": torch.full_like(start, square)}
        inputs |= {
            "steps": torch.tensor([9], dtype=torch.int32),
            "scaler": torch.tensor([scale, 0]),
        }
        for own in step.parameters.values():
            moments = {"exp_avg": torch.zeros_like(own), "exp_avg_sq": torch.full_like(own, square)}
            step.optimiser.state[own] = {"step": torch.tensor(9.0), **moments}
    else:
        inputs["parameters"] = start
    settings = [f"{name}={value}" for name, value in case.params.items()]
    ours = cases.run_on(ops, ["model-ladder", *settings, "--device", device], inputs)
    shares = {n: float((ours[n].double() - of).norm() / of.norm()) for n, of in step().items()}
    if "gradients" not in ours:
        return shares

    gradients = ours["gradients"].double() / scale
    if step.optimiser:
        # PyTorch clips them in place.
        gradients /= gradients.norm().clamp(min=1.0)
        moved = torch.cat([own.detach().flatten() for own in step.parameters.values()]) - start
        rounding = 2**-24 * start.norm()
        error = ((ours["weights"].double() - start - moved).norm() - rounding).clamp(min=0)
        shares["the update"] = float(error / moved.norm())
    # The few numbers of an activation or a hyper-connection may cancel, so each kind is pooled.
    squares: dict[str, torch.Tensor] = {}
    for name, part in zip(names, gradients.split([t[name].numel() for name in names]), strict=True):
        want = step.parameters[name].grad.flatten()
        kind = next((k for k in ("act_", "hyper_") if k in name and "phi" not in name), name)
        squares[kind] = squares.get(kind, 0) + torch.stack([part - want, want]).square().sum(1)
    by_kind = {kind: float((of[0] / of[1]).sqrt()) for kind, of in squares.items()}
    name = worst(by_kind)
    return shares | {f"the worst gradient ({name})": by_kind[name]}


def worst(errors: dict[str, float]) -> str:
    """The name of the largest error, or of one that is NaN, which `max` alone may skip."""
    return max(errors, key=lambda name: math.inf if math.isnan(errors[name]) else errors[name])


def selections(words: list[str]) -> list[list[str]]:
    """What to give `ops check`: the ladder that the words name, or each that they suit."""
    named = [word for word in words if word in ("ladder", "model-ladder")]
    words = [word for word in words if word not in named]
    if not named and any(word.startswith(ONLY_OF_MODELS) for word in words):
        named = ["model-ladder"]
    elif not named and any(word.startswith(("rung=", "--filter")) for word in words):
        named = ["ladder"]
    given = {word.partition("=")[0] for word in words}
    small = [f"{name}={value}" for name, value in SMALL_MODEL.items() if name not in given]
    every = {"ladder": words, "model-ladder": small + words}
    return [[name, *every[name]] for name in named or every]


def main() -> int:
    """Gives the exit status."""
    parser = argparse.ArgumentParser(
        prog="python3 -m peers.gradients",
        usage="%(prog)s [ladder | model-ladder] [NAME=VALUE...]",
        description=__doc__,
        epilog="Everything else, such as --device and seq=64, is as for `ops check`. A model is a "
        "small odd one unless its sizes are given.",
        allow_abbrev=False,
    )
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    options, words = parser.parse_known_args()
    ops, rungs = cases.find_ops(options.ops), []
    for selection in selections(words):
        printed = cases.run_ops(ops, ["check", *selection, "--json"])
        machine, checked = cases.parse(printed, "what `ops check` printed")
        rungs += [case for case in checked if case.tensors.keys() & {"x", "inputs"}]
    if not rungs:
        raise PeerError("none of these cases has anything to compare")
    packages.ensure(["numpy", "ml_dtypes", "torch", "safetensors"])

    all_agree = True
    for case in rungs:
        if case.op == "ladder":
            shares, limit = errors(ops, case, machine.kind), TOLERANCES[case.tensors["x"].dtype]
        else:
            shares = model_errors(ops, case, machine.kind)
            limit = MODEL_TOLERANCES[case.params["dtype"]]
        agrees = all(share <= limit for share in shares.values())
        listed = ", ".join(f"{name} {share:.1e}" for name, share in shares.items())
        print(f"{case.name}: {'agrees' if agrees else 'DIFFERS'}: {listed}", flush=True)
        all_agree &= agrees
    return int(not all_agree)


if __name__ == "__main__":
    run(main)
