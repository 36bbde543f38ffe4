"""Times several runtimes in turns, so that a drifting machine affects them all alike."""

import statistics
import time
from collections.abc import Sequence

from benchmarks.cache import Cache
from benchmarks.inputs import Inputs
from benchmarks.isolation import run_step
from benchmarks.runtimes import RUNTIMES, Predict

# Idle worker threads spin for a while, and would slow down the next runtime.
_PAUSE_S = 0.2
_WARM_UP_S = 0.05
_TURN_S = 0.25
_MIN_CALLS = 2


def latencies(
    cache: Cache, runtimes: Sequence[str], threads: int, batch: int, rounds: int
) -> dict[str, float]:
    """Milliseconds a call for each runtime: the median over the rounds of each turn's median."""
    title = f"{cache.model}: timing, batch {batch}, threads {threads}"
    return run_step(title, cache.log, _take_turns, cache, runtimes, threads, batch, rounds)


def _take_turns(
    cache: Cache, runtimes: Sequence[str], threads: int, batch: int, rounds: int
) -> dict[str, float]:
    x = cache.timing_batch(batch)
    loaded = {name: RUNTIMES[name].load(cache.converted(name), threads, x) for name in runtimes}
    for name, predict in loaded.items():
        if len(predict(x)) != batch:
            raise ValueError(f"{name} did not return one row for each of {batch} {cache.samples}.")
    turns: dict[str, list[float]] = {name: [] for name in runtimes}
    for _ in range(rounds):
        for name, predict in loaded.items():
            time.sleep(_PAUSE_S)
            _call_for(predict, x, _WARM_UP_S, 1)
            turns[name].append(statistics.median(_call_for(predict, x, _TURN_S, _MIN_CALLS)))
    return {name: 1000 * statistics.median(times) for name, times in turns.items()}


def _call_for(predict: Predict, x: Inputs, seconds: float, min_calls: int) -> list[float]:
    times: list[float] = []
    while len(times) < min_calls or sum(times) < seconds:
        start = time.perf_counter()
        predict(x)
        times.append(time.perf_counter() - start)
    return times
