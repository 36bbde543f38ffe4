"""What the layers share."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet import keras_base
from tf_octet.ir.scheme import ACTIVATION_CODES


class Layer(keras_base.Layer):
    """A layer that may take codes."""

    def _check_codes(self, inputs: Any) -> None:
        if inputs.dtype != tf.uint8:
            raise TypeError(
                f"{self.name} takes uint8 codes, not {inputs.dtype.name}: "
                "put an octet.layers.Quantize before it"
            )


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How uint8 codes cover a range of values: code `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int

    @classmethod
    def of(cls, value_range: Sequence[float]) -> "Encoding":
        """Widens the range to include 0, so that padding and ReLU have an exact code."""
        low, high = as_range(value_range)
        low, high = min(low, 0.0), max(high, 0.0)
        # Scales below this would have reciprocals, or give products, that float32 cannot hold.
        scale = float(np.float32(max((high - low) / ACTIVATION_CODES.largest, 2.0**-60)))
        return cls(scale, math.floor(0.5 - low / scale))

    @property
    def ends(self) -> tuple[float, float]:
        """The values of the first and the last code, as the stock-compatible ops take them."""
        above = ACTIVATION_CODES.largest - self.zero_point
        return -self.zero_point * self.scale, above * self.scale


def as_range(value_range: Any) -> tuple[float, float]:
    """`value_range` as two Python floats, which a config can store."""
    ends = np.asarray(value_range, np.float64)
    if ends.shape != (2,) or not -1e38 <= ends[0] <= ends[1] <= 1e38:
        raise ValueError(f"a range is a finite (min, max) with min <= max, not {value_range!r}")
    return float(ends[0]), float(ends[1])
