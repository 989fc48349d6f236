"""Cases, as `ops` resolves them, so that both sides time the same shapes."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peers import PeerError

FORMAT = 1


@dataclass(frozen=True)
class Layout:
    """A row-major tensor's dtype and shape."""

    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """One result of `ops`, without what is particular to kdsl."""

    name: str
    op: str
    params: dict[str, Any]
    tensors: dict[str, Layout]
    metrics: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Machine:
    """What the cases run on. `description` is the `device` of the JSON."""

    kind: str
    threads: int
    description: dict[str, Any]


def find_ops(path: Path | None) -> Path:
    """The `ops` named, else this checkout's newest build, else the one on the PATH."""
    if path:
        return path
    built = Path(__file__).parent.parent.glob("target/*/ops")
    found = max(built, key=lambda ops: ops.stat().st_mtime, default=None) or shutil.which("ops")
    if not found:
        raise PeerError("no `ops` was found: build it, or name it with --ops")
    return Path(found)


def run_ops(ops: Path, arguments: Sequence[str | Path]) -> bytes:
    """The stdout of `ops`. Exit status 1 is accepted, since a failed check still prints results."""
    done = subprocess.run([ops, *arguments], stdout=subprocess.PIPE, check=False)
    if done.returncode not in (0, 1):
        raise PeerError(f"`ops {arguments[0]}` failed")
    return done.stdout


@contextlib.contextmanager
def results_of(ops: Path, arguments: Sequence[str | Path]) -> Iterator[list[dict[str, Any]]]:
    """The `results` of a command that must succeed. A lookup that fails in `with` is bad input."""
    done = subprocess.run([ops, *arguments, "--json"], stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise PeerError(f"`ops {arguments[0]}` failed")
    try:
        yield json.loads(done.stdout)["results"]
    except (ValueError, LookupError, TypeError) as cause:
        raise PeerError(f"`ops {arguments[0]}` printed unexpected JSON: {cause!r}") from cause


def run_on(ops: Path, arguments: Sequence[str | Path], inputs: dict[str, Any]) -> dict[str, Any]:
    """The outputs of `ops run` for these inputs, all as PyTorch's tensors."""
    from safetensors.torch import load, save_file

    with tempfile.TemporaryDirectory() as folder:
        given, written = Path(folder) / "in.safetensors", Path(folder) / "out.safetensors"
        save_file(inputs, given)
        run_ops(ops, ["run", *arguments, "--in", given, "--out", written])
        if not written.exists():
            raise PeerError("`ops run` failed")
        return dict(load(written.read_bytes()))


def parse(text: bytes, origin: str) -> tuple[Machine, list[Case]]:
    """Reads the JSON of `ops check` or `ops bench`."""
    try:
        document = json.loads(text)
        if document["format"] != FORMAT:
            raise PeerError(f"{origin} has format {document['format']}, and not {FORMAT}")
        device = document["device"]
        machine = Machine(device["kind"], device.get("threads") or 1, device)
        return machine, [_case(result) for result in document["results"]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as cause:
        raise PeerError(f"{origin} is not the JSON of `ops bench`: {cause!r}") from cause


def _case(result: dict[str, Any]) -> Case:
    tensors, tunables = result.get("tensors", {}).items(), result.get("tunables", [])
    return Case(
        name=result["case"],
        op=result["op"],
        params={name: v for name, v in result["params"].items() if name not in tunables},
        tensors={name: Layout(of["dtype"], tuple(of["shape"])) for name, of in tensors},
        metrics=result.get("metrics", {}),
    )
