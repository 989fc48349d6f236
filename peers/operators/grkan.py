"""y = P(x) / Q(x), with one numerator and a denominator for each group of channels."""

from typing import TYPE_CHECKING

import numpy as np

from peers import arrays
from peers.arrays import Array, Arrays
from peers.cases import Case

if TYPE_CHECKING:
    from torch import Tensor

    from peers.libraries.pytorch import Tensors


def inputs(case: Case) -> Arrays:
    """Signed coefficients that differ by group."""
    return arrays.draw(case, {"x": 1.0, "a": 0.5, "b": 0.5})


def formula(x: Array, a: Array, b: Array) -> Array:
    """The activation in NumPy."""
    grouped = x.reshape(-1, len(b), x.shape[-1] // len(b))
    q = 1 + sum(np.abs(b[:, j, None] * grouped ** (j + 1)) for j in range(4))
    return np.asarray(np.polyval(a[::-1], grouped) / q).reshape(x.shape)


def expected(case: Case, t: Arrays) -> Arrays:
    """The formula in NumPy."""
    return {"y": formula(t["x"], t["a"], t["b"])}


def rational(x: "Tensor", a: "Tensor", b: "Tensor") -> "Tensor":
    """Horner's rule, in the coefficients' type. Unlike `abs`, `where` has a slope of 1 at zero."""
    import torch

    v = x.to(a.dtype).unflatten(-1, (b.shape[0], -1))
    size, b = v.abs(), torch.where(b < 0, -b, b)[..., None]
    p = ((((a[5] * v + a[4]) * v + a[3]) * v + a[2]) * v + a[1]) * v + a[0]
    q = (((b[:, 3] * size + b[:, 2]) * size + b[:, 1]) * size + b[:, 0]) * size + 1
    return (p / q).flatten(-2).to(x.dtype)


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """A launch for each multiplication and addition, unless it is compiled."""
    return {"y": rational(t["x"], t["a"], t["b"])}
