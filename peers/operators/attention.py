"""out = softmax(q·kᵀ/√head_dim)·v."""

from typing import TYPE_CHECKING

import numpy as np

from peers import arrays
from peers.arrays import Array, Arrays
from peers.cases import Case

if TYPE_CHECKING:
    from peers.libraries.pytorch import Tensors


def inputs(case: Case) -> Arrays:
    """Values that give scores of unit variance."""
    return arrays.draw(case, dict.fromkeys(("q", "k", "v", "dout"), 1.0))


def probabilities(case: Case, t: Arrays) -> Array:
    """[batch, heads, seq, seq]."""
    scores = t["q"] @ t["k"].swapaxes(-1, -2) * case.params["head_dim"] ** -0.5
    if case.params["causal"]:
        scores = np.where(np.tri(case.params["seq"], dtype=bool), scores, -np.inf)
    p: Array = np.exp(scores - scores.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    return p


def expected(case: Case, t: Arrays) -> Arrays:
    """The formula in NumPy."""
    return {"out": probabilities(case, t) @ t["v"]}


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """PyTorch's fused attention."""
    from torch.nn.functional import scaled_dot_product_attention as fused

    return {"out": fused(t["q"], t["k"], t["v"], is_causal=case.params["causal"])}
