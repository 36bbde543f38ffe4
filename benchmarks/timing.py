"""Times several runtimes in turns, so that a drifting machine affects them all alike."""

import statistics
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.cache import Cache
from benchmarks.inputs import Inputs
from benchmarks.isolation import run_step
from benchmarks.runtimes import RUNTIMES, Predict

# Idle worker threads spin for a while, and would slow down the next runtime.
_PAUSE_S = 0.2
_WARM_UP_S = 0.05
_TURN_S = 0.25
_MIN_CALLS = 2


class Setting(NamedTuple):
    """With `concurrent`, there are as many callers as threads."""

    batch: int
    threads: int
    concurrent: bool = False

    def __str__(self) -> str:
        return f"batch {self.batch}, {'callers' if self.concurrent else 'threads'} {self.threads}"


def latencies(
    cache: Cache, runtimes: Sequence[str], setting: Setting, rounds: int
) -> dict[str, float]:
    """Milliseconds a call for each runtime: the median over the rounds of each turn's figure."""
    title = f"{cache.model}: timing, {setting}"
    return run_step(title, cache.log, _take_turns, cache, runtimes, setting, rounds)


def _take_turns(
    cache: Cache, runtimes: Sequence[str], setting: Setting, rounds: int
) -> dict[str, float]:
    x = cache.timing_batch(setting.batch)
    loaded = {name: _load(cache, name, setting, x) for name in runtimes}
    for name, callers in loaded.items():
        if any(len(predict(x)) != setting.batch for predict in callers):
            raise ValueError(
                f"{name} did not return one row for each of {setting.batch} {cache.samples}."
            )
    return in_turns(loaded, x, rounds)


def in_turns(loaded: Mapping[str, Sequence[Predict]], x: Inputs, rounds: int) -> dict[str, float]:
    """As `latencies`, for the callers of runtimes that are loaded already."""
    turns: dict[str, list[float]] = {name: [] for name in loaded}
    for _ in range(rounds):
        for name, callers in loaded.items():
            time.sleep(_PAUSE_S)
            turns[name].append(seconds_a_call(callers, x))
    return {name: 1000 * statistics.median(times) for name, times in turns.items()}


def _load(cache: Cache, name: str, setting: Setting, x: Inputs) -> list[Predict]:
    runtime, folder = RUNTIMES[name], cache.converted(name)
    if setting.concurrent and runtime.load_for_throughput:
        return runtime.load_for_throughput(folder, setting.threads, x)
    return [runtime.load(folder, setting.threads, x)] * (
        setting.threads if setting.concurrent else 1
    )


def seconds_a_call(callers: Sequence[Predict], x: Inputs) -> float:
    """One caller's median call. For several, the inverse of their calls a second, added up."""

    def turn(predict: Predict) -> list[float]:
        _call_for(predict, x, _WARM_UP_S, 1)
        return _call_for(predict, x, _TURN_S, _MIN_CALLS)

    if len(callers) == 1:
        return statistics.median(turn(callers[0]))
    with ThreadPoolExecutor(len(callers)) as pool:
        return 1 / sum(len(times) / sum(times) for times in pool.map(turn, callers))


def _call_for(predict: Predict, x: Inputs, seconds: float, min_calls: int) -> list[float]:
    times: list[float] = []
    while len(times) < min_calls or sum(times) < seconds:
        start = time.perf_counter()
        predict(x)
        times.append(time.perf_counter() - start)
    return times
