"""Compares each rung's outputs and gradients from `ops run ladder` with PyTorch's own, in f64.

The f64 reference was written beside the kernels, so only another library's layers and automatic
differentiation can show that both have the wrong formula.
"""

import argparse
from pathlib import Path

from peers import PeerError, cases, packages, run

TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 1e-2}


def errors(ops: Path, case: cases.Case, device: str) -> dict[str, float]:
    """How far each output of `ops` is from PyTorch's, as a share of its norm."""
    from peers.libraries.pytorch import to_torch
    from peers.operators import ladder

    inputs = {name: to_torch(array) for name, array in ladder.inputs(case).items()}
    settings = [f"{name}={value}" for name, value in case.params.items()]
    ours = cases.run_on(ops, ["ladder", *settings, "--device", device], inputs)
    theirs = ladder.in_torch(case, {name: tensor.double() for name, tensor in inputs.items()})
    return {n: float((ours[n].double() - t).norm() / t.norm()) for n, t in theirs.items()}


def main() -> int:
    """Gives the exit status."""
    parser = argparse.ArgumentParser(
        prog="python3 -m peers.gradients",
        description=__doc__,
        epilog="Everything else, such as --device and seq=64, is as for `ops check ladder`.",
        allow_abbrev=False,
    )
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    options, selection = parser.parse_known_args()
    ops = cases.find_ops(options.ops)
    printed = cases.run_ops(ops, ["check", "ladder", *selection, "--json"])
    machine, rungs = cases.parse(printed, "what `ops check` printed")
    rungs = [case for case in rungs if case.params.get("rung") != "noop"]
    if not rungs:
        raise PeerError("none of these cases has anything to compare")
    packages.ensure(["numpy", "ml_dtypes", "torch", "safetensors"])

    all_agree = True
    for case in rungs:
        shares = errors(ops, case, machine.kind)
        agrees = all(share <= TOLERANCES[case.tensors["x"].dtype] for share in shares.values())
        listed = ", ".join(f"{name} {share:.1e}" for name, share in shares.items())
        print(f"{case.name}: {'agrees' if agrees else 'DIFFERS'}: {listed}", flush=True)
        all_agree &= agrees
    return int(not all_agree)


if __name__ == "__main__":
    run(main)
