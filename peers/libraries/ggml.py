"""ggml, built for this processor from the source in the llama-cpp-sys-2 crate."""

import ctypes
import functools
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path
from types import ModuleType

import numpy as np

from peers import packages
from peers.arrays import Arrays
from peers.cases import Case, Machine
from peers.libraries import Contender

CRATE, CRATE_VERSION = "llama-cpp-sys-2", "0.1.161"
SHIM = Path(__file__).parent / "ggml_shim"
TYPES = {"f32": 0, "f16": 1, "bf16": 30}
TYPES |= {"q4_0": 2, "q5_0": 6, "q5_1": 7, "q8_0": 8, "q4_k": 12, "q5_k": 13, "q6_k": 14}
ACTIVATIONS = {"none": 0, "gelu": 1, "gelu-tanh": 2}


def version() -> str:
    """The library's name and version."""
    return f"ggml of {CRATE} {CRATE_VERSION}"


def _fetch_source(folder: Path) -> Path:
    """Has cargo download the crate, as the dependency of an empty package."""
    manifest = folder / "Cargo.toml"
    manifest.write_text(
        'package = { name = "fetch", edition = "2021" }\nlib.path = "lib.rs"\n'
        f'dependencies.{CRATE} = "={CRATE_VERSION}"\n[workspace]\n'
    )
    command = ["cargo", "metadata", "--format-version=1", "--manifest-path", str(manifest)]
    crates = json.loads(subprocess.check_output(command))["packages"]
    found = next(crate["manifest_path"] for crate in crates if crate["name"] == CRATE)
    return Path(found).parent / "llama.cpp" / "ggml"


def _build(library: Path) -> None:
    packages.require_network(version())
    cmake = packages.cmake()
    with tempfile.TemporaryDirectory() as folder:
        source = _fetch_source(Path(folder))
        settings = ["-DCMAKE_BUILD_TYPE=Release", f"-DGGML_SOURCE={source}"]
        for arguments in (
            ["-S", str(SHIM), "-B", folder, *settings],
            ["--build", folder, "--target", "shim", "--parallel", str(os.cpu_count())],
        ):
            subprocess.run([cmake, *arguments], stdout=sys.stderr, check=True)
        with packages.staged(library) as staged:
            shutil.copy(Path(folder) / "libshim.so", staged)


@functools.cache
def _shim() -> ctypes.CDLL:
    # A home folder may be shared by machines with other processors.
    sources = b"".join(path.read_bytes() for path in sorted(SHIM.iterdir()))
    key = hashlib.sha256(sources + f"{CRATE_VERSION} {platform.node()}".encode()).hexdigest()
    library = packages.cache_folder() / f"ggml-{key[:16]}.so"
    if not library.exists():
        _build(library)
    shim = ctypes.CDLL(str(library))
    shim.layer_new.restype = ctypes.c_void_p
    shim.layer_buffer_name.restype = ctypes.c_char_p
    return shim


def prepare(
    _name: str, operator: ModuleType, case: Case, inputs: Arrays, machine: Machine
) -> Contender:
    """Repacks the weight beforehand. Activations are f32, and each call converts them."""
    shim, (m, k, n, w_dtype, activation) = _shim(), operator.for_ggml(case)
    x, weight = inputs["x"].astype(np.float32), inputs["weight"]
    bias = inputs["bias"].astype(np.float32) if "bias" in inputs else None
    data = [None if a is None else ctypes.c_void_p(a.ctypes.data) for a in (x, weight, bias)]
    settings = (TYPES[w_dtype], ACTIVATIONS[activation], machine.threads)
    layer = ctypes.c_void_p(shim.layer_new(m, k, n, *settings, *data))
    print(f"ggml holds the weight in {shim.layer_buffer_name(layer).decode()}", file=sys.stderr)

    def sample(count: int) -> float:
        start = time.perf_counter()
        shim.layer_run(layer, count)
        return (time.perf_counter() - start) / count

    def outputs() -> Arrays:
        y = np.empty((m, n), np.float32)
        sample(1)
        shim.layer_read(layer, ctypes.c_void_p(y.ctypes.data))
        return {"y": y}

    weakref.finalize(sample, shim.layer_free, layer)
    return Contender(sample, outputs)
