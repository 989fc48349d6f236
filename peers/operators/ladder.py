"""The ladder's rungs, as a PyTorch user would write them."""

from typing import TYPE_CHECKING

import numpy as np

from peers import arrays
from peers.arrays import Array, Arrays
from peers.cases import Case
from peers.operators import grkan

if TYPE_CHECKING:
    from torch import Tensor

    from peers.libraries.pytorch import Tensors

# Most processors have no 16-bit arithmetic, so PyTorch is at its fastest there in f32.
F32_ON_CPU = True
# Keeps f16 gradients from underflowing. Unscaling is left to the optimiser, and isn't timed.
LOSS_SCALE = 1024.0

IDENTITY = ([0.0, 1.0, 0.0, 0.0, 0.0, 0.0], [0.0] * 4)
SWISH = (
    [3.0548797e-7, 0.50000079, 0.24999783, 0.053266283, 0.0058030346, 0.00027519610],
    [-4.1115550e-6, 0.10652899, -1.2690007e-6, 0.00055023313],
)


def inputs(case: Case) -> Arrays:
    """Values like those of `ops`. The empty launch is a write of one element."""
    rung = case.params["rung"]
    if rung == "noop":
        return {"x": np.zeros(1, np.float32)}
    weights = {n: of.shape[1] ** -0.5 for n, of in case.tensors.items() if n.startswith("weight")}
    drawn = arrays.draw(case, {"x": 1.0, "bias1": 0.1, "bias2": 0.1} | weights)
    starts = {"grkan": [SWISH], "grkan-mlp": [IDENTITY, SWISH]}.get(rung, [])
    for layer, (a, b) in enumerate(starts, 1):
        drawn[f"a{layer}"] = np.array(a, np.float32)
        drawn[f"b{layer}"] = np.array([b] * case.params["groups"], np.float32)
    return drawn


def usual_heads(width: int, preferred: int) -> int:
    """The number of heads that `ops` chooses where `heads` is 0."""
    if width % preferred == 0 and width <= preferred * 128:
        return preferred
    return width // max(channels for channels in range(1, 65) if width % channels == 0)


def heads(case: Case) -> int:
    """The number of attention heads."""
    return int(case.params["heads"]) or usual_heads(int(case.params["width"]), 12)


def _attend(qkv: Array, count: int) -> Array:
    batch, seq, _ = qkv.shape
    q, k, v = qkv.reshape(batch, seq, 3, count, -1).transpose(2, 0, 3, 1, 4)
    scores = np.where(np.tri(seq, dtype=bool), q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5, -np.inf)
    p = np.exp(scores - scores.max(3, keepdims=True))
    return np.asarray(p / p.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(batch, seq, -1)


def expected(case: Case, t: Arrays) -> Arrays:
    """The forward pass in NumPy. `python3 -m peers.gradients` compares the gradients."""
    rung = case.params["rung"]
    if rung == "noop":
        return {}
    x = grkan.formula(t["x"], t["a1"], t["b1"]) if "a1" in t else t["x"]
    if rung == "grkan":
        return {"y": x}
    h = x @ t["weight1"].T + t["bias1"]
    if rung == "linear":
        return {"y": h}
    if rung == "grkan-mlp":
        h = grkan.formula(h, t["a2"], t["b2"])
    elif rung == "gelu-mlp":
        h = 0.5 * h * (1 + np.tanh(0.7978846 * (h + 0.044715 * h * h * h)))
    else:
        h = _attend(h, heads(case))
    y = h @ t["weight2"].T + t["bias2"]
    return {"y": y, "loss": np.mean(y * y).reshape(1)}


def _forward(case: Case, t: "Tensors") -> "Tensor":
    from torch.nn import functional

    rung = case.params["rung"]
    x = grkan.rational(t["x"], t["a1"], t["b1"]) if "a1" in t else t["x"]
    if rung == "grkan":
        return x
    h = functional.linear(x, t["weight1"], t["bias1"])
    if rung == "linear":
        return h
    if rung == "grkan-mlp":
        h = grkan.rational(h, t["a2"], t["b2"])
    elif rung == "gelu-mlp":
        h = functional.gelu(h)
    else:
        q, k, v = (part.transpose(1, 2) for part in h.unflatten(2, (3, heads(case), -1)).unbind(2))
        h = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        h = h.transpose(1, 2).flatten(2)
    return functional.linear(h, t["weight2"], t["bias2"])


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """A rung's outputs. In f16 the gradients are `LOSS_SCALE` times too large."""
    import torch

    if case.params["rung"] == "noop":
        return {"x": t["x"].zero_()}
    if "weight2" not in t:
        return {"y": _forward(case, t)}

    def scaled_loss(parameters: "Tensors") -> tuple["Tensor", "Tensors"]:
        y = _forward(case, {"x": t["x"], **parameters})
        loss = y.to(torch.promote_types(y.dtype, torch.float32)).square().mean()
        scaled = loss * LOSS_SCALE if y.dtype == torch.float16 else loss
        return scaled, {"y": y.detach(), "loss": loss.detach()}

    parameters = {name: tensor for name, tensor in t.items() if name != "x"}
    # The compiler can't trace `autograd.grad`, and eager `func.grad` records a second graph.
    if torch.compiler.is_compiling():
        gradients, outputs = torch.func.grad(scaled_loss, has_aux=True)(parameters)
    else:
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in parameters.items()}
        loss, outputs = scaled_loss(leaves)
        gradients = dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True))
    return {**outputs, **{f"d{name}": gradient for name, gradient in gradients.items()}}
