"""Installs the pinned packages that this Python lacks, into a cache folder of their own."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from peers import PeerError

# Each module's pin. Triton's is None because PyTorch brings the version that it needs.
PINS = {
    "numpy": "2.4.6",
    "ml_dtypes": "0.7.0",
    "onnx": "1.24.0",
    "onnxruntime": "1.32.0",
    "torch": "2.13.0",
    "triton": None,
    "transformers": "5.27.1",
    "safetensors": "0.8.0",
    "sentencepiece": "0.2.3",
    "requests": "2.34.2",
    "cmake": "4.1.0",
}


def cache_folder() -> Path:
    """Where downloads and builds are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kdsl" / "peers"


@contextlib.contextmanager
def staged(kept: Path) -> Iterator[Path]:
    """A place to make a file or folder, which is moved to `kept` only once it is whole."""
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
        yield Path(folder) / kept.name
        (Path(folder) / kept.name).replace(kept)


def is_offline() -> bool:
    """Whether `KDSL_OFFLINE` forbids downloads. As for `ops`, any value but 0 does."""
    return os.environ.get("KDSL_OFFLINE", "") not in ("", "0")


def require_network(what: str) -> None:
    """Says that `what` is being fetched, unless downloads are forbidden."""
    if is_offline():
        raise PeerError(f"KDSL_OFFLINE forbids downloading {what}")
    print(f"installing {what} into {cache_folder()}", file=sys.stderr)


def ensure(modules: Iterable[str]) -> None:
    """Makes these modules importable. A copy that is already installed wins over the pin."""
    folder = cache_folder() / sys.implementation.cache_tag
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    missing = [name for name in dict.fromkeys(modules) if importlib.util.find_spec(name) is None]
    if not missing:
        return
    wanted = [f"{name}=={PINS[name]}" if PINS[name] else name for name in missing]
    require_network(", ".join(wanted))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder), *wanted]
    if subprocess.run(pip, stdout=sys.stderr, check=False).returncode != 0:
        raise PeerError(f"pip can't install {', '.join(wanted)}")
    importlib.invalidate_caches()


def cmake() -> Path:
    """The binary of the `cmake` package."""
    ensure(["cmake"])
    return Path(importlib.import_module("cmake").CMAKE_BIN_DIR) / "cmake"
