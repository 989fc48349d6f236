"""PyTorch, eager or compiled, and Triton. On a GPU the calls are replayed from a CUDA graph."""

import math
from collections.abc import Callable
from types import ModuleType

import numpy as np
import torch

from peers import arrays, timing
from peers.arrays import Array, Arrays
from peers.cases import Case, Machine
from peers.libraries import Contender

Tensors = dict[str, torch.Tensor]

FEWEST_CALLS, MOST_COPIES = 20, 1024


def version() -> str:
    """The library's name and version."""
    return f"torch {torch.__version__}"


def to_torch(array: Array) -> torch.Tensor:
    """The same memory as a tensor. PyTorch doesn't know NumPy's bf16 and fp8."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    if array.dtype.name == "float8_e4m3fn":
        return torch.from_numpy(array.view(np.int8)).view(torch.float8_e4m3fn)
    return torch.from_numpy(array)


def prepare(
    name: str, operator: ModuleType, case: Case, inputs: Arrays, machine: Machine
) -> Contender:
    """Compiles what needs compiling. An f32 product stays f32, and is never TF32."""
    torch.set_num_threads(machine.threads)
    torch.set_float32_matmul_precision("highest")
    if hasattr(operator, "Run"):
        on_device = {n: to_torch(array).to(machine.kind, copy=True) for n, array in inputs.items()}
        return _step(operator.Run(case, on_device, name == "torch-compiled"), machine)
    function = operator.in_triton if name == "triton" else operator.in_torch
    if name == "torch-compiled":
        # Past a few shapes of one function, PyTorch would silently run it eagerly.
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, dynamic=False)
    if machine.kind == "cpu" and getattr(operator, "F32_ON_CPU", False):
        inputs = arrays.widen(inputs)
    tensors = {name: to_torch(array).to(machine.kind) for name, array in inputs.items()}

    def outputs() -> Arrays:
        return {name: t.float().cpu().numpy() for name, t in function(case, tensors).items()}

    if machine.kind == "cpu":
        return Contender(timing.on_the_host(lambda: function(case, tensors)), outputs)
    sample, cold = _replayed(lambda copy: function(case, copy), tensors)
    return Contender(sample, outputs, cold)


def _step(run: Callable[[], Tensors], machine: Machine) -> Contender:
    """A whole model is launched from the host, and timed there."""

    def call() -> Arrays:
        outputs = run()
        if machine.kind == "cuda":
            torch.cuda.synchronize()
        return outputs

    return Contender(timing.on_the_host(call), call)


def _replayed(call: Callable[[Tensors], Tensors], tensors: Tensors) -> tuple[timing.Sampler, bool]:
    """Captures calls that rotate through copies of the inputs, and says whether L2 stays cold."""
    size = sum(tensor.nbytes for tensor in tensors.values())
    wanted = math.ceil(3 * torch.cuda.get_device_properties().L2_cache_size / size)
    cold = wanted <= MOST_COPIES
    copies = [{n: t.clone() for n, t in tensors.items()} for _ in range(wanted if cold else 1)]
    calls = math.ceil(FEWEST_CALLS / len(copies)) * len(copies)
    call(copies[0])
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Each copy keeps its latest outputs, so that the outputs rotate too.
    kept: dict[int, Tensors] = {}
    with torch.cuda.graph(graph):
        for turn in range(calls):
            kept[turn % len(copies)] = call(copies[turn % len(copies)])
    return _Replay(graph, calls, (copies, kept)), cold


class _Replay:
    """Times a graph between two events, and keeps the memory that it uses alive."""

    def __init__(self, graph: torch.cuda.CUDAGraph, calls: int, memory: object) -> None:
        self.graph, self.calls, self.memory = graph, calls, memory

    def __call__(self, count: int) -> float:
        replays = math.ceil(count / self.calls)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(replays):
            self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e-3 / (replays * self.calls)
