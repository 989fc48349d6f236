"""Compares `ops perplexity` with llama-perplexity, on the same Q4_K_M file and text."""

import argparse
import re
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

from peers import PeerError, cases, llama_cpp, positive, run
from peers.llama_cpp import files

LIMIT = 0.01
ATTEMPTS = 5
CONTEXT = 512
# The second half of a chunk is scored, but for its last position, whose next token is outside it.
SCORED_PER_CHUNK = CONTEXT // 2 - 1


class Score(NamedTuple):
    """A perplexity, and the number of tokens that it is over."""

    perplexity: float
    tokens: int


def language_reference() -> bytes:
    """The parts of the Python Language Reference that `help()` shows, which every Python has."""
    return "\n".join(dict.fromkeys(topics[name] for name in sorted(topics))).encode()


def in_llama_cpp(file: Path, data: Path, chunks: int) -> Score:
    """Runs llama-perplexity."""
    command: list[str | Path] = [llama_cpp.tool("llama-perplexity"), "-m", file, "-f", data]
    command += ["-c", str(CONTEXT), "--chunks", str(chunks)]
    # It exits without waiting for its logging thread, so a busy machine can lose the last lines.
    for _ in range(ATTEMPTS):
        log = llama_cpp.call(command, "llama-perplexity").stderr
        if found := re.search(r"over (\d+) chunks.*Final estimate: PPL = (\S+) ", log, re.DOTALL):
            return Score(float(found[2]), int(found[1]) * SCORED_PER_CHUNK)
    raise PeerError("\n".join(["llama-perplexity gave no estimate:", *log.splitlines()[-2:]]))


def in_kdsl(ops: Path, file: Path, data: Path, chunks: int) -> Score:
    """Runs `ops perplexity`."""
    settings = ["--context", str(CONTEXT), "--chunks", str(chunks)]
    with cases.results_of(ops, ["perplexity", file, "--data", data, *settings]) as results:
        return Score(float(results[0]["perplexity"]), int(results[0]["tokens_scored"]))


def judge(ours: Score, theirs: Score) -> tuple[bool, str]:
    """Whether the two agree, and the reason to print."""
    if ours.tokens != theirs.tokens:
        return False, "they scored different numbers of tokens"
    share = ours.perplexity / theirs.perplexity - 1
    return abs(share) <= LIMIT, f"{share:+.2%}, of at most {LIMIT:.0%} either way"


def main() -> int:
    """Gives the exit status."""
    parser = argparse.ArgumentParser(prog="python3 -m peers.perplexity", description=__doc__)
    parser.add_argument("model", nargs="?", default="granite", metavar="MODEL", help=files.HELP)
    parser.add_argument("--data", type=Path, metavar="FILE", help="other text to score")
    parser.add_argument("--chunks", type=positive, default=8, metavar="N", help="of 512 tokens")
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    options = parser.parse_args()
    ops = cases.find_ops(options.ops)
    text = options.data.read_bytes() if options.data else language_reference()
    file = files.q4_k_m(options.model)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "text.txt"
        data.write_bytes(text)
        ours = in_kdsl(ops, file, data, options.chunks)
        print(f"kdsl       {ours.perplexity:.4f} over {ours.tokens} tokens", flush=True)
        theirs = in_llama_cpp(file, data, options.chunks)
        print(f"llama.cpp  {theirs.perplexity:.4f} over {theirs.tokens} tokens")
    agrees, grounds = judge(ours, theirs)
    print(f"{'agrees' if agrees else 'DIFFERS'}: {grounds}")
    return int(not agrees)


if __name__ == "__main__":
    run(main)
