"""The float nodes that mirror the model ops. Images are NHWC."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node, Tensor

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


@dataclasses.dataclass(frozen=True)
class Window:
    """How a filter or a pool slides. Pairs are height, then width.

    Attributes:
        padding: "VALID", "SAME" or "EXPLICIT".
        pads: Top, bottom, left and right, with "EXPLICIT" only.
    """

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: str = "VALID"
    pads: tuple[int, ...] = ()

    def padded(self, x: tf.Tensor, value: float = 0.0) -> tuple[tf.Tensor, str]:
        """Applies explicit padding, and returns the padding mode that is left to the op."""
        if self.padding != "EXPLICIT":
            return x, self.padding
        pads = [(0, 0), self.pads[:2], self.pads[2:], (0, 0)]
        return tf.pad(x, pads, constant_values=value), "VALID"


def _scalar(value: float) -> Array:
    return np.array(value, np.float32)


@dataclasses.dataclass(eq=False, kw_only=True)
class Fused(Node):
    """A node with an epilogue: `activation(core * scale + bias + residual * residual_scale)`.

    The three vectors are float32, and each is a scalar or has one entry per output channel. The
    residual, if there is one, is the last input.
    """

    scale: Array = dataclasses.field(default_factory=lambda: _scalar(1))
    bias: Array = dataclasses.field(default_factory=lambda: _scalar(0))
    has_residual: bool = False
    residual_scale: Array = dataclasses.field(default_factory=lambda: _scalar(1))
    activation: Activation = LINEAR

    @property
    def residual(self) -> Tensor | None:
        return self.inputs[-1] if self.has_residual else None

    @property
    def operands(self) -> list[Tensor]:
        """The inputs without the residual."""
        return self.inputs[:-1] if self.has_residual else self.inputs

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        """The result before the epilogue."""
        raise NotImplementedError

    def finish(self, v: tf.Tensor, residual: tf.Tensor | None = None) -> tf.Tensor:
        """The rest of the epilogue, for a `v` that has its scale and bias already."""
        if residual is not None:
            v = v + _times(residual, self.residual_scale)
        return self.activation(v)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        v = _times(self.core(*inputs[: len(self.operands)]), self.scale)
        if self.bias.any():
            v = v + self.bias
        return [self.finish(v, inputs[-1] if self.has_residual else None)]


def _times(x: tf.Tensor, factor: Array) -> tf.Tensor:
    return x if (factor == 1).all() else x * factor


@dataclasses.dataclass(eq=False, kw_only=True)
class Weighted(Fused):
    """A layer with constant float32 weights. Its `scale` is 1 and its `bias` is a full vector."""

    weights: Array = dataclasses.field(repr=False)

    @property
    def out_channels(self) -> int:
        return int(self.weights.shape[-1])

    def matrix(self, weights: Array) -> Array:
        """Views an array shaped like the weights as `[products per output, output channels]`."""
        return weights.reshape(-1, self.out_channels)

    def times_inputs(self, factor: Array) -> Array:
        """Returns the weights times one factor, or one for each input channel that they read."""
        return self.weights * np.reshape(factor, (-1, 1))

    def linear(self, x: tf.Tensor, weights: Array | tf.Tensor) -> tf.Tensor:
        """The sum of products with the given weights, without bias."""
        raise NotImplementedError

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return self.linear(operands[0], self.weights)


@dataclasses.dataclass(eq=False, kw_only=True)
class MatMul(Weighted):
    """`[..., k]` times weights `[k, n]`. `joined` names its layers, if it has several."""

    joined: tuple[str, ...] = ()

    def linear(self, x: tf.Tensor, weights: Array | tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, weights) if x.shape.rank != 1 else tf.tensordot(x, weights, 1)


@dataclasses.dataclass(eq=False, kw_only=True)
class Conv(Weighted):
    """A convolution with weights `[kh, kw, in / groups, out]`."""

    window: Window
    groups: int = 1

    def times_inputs(self, factor: Array) -> Array:
        if np.size(factor) == 1:
            return super().times_inputs(factor)
        by_group = factor.reshape(self.groups, -1).T
        return self.weights * np.repeat(by_group, self.out_channels // self.groups, axis=1)

    def linear(self, x: tf.Tensor, weights: Array | tf.Tensor) -> tf.Tensor:
        x, padding = self.window.padded(x)
        return tf.nn.conv2d(
            x, weights, self.window.strides, padding, dilations=self.window.dilations
        )


@dataclasses.dataclass(eq=False, kw_only=True)
class Depthwise(Weighted):
    """A convolution of each channel alone, with weights `[kh, kw, in, multiplier]`."""

    window: Window

    @property
    def out_channels(self) -> int:
        return int(self.weights.shape[2] * self.weights.shape[3])

    def linear(self, x: tf.Tensor, weights: Array | tf.Tensor) -> tf.Tensor:
        x, padding = self.window.padded(x)
        strides = [1, *self.window.strides, 1]
        return tf.nn.depthwise_conv2d(x, weights, strides, padding, dilations=self.window.dilations)


@dataclasses.dataclass(eq=False, kw_only=True)
class Affine(Fused):
    """The epilogue alone: a batch norm, an activation or, with a residual, a broadcast sum."""

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return operands[0]


@dataclasses.dataclass(eq=False, kw_only=True)
class Mul(Fused):
    """The broadcast product of two tensors. The second is the smaller one, such as a gate."""

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return operands[0] * operands[1]


@dataclasses.dataclass(eq=False, kw_only=True)
class AvgPool(Fused):
    """An average over windows. Explicit padding is counted, and "SAME" padding is not."""

    ksize: tuple[int, ...]
    window: Window

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        x, padding = self.window.padded(operands[0])
        return tf.nn.avg_pool2d(x, self.ksize, self.window.strides, padding)


@dataclasses.dataclass(eq=False, kw_only=True)
class GlobalAvgPool(Fused):
    """The average over an image, with shape `[batch, channels]`."""

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(operands[0], (1, 2))


@dataclasses.dataclass(eq=False, kw_only=True)
class MaxPool(Node):
    """A maximum over windows. Explicit padding holds `pad_value`, which is 0 or -inf."""

    ksize: tuple[int, ...]
    window: Window
    pad_value: float = -np.inf

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        x, padding = self.window.padded(inputs[0], self.pad_value)
        return [tf.nn.max_pool2d(x, self.ksize, self.window.strides, padding)]


@dataclasses.dataclass(eq=False, kw_only=True)
class Lookup(Node):
    """Any function of one element. In int8 it is a table of its 256 results."""

    function: Callable[[tf.Tensor], tf.Tensor]

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [self.function(inputs[0])]


@dataclasses.dataclass(eq=False, kw_only=True)
class Embedding(Node):
    """Picks rows of a constant table. Its inputs are the table and the indexes."""

    @property
    def table(self) -> Array:
        return np.asarray(self.inputs[0].value)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [tf.gather(*inputs)]


@dataclasses.dataclass(eq=False, kw_only=True)
class LayerNorm(Node):
    """Normalizes the last axis. Without `center` the mean stays, as in RMS normalization."""

    scale: Array = dataclasses.field(repr=False)
    bias: Array = dataclasses.field(repr=False)
    epsilon: float
    center: bool

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        [x] = inputs
        if self.center:
            x = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(x), -1, keepdims=True)
        return [x * tf.math.rsqrt(variance + self.epsilon) * self.scale + self.bias]


@dataclasses.dataclass(eq=False, kw_only=True)
class Attention(Node):
    """Its inputs are the queries, keys and values, then maybe a bias, as in `OctetAttention`."""

    heads: int
    key_size: int
    value_size: int
    scale: float
    starts: tuple[int, ...] = (0, 0, 0)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        sizes = (self.key_size, self.key_size, self.value_size)
        query, key, value = map(self._by_head, inputs, self.starts, sizes)
        scores = tf.matmul(query * self.scale, key, transpose_b=True)
        if len(inputs) > 3:
            # A query with no key but masked ones gets no weights.
            alive = tf.reduce_any(inputs[3] != -np.inf, -1, keepdims=True)
            scores = scores + tf.where(alive, inputs[3], 0.0)
        result = tf.matmul(tf.nn.softmax(scores), value)
        if len(inputs) > 3:
            result = tf.where(alive, result, 0.0)
        result = tf.transpose(result, (0, 2, 1, 3))
        batch, queries, _, _ = tf.unstack(tf.shape(result))
        return [tf.reshape(result, (batch, queries, self.heads * self.value_size))]

    def _by_head(self, x: tf.Tensor, start: int, size: int) -> tf.Tensor:
        batch, tokens, _ = tf.unstack(tf.shape(x))
        own = x[..., start : start + self.heads * size]
        return tf.transpose(tf.reshape(own, (batch, tokens, self.heads, size)), (0, 2, 1, 3))
