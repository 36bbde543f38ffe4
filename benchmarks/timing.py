"""Times several runtimes in short turns, so that a drifting machine affects them all alike.

A shared core halves its speed, for a fraction of a second or for minutes, while its other hardware
thread is busy. A median of turns then lands on either speed by chance, for each runtime on its own.
Geometric means do not: the ratio of two is the geometric mean of their neighbouring turns' ratios.
"""

import statistics
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.cache import Cache
from benchmarks.inputs import Inputs
from benchmarks.isolation import run_step
from benchmarks.runtimes import RUNTIMES, Predict

_WARM_UP_S = 0.02
_TURN_S = 0.05
_ROUND_S = 2.0
# The process is at rest if it uses under a tenth of a core for this long.
_REST_S = 0.005
_MOST_REST_S = 0.5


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
    """Milliseconds a call for each runtime: the geometric mean of its turns' figures."""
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
        end = time.perf_counter() + _ROUND_S
        while time.perf_counter() < end:
            for name, callers in loaded.items():
                _wait_for_rest()
                turns[name].append(_seconds_a_call(callers, x))
    return {name: 1000 * statistics.geometric_mean(times) for name, times in turns.items()}


def _wait_for_rest() -> None:
    """A runtime's idle threads spin for a while, and would slow down the next one."""
    for _ in range(round(_MOST_REST_S / _REST_S)):
        used = time.process_time()
        time.sleep(_REST_S)
        if time.process_time() - used < _REST_S / 10:
            return


def _load(cache: Cache, name: str, setting: Setting, x: Inputs) -> list[Predict]:
    runtime, folder = RUNTIMES[name], cache.converted(name)
    if setting.concurrent and runtime.load_for_throughput:
        return runtime.load_for_throughput(folder, setting.threads, x)
    return [runtime.load(folder, setting.threads, x)] * (
        setting.threads if setting.concurrent else 1
    )


def _seconds_a_call(callers: Sequence[Predict], x: Inputs) -> float:
    """One caller's median call. For several, the inverse of their calls a second, added up."""
    if len(callers) == 1:
        return statistics.median(_turn(callers[0], x))

    def turn_under_load(predict: Predict, done: threading.Event) -> list[float]:
        try:
            times = _turn(predict, x)
        finally:
            done.set()
        # Otherwise the slower callers' last calls would have the machine to themselves.
        while not all(each.is_set() for each in finished):
            predict(x)
        return times

    finished = [threading.Event() for _ in callers]
    with ThreadPoolExecutor(len(callers)) as pool:
        turns = pool.map(turn_under_load, callers, finished)
        return 1 / sum(len(times) / sum(times) for times in turns)


def _turn(predict: Predict, x: Inputs) -> list[float]:
    _call_for(predict, x, _WARM_UP_S)
    return _call_for(predict, x, _TURN_S)


def _call_for(predict: Predict, x: Inputs, seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        predict(x)
        times.append(time.perf_counter() - start)
    return times
