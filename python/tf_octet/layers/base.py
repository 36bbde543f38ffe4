"""What the layers share."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# The names under which layers are stored in .keras files start with this.
register = keras.saving.register_keras_serializable(package="tf_octet")


class Layer(keras.layers.Layer):
    """A layer over the plugin's ops, which need TensorFlow and which XLA cannot compile."""

    def __init__(self, **kwargs: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs KERAS_BACKEND=tensorflow, "
                f"not {keras.backend.backend()}"
            )
        # Under a mixed-precision policy, autocast would round inputs and scales to 16 bits.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_jit = False

    def _check_codes(self, inputs: Any) -> None:
        if inputs.dtype != tf.uint8:
            raise TypeError(
                f"{self.name} takes uint8 codes, not {inputs.dtype.name}: "
                "put an octet.layers.Quantize before it"
            )


@dataclasses.dataclass(frozen=True)
class Coding:
    """How uint8 codes cover a range of values: code `q` stands for `(q - zero_point) * step`."""

    step: float
    zero_point: int

    @classmethod
    def of(cls, value_range: Sequence[float]) -> "Coding":
        """Widens the range to include 0, so that padding and ReLU have an exact code."""
        low, high = as_range(value_range)
        low, high = min(low, 0.0), max(high, 0.0)
        # Steps below this would have reciprocals, or give products, that float32 cannot hold.
        step = float(np.float32(max((high - low) / 255, 2.0**-60)))
        return cls(step, math.floor(0.5 - low / step))

    @property
    def ends(self) -> tuple[float, float]:
        """The values of codes 0 and 255, as the stock-compatible ops take them."""
        return -self.zero_point * self.step, (255 - self.zero_point) * self.step


def as_range(value_range: Any) -> tuple[float, float]:
    """`value_range` as two Python floats, which a config can store."""
    ends = np.asarray(value_range, np.float64)
    if ends.shape != (2,) or not -1e38 <= ends[0] <= ends[1] <= 1e38:
        raise ValueError(f"a range is a finite (min, max) with min <= max, not {value_range!r}")
    return float(ends[0]), float(ends[1])
