"""The libraries. Each one's module has `prepare(name, operator, case, inputs, machine)`."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from peers import PeerError, operators
from peers.cases import Case
from peers.timing import Sampler


@dataclass(frozen=True)
class Contender:
    """A case that a library is ready to run. `outputs` runs it once, and gives host arrays."""

    sample: Sampler
    outputs: Callable[[], dict[str, Any]]
    cold: bool = False


@dataclass(frozen=True)
class Library:
    """A library, which can time the operators whose modules define the function `hook`."""

    module: str
    hook: str
    packages: tuple[str, ...]
    devices: tuple[str, ...]
    # The device on which it runs without being named in `--library`.
    default_on: str

    def serves(self, case: Case) -> bool:
        """Whether it has this case. Needs NumPy."""
        operator = operator_module(case.op)
        if operator is None or not hasattr(operator, self.hook):
            return False
        # No library has kdsl's fused prologues and epilogues (`x` means none), or a `saved` tensor.
        formulas = {case.params.get(name, "x") for name in ("prologue", "epilogue")}
        if formulas != {"x"} or "saved" in case.tensors:
            return False
        try:
            return not hasattr(operator, "serves") or bool(operator.serves(self.hook, case))
        except KeyError as missing:
            raise PeerError(f"the case `{case.name}` lacks {missing}") from missing

    def version(self) -> str:
        """Its name and version."""
        return str(importlib.import_module(f"peers.libraries.{self.module}").version())


LIBRARIES = {
    "onnxruntime": Library("onnx_runtime", "onnx_nodes", ("onnx", "onnxruntime"), ("cpu",), "cpu"),
    "openblas": Library("openblas", "in_blas", (), ("cpu",), "cpu"),
    "ggml": Library("ggml", "for_ggml", (), ("cpu",), "cpu"),
    "torch": Library("pytorch", "in_torch", ("torch",), ("cpu", "cuda"), "cuda"),
    "torch-compiled": Library("pytorch", "in_torch", ("torch",), ("cpu", "cuda"), "cuda"),
    "triton": Library("pytorch", "in_triton", ("torch", "triton"), ("cuda",), "cuda"),
}


def operator_module(op: str) -> ModuleType | None:
    """An operator's module in `peers.operators`, where it has one."""
    for module in pkgutil.iter_modules(operators.__path__):
        if module.name.replace("_", "-") == op:
            return importlib.import_module(f"peers.operators.{module.name}")
    return None
