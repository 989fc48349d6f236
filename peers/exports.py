"""Calls exported kernels from PyTorch, and compares them with PyTorch's own operations.

python -m peers.exports [--ops PATH] [--device cpu|cuda]
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

from peers import PeerError, cases, packages, run

K, N, TOP_K, EPSILON = 512, 32, 4, 1e-5
EXPORTS = {
    "router_topk": f"router-topk m=1..4,33..40 k={K} n={N} top_k={TOP_K} scale=2.5",
    "skip_rmsnorm": f"skip-rmsnorm rows=1..40 hidden={K} dtype=f32 epsilon={EPSILON} with=residual",
}


def install(ops: Path, device: str, folder: Path) -> None:
    """Exports, builds and imports each operator."""
    for name, case in EXPORTS.items():
        out = folder / name
        cases.run_ops(ops, ["export", *case.split(), "--device", device, "--out", out])
        if subprocess.run(["make", "-s", "-C", out], check=False).returncode != 0:
            raise PeerError(f"the export of {name} doesn't build")
        sys.path.append(str(out))
        importlib.import_module(f"{name}_op")


def check(rows: int, device: str) -> None:
    """Runs both operators on this many rows."""
    import torch

    x, skip = torch.randn(rows, K + 1, device=device)[:, 1:], torch.randn(rows, K, device=device)
    gamma, weight = torch.randn(K, device=device), torch.randn(N, K, device=device) / K**0.5
    score_bias = torch.randn(N, device=device) / 10

    normed, residual = torch.ops.kdsl.skip_rmsnorm(x, skip, gamma)
    torch.testing.assert_close(residual, x + skip)
    torch.testing.assert_close(normed, torch.nn.functional.rms_norm(x + skip, [K], gamma, EPSILON))

    arguments = (normed.bfloat16(), weight, score_bias)
    logits, ids, weights = torch.ops.kdsl.router_topk(*arguments)
    wanted = (arguments[0].double() @ weight.double().T).float()
    wanted_ids = (wanted.sigmoid() + score_bias).topk(TOP_K).indices
    chosen = wanted.sigmoid().gather(1, wanted_ids)
    torch.testing.assert_close(logits, wanted)
    torch.testing.assert_close(ids.long(), wanted_ids)
    torch.testing.assert_close(weights, 2.5 * chosen / chosen.sum(1, keepdim=True))
    torch.library.opcheck(
        torch.ops.kdsl.router_topk, arguments, test_utils=["test_schema", "test_faketensor"]
    )


def main() -> int:
    """Checks every exported size, and that another size and a wrong dtype are refused."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    ops = cases.find_ops(args.ops)
    packages.ensure(["torch"])
    import torch

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        install(ops, args.device, Path(folder))
        for rows in [*range(1, 5), *range(33, 41)]:
            check(rows, args.device)
    x = torch.zeros(41, K, device=args.device)
    for wrong, cause in [(x, "was not exported"), (x.half(), "should be torch.float32")]:
        try:
            torch.ops.kdsl.skip_rmsnorm(wrong, x, x[0])
        except (RuntimeError, ValueError) as error:
            if cause not in str(error):
                raise
        else:
            sys.exit(f"error: a call was accepted, and should have said: {cause}")
    print(f"The exports agree with PyTorch {torch.__version__} on {args.device}.")
    return 0


if __name__ == "__main__":
    run(main)
