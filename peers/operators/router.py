"""logits = x·weightᵀ + bias, in f32."""

from typing import TYPE_CHECKING

from peers import arrays
from peers.arrays import Arrays
from peers.cases import Case

if TYPE_CHECKING:
    from onnx import NodeProto

    from peers.libraries.pytorch import Tensors

ACTIVATIONS = ("x",)


def inputs(case: Case) -> Arrays:
    """Values that give logits of unit variance."""
    scales = {"x": 1.0, "weight": case.params["k"] ** -0.5, "bias": 0.1, "score_bias": 0.01}
    return arrays.draw(case, scales)


def expected(_case: Case, t: Arrays) -> Arrays:
    """The formula in NumPy."""
    return {"logits": t["x"] @ t["weight"].T + t.get("bias", 0)}


def onnx_nodes(case: Case) -> "list[NodeProto]":
    """Casts and a Gemm, whose weight is packed beforehand."""
    from onnx import TensorProto
    from onnx.helper import make_node

    names = [name for name in ("x", "weight", "bias") if name in case.tensors]
    casts = [make_node("Cast", [name], [f"{name}_f32"], to=TensorProto.FLOAT) for name in names]
    return [*casts, make_node("Gemm", [f"{name}_f32" for name in names], ["logits"], transB=1)]


def in_torch(_case: Case, t: "Tensors") -> "Tensors":
    """As transformers' f32 routers have it."""
    import torch

    bias = t["bias"].float() if "bias" in t else None
    return {"logits": torch.nn.functional.linear(t["x"].float(), t["weight"].float(), bias)}


def in_triton(_case: Case, t: "Tensors") -> "Tensors":
    """One program for an expert and a few tokens."""
    from peers.libraries import triton_kernels

    (m, k), n = t["x"].shape, len(t["weight"])
    logits = t["x"].new_empty((m, n), dtype=triton_kernels.FLOAT)
    triton_kernels.router[lambda tuned: (n * -(-m // tuned["tokens"]),)](
        t["x"], t["weight"], t.get("bias"), logits, m, k, n
    )
    return {"logits": logits}
