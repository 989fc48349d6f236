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
# A call that takes this long is timed only a few times, and needs no warm-up.
SLOW_SECONDS, SLOW_ROUNDS = 0.5, 3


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
    once = {name: sample(1) for name, sample in samplers.items()}
    is_slow = min(once.values()) >= SLOW_SECONDS
    first = (
        once if is_slow else {name: min(once[name], of(1), of(1)) for name, of in samplers.items()}
    )
    counts = {name: math.ceil(SAMPLE_SECONDS / seconds) for name, seconds in first.items()}
    slowest = max(SAMPLE_SECONDS, *first.values())
    rounds = min(max(int(BUDGET_SECONDS / (slowest + settle)), FEWEST_ROUNDS), MOST_ROUNDS)
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(SLOW_ROUNDS if is_slow else rounds):
        for name, sample in samplers.items():
            if settle and not is_slow:
                time.sleep(settle)
                sample(counts[name])
            times[name].append(sample(counts[name]) * 1e6)
    return {name: summary(samples) for name, samples in times.items()}


def summary(microseconds: list[float]) -> dict[str, float]:
    """The median and the outer deciles."""
    deciles = statistics.quantiles(microseconds, n=10, method="inclusive")
    return {"median_us": deciles[4], "p10_us": deciles[0], "p90_us": deciles[8]}
