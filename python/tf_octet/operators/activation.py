"""The activations of the epilogue."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

# The epilogue's activations, but for `leaky_relu` and `prelu`, which also take slopes.
ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "none": lambda v: v,
    "hard_swish": lambda v: v * tf.nn.relu6(v + 3) * (1 / 6),
    "hard_sigmoid": lambda v: tf.nn.relu6(v + 3) * (1 / 6),
    "sigmoid": tf.sigmoid,
    "swish": lambda v: v * tf.sigmoid(v),
    "tanh": tf.tanh,
    "gelu": tf.nn.gelu,
    "gelu_tanh": functools.partial(tf.nn.gelu, approximate=True),
}
# With stock ops, the fast forms would be slower than what they stand for.
ACTIVATIONS |= {f"{name}_fast": ACTIVATIONS[name] for name in ("swish", "gelu")}


class FastForm(NamedTuple):
    """A cheaper activation of the ops, and how far it can be from the function."""

    name: str
    error: float


FAST_FORMS = {
    "swish": FastForm("swish_fast", 7e-4),
    **dict.fromkeys(("gelu", "gelu_tanh"), FastForm("gelu_fast", 3.5e-4)),
}


class Grid(NamedTuple):
    """The values that quantization-aware training rounded a tensor to."""

    scale: float
    zero_point: int


@dataclasses.dataclass(frozen=True)
class Activation:
    """A named function, then a clamp to `[low, high]` in real units. ReLU is `low=0`.

    Attributes:
        slopes: Those of "prelu", one for each channel. It has no clamp.
        grid: The encoding that the result must get. The float function does not round.
    """

    name: str = "none"
    alpha: float = 0.0
    low: float = -np.inf
    high: float = np.inf
    slopes: tuple[float, ...] = ()
    grid: Grid | None = None

    def then(self, other: Activation) -> Activation | None:
        """One that does both in turn, if there is one."""
        if self == LINEAR:
            return other
        if other.name != "none" or other.grid is None or self.grid or self.slopes:
            return None
        low, high = np.clip([self.low, self.high], other.low, other.high).tolist()
        return dataclasses.replace(self, low=low, high=high, grid=other.grid)

    def __call__(self, v: tf.Tensor) -> tf.Tensor:
        if self.name == "prelu":
            v = prelu(v, np.array(self.slopes, np.float32))
        elif self.name == "leaky_relu":
            v = tf.nn.leaky_relu(v, self.alpha)
        else:
            v = ACTIVATIONS[self.name](v)
        if (self.low, self.high) == (0, 6):
            return tf.nn.relu6(v)
        if self.low > -np.inf:
            v = tf.nn.relu(v) if self.low == 0 else tf.maximum(v, self.low)
        return tf.minimum(v, self.high) if self.high < np.inf else v


def prelu(v: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(v) + tf.minimum(v, 0.0) * slopes


LINEAR = Activation()
