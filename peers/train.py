"""Trains a GPT-2 with `ops train` and in PyTorch, and compares losses, weights, time and memory."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peers import PeerError, cases, hub, packages, positive, run
from peers.perplexity import language_reference

LOSS_TOLERANCE = 0.002
MEMORY_LIMIT = 0.7


def measured(command: Sequence[str | Path]) -> tuple[dict[str, Any], int]:
    """The JSON that a command prints, and the most bytes that it had resident."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise PeerError(f"`{command[0]}` failed")
    return json.loads(printed), usage.ru_maxrss * 1024


def train_in_torch(options: argparse.Namespace, out: Path) -> dict[str, Any]:
    """The same steps, eagerly and in f32."""
    import torch
    import transformers

    folder, count = hub.folder(options.model), options.batch * options.seq
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = options.data.read_text("utf-8-sig")
    tokens = torch.tensor(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
    # Evaluation mode leaves dropout out.
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.01, fused=True)
    losses, times = [], []
    for step in range(options.steps):
        start = time.perf_counter()
        batch = tokens[step % ((len(tokens) - 1) // count) * count :][: count + 1]
        inputs = batch[:-1].view(options.batch, options.seq)
        loss = torch.nn.functional.cross_entropy(
            model(inputs, use_cache=False).logits.flatten(0, 1), batch[1:]
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    del optimiser
    model.save_pretrained(out)
    return {"losses": losses, "seconds": statistics.median(times)}


def weight_error(start: Path, ours: Path, theirs: Path) -> float:
    """How far the two trained models are apart, as a share of how far training moved one."""
    import transformers

    def load(folder: Path) -> list[Any]:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True
        )
        if folder == ours and any(report.values()):
            raise PeerError(f"transformers doesn't load the saved model cleanly: {report}")
        return [parameter.detach() for parameter in model.parameters()]

    def distance(a: list[Any], b: list[Any]) -> float:
        return float(sum(float((x - y).square().sum()) for x, y in zip(a, b, strict=True)) ** 0.5)

    transformers.logging.disable_progress_bar()
    wanted = load(theirs)
    return distance(load(ours), wanted) / distance(load(start), wanted)


def main() -> int:
    """Gives the exit status."""
    parser = argparse.ArgumentParser(
        prog="python3 -m peers.train",
        description=__doc__,
        epilog="Everything else, such as --device and dtype=f16, goes to `ops train` alone.",
        allow_abbrev=False,
    )
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder or a hub name")
    parser.add_argument("--data", type=Path, metavar="FILE", help="a text")
    parser.add_argument("--steps", type=positive, default=10)
    parser.add_argument("--batch", type=positive, default=2)
    parser.add_argument("--seq", type=positive, default=256)
    parser.add_argument("--ops", type=Path, metavar="PATH", help="the ops binary")
    parser.add_argument("--torch-into", type=Path, help=argparse.SUPPRESS)
    options, others = parser.parse_known_args()
    packages.ensure(["torch", "transformers"])
    if options.torch_into:
        print(json.dumps(train_in_torch(options, options.torch_into)))
        return 0

    folder = hub.folder(options.model)
    with tempfile.TemporaryDirectory() as scratch:
        text, our_model, their_model = (Path(scratch) / n for n in ("text.txt", "kdsl", "torch"))
        text.write_bytes(language_reference())
        shared: list[str | Path] = ["--data", options.data or text, "--steps", str(options.steps)]
        sizes = [f"batch={options.batch}", f"seq={options.seq}"]
        in_kdsl: list[str | Path] = [cases.find_ops(options.ops), "train", folder, *shared, *sizes]
        document, our_bytes = measured([*in_kdsl, *others, "--out", our_model, "--json"])
        # This script again, in a process of its own so that its peak memory can be measured.
        in_torch: list[str | Path] = [sys.executable, "-m", "peers.train", "--model", folder]
        in_torch += ["--torch-into", their_model, *shared, *(f"--{size}" for size in sizes)]
        theirs, their_bytes = measured(in_torch)
        apart = weight_error(folder, our_model, their_model)

    ours = document["results"][0]
    errors = [abs(a / b - 1) for a, b in zip(ours["losses"], theirs["losses"], strict=True)]
    for step, (a, b) in enumerate(zip(ours["losses"], theirs["losses"], strict=True), 1):
        print(f"step {step}: kdsl {a:.5f}, PyTorch {b:.5f}")
    print(f"The losses differ by at most {max(errors):.4%}; the limit is {LOSS_TOLERANCE:.1%}.")
    print(f"transformers loads the result. The weights differ by {apart:.2%} of PyTorch's update.")
    agrees = all(error <= LOSS_TOLERANCE for error in errors)
    if document["device"]["kind"] != "cpu":
        return int(not agrees)
    seconds, share = ours["timings"]["kdsl"]["median_us"] / 1e6, our_bytes / their_bytes
    print(f"A step takes {seconds:.2f} s, and {theirs['seconds']:.2f} s in eager PyTorch.")
    print(f"Peak memory is {our_bytes / 1e9:.2f} GB against {their_bytes / 1e9:.2f} GB.")
    print(f"That is {share:.2f} of it; the limit is {MEMORY_LIMIT}.")
    return int(not agrees or share > MEMORY_LIMIT)


if __name__ == "__main__":
    run(main)
