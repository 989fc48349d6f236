"""Compiles Triton's matmuls and attention for sm_90, with no GPU, for the `sass` example."""

import argparse
import importlib
from pathlib import Path

from peers import packages, run

# Each matmul's operand type, its tile's N and K, and its accumulator's type.
MATMULS = [("fp16", 256, 64, "fp32"), ("fp8e4nv", 128, 128, "fp32"), ("i8", 256, 128, "int32")]


def main() -> int:
    """Writes a cubin for each kernel, as it is and warp-specialised."""
    parser = argparse.ArgumentParser(prog="python3 -m peers.hopper", description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the cubins")
    folder = parser.parse_args().folder
    packages.ensure(["triton"])
    triton = importlib.import_module("triton")
    kernels = importlib.import_module("peers.libraries.triton_hopper")
    target = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", 90, 32)

    heads = dict.fromkeys(["q", "k", "v", "out"], "*fp16") | {"seq": "i32", "scale": "fp32"}
    work: list[tuple[str, object, dict[str, str], dict[str, object], int]] = [
        ("attention", kernels.attention, heads, {}, 2)
    ]
    for dtype, columns, depth, sums in MATMULS:
        types = {"x": f"*{dtype}", "w": f"*{dtype}", "y": "*fp16", "size": "i32"}
        tile = {"columns": columns, "depth": depth, "sums": triton.language.dtype(sums)}
        work.append((f"matmul-{dtype}", kernels.matmul, types, tile, 3))
    folder.mkdir(parents=True, exist_ok=True)
    for name, kernel, types, tile, stages in work:
        # Warp specialisation turns the one warpgroup that is asked for into two consumers.
        for suffix, warps in [("", 8), ("-specialised", 4)]:
            constants = tile | {"specialise": warps == 4}
            signature = types | dict.fromkeys(constants, "constexpr")
            source = triton.compiler.ASTSource(kernel, signature, constants)
            options = {"num_warps": warps, "num_stages": stages}
            cubin = triton.compile(source, target=target, options=options).asm["cubin"]
            (folder / f"{name}{suffix}.cubin").write_bytes(cubin)
    print(f"Triton {triton.__version__} wrote {2 * len(work)} cubins to {folder}")
    return 0


if __name__ == "__main__":
    run(main)
