"""The activations of the epilogue."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

# The epilogue's activations, but for `leaky_relu`, which also takes a slope.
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


@dataclasses.dataclass(frozen=True)
class Activation:
    """A named function, then a clamp to `[low, high]` in real units. ReLU is `low=0`."""

    name: str = "none"
    alpha: float = 0.0
    low: float = -np.inf
    high: float = np.inf

    def __call__(self, v: tf.Tensor) -> tf.Tensor:
        if self.name == "leaky_relu":
            v = tf.nn.leaky_relu(v, self.alpha)
        else:
            v = ACTIVATIONS[self.name](v)
        if (self.low, self.high) == (0, 6):
            return tf.nn.relu6(v)
        if self.low > -np.inf:
            v = tf.nn.relu(v) if self.low == 0 else tf.maximum(v, self.low)
        return tf.minimum(v, self.high) if self.high < np.inf else v


LINEAR = Activation()
