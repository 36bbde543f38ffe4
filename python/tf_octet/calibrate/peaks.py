"""The extreme values of each channel, sample by sample."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tf_octet.ir.graph import Array

# Samples beyond this many share rows, which bounds the memory.
ROWS = 128
# A sample this many times larger than every other is taken for a fault in the data.
_OUTLIER_RATIO = 8
_FEWEST_ROWS_FOR_OUTLIERS = 8


class Peaks:
    """How far each sample reaches above and below zero.

    Attributes:
        reach: `[side, row, channel]`, never negative. Side 0 is above zero. Sample `i` counts
            towards row `i % rows`.
    """

    def __init__(self, samples: int, channels: int) -> None:
        self.reach = np.zeros((2, min(samples, ROWS), channels), np.float32)

    def add(self, values: Array, first: int, samples: int) -> None:
        """Takes `[sample, position, channel]` values of the samples from `first` on."""
        reach = np.stack([values.max(1, initial=0), -values.min(1, initial=0)])
        reach = np.broadcast_to(reach, (2, samples, reach.shape[-1]))
        for index in range(samples):
            row = self.reach[:, (first + index) % self.reach.shape[1]]
            np.maximum(row, reach[:, index], out=row)


def outlier_row(tensors: Iterable[Peaks]) -> int | None:
    """Finds a row that dwarfs all others. Large values that recur are left for ranges to cover."""
    worst, row = float(_OUTLIER_RATIO), None
    for peaks in tensors:
        reach = peaks.reach.max((0, 2)).astype(np.float64)
        # A tensor that is mostly silent says nothing about its normal size.
        if len(reach) >= _FEWEST_ROWS_FOR_OUTLIERS and np.median(reach) > 0:
            second, first = np.sort(reach)[-2:]
            if np.isfinite(first) and first > worst * second:
                worst, row = first / second, int(reach.argmax())
    return row
