"""Checks and times one case in each library."""

import dataclasses
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from peers import arrays, timing
from peers.cases import Case, Machine
from peers.libraries import LIBRARIES, Contender, operator_module

# A library rounds between its steps, so it can't be held to kdsl's bounds. This only shows that
# it computes the same function.
TOLERANCE = 0.02
SETTLE_SECONDS = 0.15


def measure(case: Case, machine: Machine, libraries: Sequence[str]) -> dict[str, Any]:
    """One entry of the JSON's `results`. A library that fails leaves the others to run."""
    result: dict[str, Any] = {
        "case": case.name,
        "op": case.op,
        "params": case.params,
        "tensors": {name: dataclasses.asdict(layout) for name, layout in case.tensors.items()},
        "status": "ok",
    }
    operator = operator_module(case.op)
    serving = [name for name in libraries if LIBRARIES[name].serves(case)]
    if operator is None or not serving:
        return result | {"status": "skipped", "error": "none of the libraries has this case"}

    try:
        inputs = operator.inputs(case)
        wanted = operator.expected(case, arrays.widen(inputs))
    except (KeyError, TypeError, ValueError, MemoryError) as cause:
        return result | {"status": "error", "error": f"its inputs can't be made: {cause!r}"}
    contenders: dict[str, Contender] = {}
    errors = []
    for name in serving:
        module = importlib.import_module(f"peers.libraries.{LIBRARIES[name].module}")
        try:
            contender = module.prepare(name, operator, case, inputs, machine)
            fault = _fault(contender, case, wanted)
        except Exception as cause:  # Each library has exceptions of its own.
            result["status"] = "error"
            errors.append(f"{name}: {cause}")
            continue
        if fault:
            result["status"] = "failed"
            errors.append(f"{name}: {fault}")
        else:
            contenders[name] = contender
    if errors:
        result["error"] = "; ".join(errors)
        print(f"{case.name}: {result['error']}", file=sys.stderr)
    return result | (_timings(case, machine, contenders) if contenders else {})


def _fault(contender: Contender, case: Case, wanted: arrays.Arrays) -> str | None:
    """What is wrong with a library's outputs, if anything."""
    outputs = contender.outputs()
    for name in wanted.keys() & case.tensors.keys():
        error = arrays.relative_error(outputs[name], wanted[name])
        if not error <= TOLERANCE:
            return f"`{name}` is off by {error:.3g} of its norm"
    return None


def _timings(case: Case, machine: Machine, contenders: dict[str, Contender]) -> dict[str, Any]:
    share_cores = machine.kind == "cpu" and len(contenders) > 1
    samplers = {name: contender.sample for name, contender in contenders.items()}
    timings = timing.race(samplers, SETTLE_SECONDS if share_cores else 0.0)
    fastest = min(of["median_us"] for of in timings.values()) * 1e-6
    return {
        "cache": "cold" if all(contender.cold for contender in contenders.values()) else "warm",
        "timings": timings,
        "metrics": {
            name: of | {"per_second": of["amount"] / fastest} for name, of in case.metrics.items()
        },
    }
