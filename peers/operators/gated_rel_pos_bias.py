"""Each row of rel_pos, scaled by a gate that the row's query sets."""

from typing import TYPE_CHECKING

import numpy as np

from peers import arrays
from peers.arrays import Arrays
from peers.cases import Case

if TYPE_CHECKING:
    from onnx import NodeProto

    from peers.libraries.pytorch import Tensors

ACTIVATIONS = ("query_layer", "rel_pos")


def inputs(case: Case) -> Arrays:
    """Signed values that leave the sigmoids unsaturated."""
    weight = (case.params["head_size"] * case.params["d"] / 2) ** -0.5
    small = {"query_bias": 0.2, "weight": weight, "bias": 0.1}
    return arrays.draw(case, {"query_layer": 1.0, "rel_pos": 1.0, "eco_a": 1.0} | small)


def _split(case: Case) -> list[int]:
    return [case.params[name] for name in ("batch", "seq", "num_heads", "head_size")]


def expected(case: Case, t: Arrays) -> Arrays:
    """The formula in NumPy."""
    q = (t["query_layer"] + t["query_bias"]).reshape(_split(case)).transpose(0, 2, 1, 3)
    halves = np.split(q @ t["weight"] + t["bias"], 2, -1)
    u, r = (1 / (1 + np.exp(-half.sum(-1, keepdims=True))) for half in halves)
    return {"output": (u * (r * t["eco_a"] - 1) + 2) * t["rel_pos"]}


def serves(hook: str, case: Case) -> bool:
    """ONNX Runtime has no bf16 arithmetic on the CPU."""
    return hook != "onnx_nodes" or case.tensors["rel_pos"].dtype != "bf16"


def onnx_nodes(case: Case) -> "list[NodeProto]":
    """Standard operators, as ONNX Runtime has its fused one only for CUDA."""
    from onnx.helper import make_node
    from onnx.numpy_helper import from_array

    dtype = arrays.DTYPES[case.tensors["rel_pos"].dtype]
    constants: Arrays = {
        "split": np.array(_split(case)),
        "halves": np.array([0, 0, 0, 2, -1]),
        "last": np.array([-1]),
        "one": np.array(1, dtype),
        "two": np.array(2, dtype),
    }
    return [
        *(make_node("Constant", [], [n], value=from_array(a)) for n, a in constants.items()),
        make_node("Add", ["query_layer", "query_bias"], ["shifted"]),
        make_node("Reshape", ["shifted", "split"], ["q"]),
        make_node("MatMul", ["q", "weight"], ["product"]),
        make_node("Add", ["product", "bias"], ["by_position"]),
        make_node("Transpose", ["by_position"], ["p"], perm=[0, 2, 1, 3]),
        make_node("Reshape", ["p", "halves"], ["halved"]),
        make_node("ReduceSum", ["halved", "last"], ["sums"], keepdims=0),
        make_node("Sigmoid", ["sums"], ["both"]),
        make_node("Split", ["both"], ["u", "r"], axis=-1, num_outputs=2),
        make_node("Mul", ["r", "eco_a"], ["reset"]),
        make_node("Sub", ["reset", "one"], ["lowered"]),
        make_node("Mul", ["u", "lowered"], ["updated"]),
        make_node("Add", ["updated", "two"], ["gate"]),
        make_node("Mul", ["gate", "rel_pos"], ["output"]),
    ]


def in_torch(case: Case, t: "Tensors") -> "Tensors":
    """The steps of WavLM's attention."""
    q = (t["query_layer"] + t["query_bias"]).view(_split(case)).transpose(1, 2)
    u, r = (q @ t["weight"] + t["bias"]).unflatten(-1, (2, -1)).sum(-1).sigmoid().chunk(2, -1)
    return {"output": (u * (r * t["eco_a"] - 1) + 2) * t["rel_pos"]}


def in_triton(case: Case, t: "Tensors") -> "Tensors":
    """One program a row of the output."""
    from peers.libraries import triton_kernels

    batch, seq, heads, head_size = _split(case)
    output = t["rel_pos"].new_empty((batch, heads, seq, seq))
    names = ("query_layer", "query_bias", "rel_pos", "weight", "bias", "eco_a")
    sizes = (seq, head_size, case.params["d"])
    triton_kernels.gated_rel_pos_bias[(batch * heads * seq,)](
        *(t[name] for name in names), output, heads, *sizes, *map(triton_kernels.padded, sizes)
    )
    return {"output": output}
