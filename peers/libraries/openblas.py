"""OpenBLAS, as NumPy's wheels carry it."""

from types import ModuleType

import numpy as np

from peers import PeerError, arrays, timing
from peers.arrays import Arrays
from peers.cases import Case, Machine
from peers.libraries import Contender


def version() -> str:
    """The name and version of the BLAS behind NumPy."""
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]
    return f"{blas['name']} {blas['version']}"


def prepare(
    _name: str, operator: ModuleType, case: Case, inputs: Arrays, _machine: Machine
) -> Contender:
    """Allocates the outputs beforehand. The threads were set before NumPy loaded."""
    if "openblas" not in version():
        raise PeerError(f"this NumPy uses {version()}, and not OpenBLAS")
    outputs = {name: arrays.empty(of) for name, of in case.tensors.items() if name not in inputs}
    tensors = inputs | outputs

    def run() -> Arrays:
        operator.in_blas(tensors)
        return outputs

    return Contender(timing.on_the_host(run), run)
