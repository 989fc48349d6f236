"""Times the cases of `ops bench` in other libraries, and prints the same JSON."""

import argparse
import json
import os
import sys
from pathlib import Path

from peers import PeerError, cases, packages, run
from peers.libraries import LIBRARIES


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    """This script's options, and the remaining arguments, which go to `ops check`."""
    parser = argparse.ArgumentParser(
        prog="python3 -m peers",
        usage="%(prog)s (TARGET... [NAME=VALUE...] | --like FILE) [--library NAME]...",
        description=__doc__,
        epilog="Everything else, such as --device, --threads and --filter, is as for `ops bench`.",
        allow_abbrev=False,
    )
    parser.add_argument("--like", type=Path, metavar="FILE", help="take a saved result's cases")
    parser.add_argument("--library", action="append", choices=LIBRARIES, help="time only these")
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    options, selection = parser.parse_known_args()
    if bool(options.like) == bool(selection):
        parser.error("give either a TARGET or --like FILE")
    return options, selection


def main() -> int:
    """Gives the exit status."""
    options, selection = parse_arguments()
    if options.like:
        machine, chosen = cases.parse(options.like.read_bytes(), str(options.like))
    else:
        printed = cases.run_ops(cases.find_ops(options.ops), ["check", *selection, "--json"])
        machine, chosen = cases.parse(printed, "what `ops check` printed")
    if machine.kind not in ("cpu", "cuda"):
        raise PeerError(f"only cpu and cuda can be timed, and not {machine.kind}")
    names = options.library or [n for n, of in LIBRARIES.items() if of.default_on == machine.kind]
    if unfit := [name for name in names if machine.kind not in LIBRARIES[name].devices]:
        raise PeerError(f"{', '.join(unfit)} can't be timed on {machine.kind}")

    # OpenBLAS reads these as NumPy loads it, and is slower where the last two are set.
    os.environ["OPENBLAS_NUM_THREADS"] = str(machine.threads)
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    packages.ensure(["numpy", "ml_dtypes"])
    names = [name for name in names if any(LIBRARIES[name].serves(case) for case in chosen)]
    if not names:
        raise PeerError("none of the libraries has any of these cases")
    packages.ensure(package for name in names for package in LIBRARIES[name].packages)
    from peers import bench

    results = []
    for number, case in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {case.name}", file=sys.stderr)
        results.append(bench.measure(case, machine, names))
    compiler = ", ".join(dict.fromkeys(LIBRARIES[name].version() for name in names))
    device = machine.description | {"compiler": compiler}
    print(json.dumps({"format": cases.FORMAT, "device": device, "results": results}, indent=2))
    return int(any(result["status"] in ("failed", "error") for result in results))


if __name__ == "__main__":
    run(main)
