"""y = activation(x·weightᵀ + bias), with a dense or a quantised weight."""

from typing import TYPE_CHECKING

import numpy as np

from peers import arrays, quants
from peers.arrays import Arrays
from peers.cases import Case

if TYPE_CHECKING:
    from peers.libraries.pytorch import Tensors


def inputs(case: Case) -> Arrays:
    """Values that give outputs of about unit variance."""
    w_dtype, scale = case.params["w_dtype"], case.params["k"] ** -0.5
    if w_dtype not in quants.BLOCKS:
        return arrays.draw(case, {"x": 1.0, "weight": scale, "bias": 0.1})
    weight = arrays.empty(case.tensors["weight"])
    quants.randomise(w_dtype, weight, scale)
    return arrays.draw(case, {"x": 1.0, "bias": 0.1}) | {"weight": weight}


def expected(case: Case, t: Arrays) -> Arrays:
    """The formula in NumPy. GELU's two forms agree far within the tolerance."""
    w_dtype = case.params["w_dtype"]
    weight = quants.decode(w_dtype, t["weight"]) if w_dtype in quants.BLOCKS else t["weight"]
    y = t["x"] @ weight.T + t.get("bias", 0)
    if case.params["activation"] != "none":
        y = 0.5 * y * (1 + np.tanh(0.7978846 * (y + 0.044715 * y * y * y)))
    return {"y": y}


def serves(hook: str, case: Case) -> bool:
    """Only ggml mixes types, and BLAS has neither 16-bit types nor activations."""
    dtype, w_dtype, activation = (case.params[n] for n in ("dtype", "w_dtype", "activation"))
    if hook == "in_blas":
        return (dtype, w_dtype, activation) == ("f32", "f32", "none")
    return bool(hook == "for_ggml" or dtype == w_dtype)


def in_blas(t: Arrays) -> None:
    """One sgemm or sgemv, with no repacking of the weight."""
    np.matmul(t["x"], t["weight"].T, out=t["y"])
    if "bias" in t:
        t["y"] += t["bias"]


def for_ggml(case: Case) -> list[object]:
    """What the shim needs to build the layer."""
    return [case.params[name] for name in ("m", "k", "n", "w_dtype", "activation")]


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """`nn.Linear`, then GELU."""
    from torch.nn import functional

    y, activation = functional.linear(t["x"], t["weight"], t.get("bias")), case.params["activation"]
    if activation != "none":
        y = functional.gelu(y, approximate="tanh" if activation == "gelu-tanh" else "none")
    return {"y": y}
