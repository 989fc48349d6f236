"""Compares the prefill and decode speeds of `ops bench serve` with another library's."""

import argparse
import os
from pathlib import Path
from statistics import median

from peers import cases, hub, llama_cpp, packages, positive, run
from peers.llama_cpp import files
from peers.serve import PHASES, PROMPT, TOKENS, Speeds, llama_bench
from peers.serve.race import Comparison, race

# The default of --target against llama.cpp, by a word in the model's name. Otherwise it is 1.
TARGETS = {"granite": 1.5, "smollm2": 1.3}


def parse_arguments() -> argparse.Namespace:
    """The options, with the defaults that depend on others filled in."""
    parser = argparse.ArgumentParser(prog="python3 -m peers.serve", description=__doc__)
    parser.add_argument("model", nargs="?", default="granite", metavar="MODEL", help=files.HELP)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument(
        "--library",
        choices=["llama.cpp", "transformers"],
        help="by default llama.cpp on cpu, and transformers on cuda",
    )
    parser.add_argument("--threads", type=positive, default=os.cpu_count() or 1, metavar="N")
    parser.add_argument("--rounds", type=positive, default=5, metavar="N")
    parser.add_argument("--target", type=float, metavar="RATIO", help="the least ratio that passes")
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    options = parser.parse_args()
    options.library = options.library or (
        "llama.cpp" if options.device == "cpu" else "transformers"
    )
    if options.library == "llama.cpp" and options.device != "cpu":
        parser.error("llama.cpp is built for the CPU only")
    if options.target is None:
        name = Path(options.model).name.lower() if options.library == "llama.cpp" else ""
        options.target = next((ratio for word, ratio in TARGETS.items() if word in name), 1.0)
    return options


def in_kdsl(ops: Path, model: Path, device: str, threads: int) -> Speeds:
    """One run of `ops bench serve`."""
    command: list[str | Path] = ["bench", "serve", "--model", model]
    command += ["batch=1", f"prompt={PROMPT}", f"tokens={TOKENS}", "--device", device]
    if device == "cpu":
        command += ["--threads", str(threads)]
    with cases.results_of(ops, command) as results:
        return {phase: float(results[0]["metrics"][phase]["per_second"]) for phase in PHASES}


def report(phase: str, comparison: Comparison, library: str, target: float) -> bool:
    """Prints a phase's medians, and says whether it meets the target."""
    ratios = comparison.ratios
    meets = median(ratios) >= target
    print(
        f"{phase:8} {median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"{'meets' if meets else 'MISSES'} {target:g}×: kdsl {median(comparison.ours):.1f} and "
        f"{library} {median(comparison.theirs):.1f} tokens a second ({comparison.configuration})"
    )
    return meets


def main() -> int:
    """Gives the exit status."""
    options = parse_arguments()
    ops, device, threads = cases.find_ops(options.ops), options.device, options.threads
    if options.library == "llama.cpp":
        model = files.q4_k_m(options.model)
        timer, version = llama_bench.prepare(model, threads), llama_cpp.version()
    else:
        model = hub.folder(options.model)
        packages.ensure(["torch", "transformers"])
        from peers.serve import compiled

        timer, version = compiled.prepare(model, device, threads), compiled.version()
    phases = race(lambda: in_kdsl(ops, model, device, threads), timer, options.rounds)
    where = f"cpu with --threads {threads}" if device == "cpu" else device
    print(f"{options.model} on {where}, against {version}")
    verdicts = [report(phase, phases[phase], options.library, options.target) for phase in PHASES]
    return int(not all(verdicts))


if __name__ == "__main__":
    run(main)
