"""Compares the logits of `ops generate` in f32 with transformers' own.

The f64 reference shares kdsl's reading of a config and a checkpoint, so only a model's own code can
show that the reading is wrong.
"""

import argparse
import contextlib
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from peers import PeerError, cases, hub, packages, run, tiny_models
from peers.llama_cpp import files

# These are PyTorch's.
Tensor: TypeAlias = Any
Module: TypeAlias = Any

TINY_LIMIT, REAL_LIMIT = 0.002, 0.005
GENERATED = 6
# Decoding takes the longer ones past 16 and 64 tokens, where a page of the cache may end.
TINY_LENGTHS = (14, 1, 61)
REAL_PROMPTS = (
    "A river finds its way to the sea because",
    "Hello",
    "The bakery opened at six. By nine it had sold 140 loaves, and the baker, who had been awake "
    "since three, sat down to work out how much flour she should order for the week ahead. She",
)


@dataclass(frozen=True)
class Subject:
    """A model, with the paths that `ops` should read it from, by their labels."""

    folder: Path
    paths: dict[str, Path]
    prompts: list[list[int]]
    limit: float


def tiny_subject(name: str, parent: Path) -> Subject:
    """Saves a tiny model as a folder, and as a GGUF file if that can express it."""
    tiny, folder = tiny_models.MODELS[name], parent / name
    tiny_models.save(tiny, folder)
    paths = {name: folder}
    if tiny.fits_gguf:
        file = paths[f"{name}.gguf"] = parent / f"{name}.gguf"
        files.convert(folder, file, "--outtype", "f32", "--pre", "gpt-2")
    draw, vocabulary = random.Random(0), tiny_models.VOCABULARY
    prompts = [draw.choices(range(vocabulary), k=length) for length in TINY_LENGTHS]
    prompts[0][:2] = 0, vocabulary - 1
    return Subject(folder, paths, prompts, TINY_LIMIT)


def real_subject(model: str) -> Subject:
    """Finds or downloads a model, and tokenizes the prompts for it."""
    import transformers

    folder = hub.folder(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [tokenizer.encode(text) for text in REAL_PROMPTS]
    if not all(prompts):
        raise PeerError(f"{model} has no tokenizer")
    return Subject(folder, {model: folder}, prompts, REAL_LIMIT)


def generate(
    ops: Path, path: Path, prompts: list[list[int]], device: str
) -> tuple[list[list[int]], Tensor]:
    """The tokens that `ops` generates, and the logits that it drew them from."""
    from safetensors.torch import load

    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder) / "logits.safetensors"
        arguments: list[str | Path] = ["generate", path]
        for prompt in prompts:
            arguments += ["--tokens", ",".join(map(str, prompt))]
        arguments += ["--max-tokens", str(GENERATED), "--logits", written, "--device", device]
        with cases.results_of(ops, [*arguments, "dtype=f32"]) as results:
            if not written.exists():
                raise PeerError("`ops generate` wrote no logits")
            return [result["tokens"] for result in results], load(written.read_bytes())["logits"]


def error(ops: Path, path: Path, model: Module, prompts: list[list[int]], device: str) -> float:
    """The largest error of any logit, as a share of the standard deviation of its row.

    transformers is fed the tokens that `ops` chose, so that a near tie can't make the two diverge.
    """
    import torch

    tokens, ours = generate(ops, path, prompts, device)
    shape = [len(prompts), GENERATED, model.config.vocab_size]
    if list(ours.shape) != shape or [len(each) for each in tokens] != [GENERATED] * len(prompts):
        raise PeerError(f"logits of {list(ours.shape)} and tokens {tokens} don't fit {shape}")
    if not ours.isfinite().all():
        raise PeerError("some logits are not finite")
    chosen = torch.tensor(tokens)[..., None] == torch.arange(model.config.vocab_size)
    if not (chosen & (ours == ours.amax(-1, keepdim=True))).any(-1).all():
        raise PeerError("some tokens are not the greedy choice of their own logits")
    with torch.no_grad():
        sequences = [torch.tensor([p + t[:-1]]) for p, t in zip(prompts, tokens, strict=True)]
        theirs = torch.cat([model(each, logits_to_keep=GENERATED).logits for each in sequences])
    return float(((ours - theirs).abs().amax(-1) / theirs.std(-1)).max())


def judge(ops: Path, subject: Subject, device: str) -> bool:
    """Prints a verdict on each form of a model, and says whether they all agree."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(subject.folder, dtype=torch.float32)
    # One sequence alone runs other kernels than a batch does.
    batches = {"batch": subject.prompts, "alone": subject.prompts[:1]}
    all_agree = True
    for label, path in subject.paths.items():
        try:
            shares = {n: error(ops, path, model, b, device) for n, b in batches.items()}
            agrees = all(share <= subject.limit for share in shares.values())
            listed = ", ".join(f"{name} {share:.4%}" for name, share in shares.items())
            grounds = f"{listed}, of at most {subject.limit:.1%}"
        except PeerError as cause:
            agrees, grounds = False, str(cause)
        print(f"{label:20} {'agrees' if agrees else 'DIFFERS'}: {grounds}", flush=True)
        all_agree &= agrees
    return all_agree


def main() -> int:
    """Gives the exit status."""
    parser = argparse.ArgumentParser(
        prog="python3 -m peers.logits",
        description=__doc__,
        epilog=f"The tiny models are {', '.join(tiny_models.MODELS)}. All of them run by default. "
        f"A MODEL is a folder, a hub name, or one of {', '.join(hub.SHORT_NAMES)}.",
    )
    parser.add_argument("models", nargs="*", metavar="FAMILY|MODEL", help="only these")
    parser.add_argument("--device", default="cpu", choices=["cpu", "sim", "cuda"])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the tiny models here")
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    options = parser.parse_args()
    ops = cases.find_ops(options.ops)
    packages.ensure(["torch", "transformers", "safetensors"])
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    names = [n for word in options.models for n in tiny_models.named(word) or [word]]
    all_agree = True
    keeper = contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory()
    with keeper as folder:
        for name in dict.fromkeys(names or tiny_models.MODELS):
            is_tiny = name in tiny_models.MODELS
            subject = tiny_subject(name, Path(folder)) if is_tiny else real_subject(name)
            all_agree &= judge(ops, subject, options.device)
    return int(not all_agree)


if __name__ == "__main__":
    run(main)
