"""What can be tested with NumPy alone. Run with `python3 -m unittest peers.test_peers`."""

import importlib.util
import json
import os
import random
import subprocess
import sys
import unittest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np

from peers import PeerError, bench, cases, gradients, packages, perplexity, quants, triton_sim
from peers.serve.race import race


def linear(dtype: str) -> dict[str, Any]:
    """A result of `ops bench linear`."""
    shapes = {"x": [3, 64], "weight": [8, 64], "bias": [8], "y": [3, 8]}
    params = {"m": 3, "k": 64, "n": 8, "dtype": dtype, "w_dtype": dtype, "activation": "none"}
    return {
        "case": f"small/{dtype}",
        "op": "linear",
        "params": params | {"block": 128},
        "tunables": ["block"],
        "tensors": {name: {"dtype": dtype, "shape": shape} for name, shape in shapes.items()},
        "metrics": {"gflops": {"type": "gflops", "amount": 3072}},
    }


SAVED = json.dumps(
    {"format": 1, "device": {"kind": "cpu"}, "results": [linear("f32"), linear("f16")]}
)


def run_like(saved: bytes) -> subprocess.CompletedProcess[str]:
    """Times OpenBLAS on a saved result's cases."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "saved.json"
        path.write_bytes(saved)
        command = [sys.executable, "-m", "peers", "--like", str(path), "--library", "openblas"]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class Peers(unittest.TestCase):
    """The script, from saved cases to its JSON."""

    def test_times_the_cases_that_a_library_has(self) -> None:
        """The file is UTF-16, as PowerShell saves it."""
        timed, skipped = json.loads(run_like(SAVED.encode("utf-16")).stdout)["results"]
        self.assertEqual((timed["status"], skipped["status"]), ("ok", "skipped"))
        self.assertNotIn("block", timed["params"])
        seconds = timed["timings"]["openblas"]["median_us"] * 1e-6
        self.assertAlmostEqual(timed["metrics"]["gflops"]["per_second"] * seconds, 3072)

    def test_a_wrong_result_is_not_timed(self) -> None:
        """The library here writes nothing."""
        machine, (case, _) = cases.parse(SAVED.encode(), "the test")
        with mock.patch("peers.operators.linear.in_blas"):
            result = bench.measure(case, machine, ["openblas"])
        self.assertEqual(result["status"], "failed")
        self.assertNotIn("timings", result)

    def test_another_kind_of_file_is_bad_input(self) -> None:
        """Its name is in the message."""
        done = run_like(b"[1]")
        self.assertEqual(done.returncode, 2)
        self.assertIn("saved.json is not the JSON of `ops bench`", done.stderr)

    def test_a_damaged_case_is_named(self) -> None:
        """Each lacks something that `ops` always writes, or names no operator."""
        damages: list[tuple[dict[str, Any], str]] = [
            ({"params": {}}, "the case `small/f32` lacks 'dtype'"),
            ({"params": []}, "is not the JSON"),
            ({"tensors": {}}, "its inputs can't be made"),
            ({"op": "a.b"}, "none of the libraries has"),
        ]
        for damage, message in damages:
            saved = json.loads(SAVED) | {"results": [linear("f32") | damage]}
            done = run_like(json.dumps(saved).encode())
            self.assertIn(message, done.stdout + done.stderr)
            self.assertNotIn("Traceback", done.stderr)

    def test_a_damaged_file_is_cases_or_bad_input(self) -> None:
        """Each mutant has one piece of the file in the place of another."""
        draw, pieces, read = random.Random(0), SAVED.split(), 0
        for _ in range(2000):
            mutant = pieces.copy()
            mutant[draw.randrange(len(pieces))] = draw.choice(pieces)
            try:
                cases.parse(" ".join(mutant).encode(), "the mutant")
                read += 1
            except PeerError as error:
                self.assertIn("the mutant", str(error))
        self.assertIn(read, range(100, 1900))

    def test_offline_means_what_it_does_for_ops(self) -> None:
        """Any value but 0 forbids downloads."""
        for value, is_offline in {"": False, "0": False, "1": True, "true": True}.items():
            with mock.patch.dict(os.environ, KDSL_OFFLINE=value):
                self.assertEqual(packages.is_offline(), is_offline, value)

    def test_decodes_the_known_q4_k_block(self) -> None:
        """The same block as in the f64 reference's tests."""
        block = (37 * np.arange(144) + 11).astype(np.uint8)
        block[:4] = np.array([0.5, 0.25], "<f2").view(np.uint8)
        weights = quants.decode("q4_k", block[None])[0]
        self.assertEqual(list(weights[::32]), [157.75, 4, 210.25, 96.5, 211.5, 262.5, 265.25, 0.25])
        self.assertEqual(weights.sum(), 27220)

    def test_decodes_the_known_q4_0_q5_0_q5_1_and_q5_k_blocks(self) -> None:
        """Each figure is the `gguf` package's sum of each weight times its place."""
        for name, wanted in {"q4_0": -259, "q5_0": 56, "q5_1": 4082.5, "q5_k": 8_013_724}.items():
            size, scales, _ = quants.BLOCKS[name]
            block = (37 * np.arange(size) + 11).astype(np.uint8)
            block[: 2 * len(scales)] = np.array([0.5, 0.25][: len(scales)], "<f2").view(np.uint8)
            weights = quants.decode(name, block[None])[0]
            self.assertEqual(weights @ np.arange(1, len(weights) + 1), wanted, name)


class WholeModels(unittest.TestCase):
    """The verdicts on a whole model, from given measurements."""

    def test_each_phase_meets_the_fastest_configuration(self) -> None:
        """One lucky round doesn't make a configuration the fastest."""
        rounds = [
            {"a": {"prefill": 10, "decode": lucky}, "b": {"prefill": 5, "decode": 4}}
            for lucky in (2, 9, 2)
        ]
        phases = race(lambda: {"prefill": 20, "decode": 6}, mock.Mock(side_effect=rounds), 3)
        found = [(phase.configuration, phase.ratios) for phase in phases.values()]
        self.assertEqual(found, [("a", [2, 2, 2]), ("b", [1.5, 1.5, 1.5])])

    def test_a_gradient_that_is_nan_is_the_worst(self) -> None:
        """It may come after a finite one."""
        self.assertEqual(gradients.worst({"a": 0.1, "b": float("nan"), "c": 0.2}), "b")
        self.assertEqual(gradients.worst({"a": 0.1, "c": 0.2}), "c")

    def test_perplexity_must_be_close_and_over_the_same_tokens(self) -> None:
        """A perplexity that is too low is as wrong as one that is too high."""
        theirs = perplexity.Score(10.0, 255)
        self.assertTrue(perplexity.judge(perplexity.Score(10.09, 255), theirs)[0])
        for wrong in [(10.11, 255), (9.89, 255), (float("nan"), 255), (10.0, 256)]:
            self.assertFalse(perplexity.judge(perplexity.Score(*wrong), theirs)[0], wrong)


TRITON = """
import numpy as np, triton, triton.language as tl
from peers.triton_sim import KernelFaultError, launch

@triton.jit
def scale(x, y, n, by, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, by * tl.load(x + at, at < n), at < n)

x, y = np.arange(100, dtype="f"), np.zeros(100, "f")
launch(scale, (2,), x, y, 100, 3.0, BLOCK=64)
try:
    launch(scale, (2,), x, y, 101, 4.0, BLOCK=64)
except KernelFaultError as error:
    print((y == 3 * x).all(), error.kinds, "kernel.py:8" in str(error))
"""


class TritonOnSim(unittest.TestCase):
    """`peers.triton_sim`."""

    def test_an_array_is_the_memory_that_it_spans(self) -> None:
        """An array given twice is one tensor, so that a race through two names shows."""
        whole, tensors = np.zeros((4, 6), np.float32), dict[str, triton_sim.Array]()
        self.assertEqual(triton_sim.register("a", whole[:, 1:3], tensors), "a")
        self.assertEqual(triton_sim.register("b", whole[:, 1:3].T, tensors), "a")
        self.assertEqual(tensors["a"].shape, (20,))
        for wrong in (whole, np.zeros(4)[::-1]):
            self.assertRaises(PeerError, triton_sim.register, "c", wrong, tensors)

    @unittest.skipUnless(importlib.util.find_spec("triton"), "Triton is not installed")
    def test_a_kernel_runs_and_its_fault_has_its_line(self) -> None:
        """Triton reads a kernel's source from its file."""
        with TemporaryDirectory() as folder:
            (Path(folder) / "kernel.py").write_text(TRITON)
            run = f"import runpy; runpy.run_path({folder!r} + '/kernel.py')"
            said = subprocess.check_output([sys.executable, "-c", run], text=True)
        self.assertEqual(said, "True ['out-of-bounds'] True\n")
