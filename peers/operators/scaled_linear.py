"""A linear layer in fp8, with one scale for each tensor."""

from typing import TYPE_CHECKING

import numpy as np

from peers import arrays
from peers.arrays import Arrays
from peers.cases import Case

if TYPE_CHECKING:
    from peers.libraries.pytorch import Tensors


def serves(hook: str, case: Case) -> bool:
    """The cases that cuBLASLt takes on every card that has fp8."""
    is_plain = all(case.tensors[name].shape == (1, 1) for name in ("x_scale", "w_scale"))
    is_aligned = all(case.params[name] % 16 == 0 for name in ("k", "n"))
    return is_plain and is_aligned and case.params["dtype"] == "e4m3" and "bias" not in case.tensors


def inputs(case: Case) -> Arrays:
    """The sums have about unit variance."""
    scales = {"x_scale": 0.5, "w_scale": 2 * case.params["k"] ** -0.5}
    drawn = arrays.draw(case, {"x": 1.0, "weight": 1.0})
    return drawn | {name: np.full((1, 1), scale, np.float32) for name, scale in scales.items()}


def expected(case: Case, t: Arrays) -> Arrays:
    """The formula in NumPy."""
    x, weight = (t[name].astype(np.float32) for name in ("x", "weight"))
    return {"y": x @ weight.T * t["x_scale"] * t["w_scale"]}


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """On a GPU this is cuBLASLt's, which like kdsl promotes its partial sums to f32."""
    import torch

    dtype = {"f32": torch.float32, "f16": torch.float16}.get(case.params["y_dtype"], torch.bfloat16)
    scales = (t[name].reshape(()) for name in ("x_scale", "w_scale"))
    return {"y": torch._scaled_mm(t["x"], t["weight"].T, *scales, out_dtype=dtype)}
