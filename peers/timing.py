"""Interleaved timing, as in `ops bench`."""

import math
import statistics
import time
from collections.abc import Callable, Mapping

# Makes at least this many calls back to back, and gives the seconds that one took.
Sampler = Callable[[int], float]

SAMPLE_SECONDS = 0.002
BUDGET_SECONDS = 0.4
FEWEST_ROUNDS, MOST_ROUNDS = 9, 101


def on_the_host(call: Callable[[], object]) -> Sampler:
    """Times a call that has finished its work when it returns."""

    def sample(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    return sample


def race(samplers: Mapping[str, Sampler], settle: float = 0.0) -> dict[str, dict[str, float]]:
    """Each contender's median and spread, in microseconds.

    A library's threads spin for a while after its last call, and take the cores from the next
    library. So a turn begins `settle` seconds after the one before, with a sample that is dropped.
    """
    first = {name: min(sample(1) for _ in range(3)) for name, sample in samplers.items()}
    counts = {name: math.ceil(SAMPLE_SECONDS / seconds) for name, seconds in first.items()}
    slowest = max(SAMPLE_SECONDS, *first.values())
    rounds = min(max(int(BUDGET_SECONDS / (slowest + settle)), FEWEST_ROUNDS), MOST_ROUNDS)
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(rounds):
        for name, sample in samplers.items():
            if settle:
                time.sleep(settle)
                sample(counts[name])
            times[name].append(sample(counts[name]) * 1e6)
    return {name: summary(samples) for name, samples in times.items()}


def summary(microseconds: list[float]) -> dict[str, float]:
    """The median and the outer deciles."""
    deciles = statistics.quantiles(microseconds, n=10, method="inclusive")
    return {"median_us": deciles[4], "p10_us": deciles[0], "p90_us": deciles[8]}
