"""How a tensor is coded as integers."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tf_octet.ir.graph import Array

# Nearly all columns fail on a few rows, so those are tried first.
_FIRST_ROWS, _PROBED_ROWS = 3, 32
_GRID_TOLERANCE = 1e-3  # of a code


@dataclasses.dataclass(frozen=True)
class Scheme:
    """A value is `(code - zero_point) * scale`.

    Attributes:
        bits: Of a code, at most 8.
        signed: Signed codes are symmetric, with a zero point of 0.
        axis: Each index along it has a scale of its own.
        dynamic: The scales are found at run time, from the values themselves.
        in_blocks: Runs of weights pick their levels among int8 ones, as `ir/blocks.py` describes.
    """

    bits: int
    signed: bool
    axis: int = -1
    dynamic: bool = False
    in_blocks: bool = False

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def largest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    def scales(self, values: Array) -> Array:
        """The finest scales that cover `values` and 0. They broadcast against `values`."""
        others = tuple(axis for axis in range(values.ndim) if axis != self.axis % values.ndim)
        high = values.max(others, keepdims=True, initial=0)
        low = values.min(others, keepdims=True, initial=0)
        span = np.maximum(high, -low) if self.signed else high - low
        scales: Array = np.maximum(span / self.largest, np.finfo(np.float32).tiny)
        return scales

    def scales_on_grid(self, matrix: Array) -> Array:
        """Like `scales`, for signed columns. One that was rounded before keeps its scale."""
        scales = self.scales(matrix)
        rows = matrix[:: max(1, len(matrix) // _PROBED_ROWS)][:_PROBED_ROWS] / scales
        pending = ~_is_whole(rows)
        for top in range(self.largest - 1, 0, -1):
            shrink = np.float32(top / self.largest)
            likely = np.flatnonzero(_is_whole(rows[:_FIRST_ROWS] * shrink) & pending)
            for column in likely[_is_whole(rows[:, likely] * shrink)]:
                if _is_whole(matrix[:, column] * (shrink / scales[0, column])):
                    scales[0, column] /= shrink
                    pending[column] = False
        return scales

    def round(self, scaled: npt.ArrayLike, zero_point: int = 0) -> Array:
        """The nearest codes of values that have been divided by their scale."""
        codes = np.clip(np.rint(scaled) + zero_point, self.lowest, self.largest)
        return np.asarray(codes, np.int8 if self.signed else np.uint8)

    def restore(self, codes: Array, scale: Array, zero_point: int = 0) -> Array:
        values: Array = (codes.astype(np.float32) - zero_point) * scale
        return values


def _is_whole(values: Array) -> Array:
    """For each column."""
    whole: Array = (np.abs(values - np.rint(values)) < _GRID_TOLERANCE).all(0)
    return whole


ACTIVATION_CODES = Scheme(8, signed=False)
# Dynamic quantization, of a matrix: each row's scale is found at run time.
ROW_CODES = Scheme(8, signed=False, axis=0, dynamic=True)
# Of a layer's weights as a matrix with a column for each output channel, and of an embedding table.
WEIGHT_CODES = Scheme(8, signed=True)
TABLE_CODES = Scheme(8, signed=True, axis=0)
# Of either, with 4 bits.
BLOCK_CODES = Scheme(4, signed=False, in_blocks=True)


class Coding(NamedTuple):
    """The schemes of an int8 node's first input and of its weights. None is no codes."""

    input: Scheme | None = ACTIVATION_CODES
    weights: Scheme | None = None

    @property
    def is_dynamic(self) -> bool:
        """Whether the node reads floats, and quantizes them itself."""
        return self.input is not None and self.input.dynamic

    @property
    def needs_ranges(self) -> bool:
        """Whether the node reads codes, whose scales calibration has to fix."""
        return self.input is not None and not self.input.dynamic
