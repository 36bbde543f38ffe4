"""Leaves in float32 the few shortcuts and gates whose rounding costs most for their size."""

from __future__ import annotations

from collections.abc import Mapping

from tf_octet.calibrate.ranges import Range
from tf_octet.calibrate.statistics import Statistics
from tf_octet.ir.plan import Tie

# The part of all coded elements that may take four bytes. More would show in the latency.
_ALLOWANCE = 0.1
# A tensor must cause this many times its share of the error, going by its size.
_WORTHWHILE = 1.5


def float_shortcuts(ranges: Mapping[Tie, Range], statistics: Statistics) -> set[Tie]:
    """Picks the optional ties that get no encoding."""
    sizes = {tie: _elements(tie, statistics) for tie in ranges}
    density = {tie: ranges[tie].error / sizes[tie] for tie in ranges if tie.optional}
    average = sum(found.error for found in ranges.values()) / max(sum(sizes.values()), 1)
    room = _ALLOWANCE * sum(sizes.values())
    picked = set()
    for tie in sorted(density, key=density.__getitem__, reverse=True):
        if density[tie] > _WORTHWHILE * average and sizes[tie] <= room:
            picked.add(tie)
            room -= sizes[tie]
    return picked


def _elements(tie: Tie, statistics: Statistics) -> int:
    sums = (statistics.sensitivity[tensor] for tensor in tie.sources)
    return max(sum(each.positions * len(each.anywhere) for each in sums), 1)
