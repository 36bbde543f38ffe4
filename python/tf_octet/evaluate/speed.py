"""Times an int8 model beside its original."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

_LEAST_TURNS, _MOST_TURNS = 2, 5
_CALLS_A_TURN = 3
_SECONDS = 2.0


def median_ms(calls: Sequence[Callable[[], object]]) -> list[float]:
    """They take turns, so that a busy machine slows them alike. A turn's first call warms up."""
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + _SECONDS
    for turn in range(_MOST_TURNS):
        if turn >= _LEAST_TURNS and time.perf_counter() > end:
            break
        for call, found in zip(calls, times, strict=True):
            found += [_ms(call) for _ in range(_CALLS_A_TURN)][1:]
    return list(map(statistics.median, times))


def _ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)
