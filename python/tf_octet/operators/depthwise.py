"""Depthwise convolution."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import LOOSE, Form, Rule
from tf_octet.operators.cast import with_rank
from tf_octet.operators.fused import portable_epilogue
from tf_octet.operators.weighted import Filter, constant_weights, set_channels
from tf_octet.operators.window import Window, spelled_out


@dataclasses.dataclass(eq=False, kw_only=True)
class Depthwise(Filter):
    """A convolution of each channel alone, with weights `[kh, kw, in, multiplier]`."""

    mixes_channels = False

    @property
    def group_count(self) -> int:
        return int(self.weights.shape[2])

    @property
    def out_channels(self) -> int:
        return int(self.weights.shape[2] * self.weights.shape[3])

    def linear(self, x: tf.Tensor, weights: Array | tf.Tensor) -> tf.Tensor:
        x, padding = self.window.padded(x)
        strides = [1, *self.window.strides, 1]
        return tf.nn.depthwise_conv2d(x, weights, strides, padding, dilations=self.window.dilations)

    def adjoint(self, shape: list[int], gradient: tf.Tensor) -> tf.Tensor | None:
        if max(self.window.dilations) > 1:
            return None
        strides, padding = [1, *self.window.strides, 1], self.window.stock_padding()
        return tf.nn.depthwise_conv2d_backprop_input(
            shape, self.weights, gradient, strides, padding
        )

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        return ops.depthwise_conv2d(*operands, **self.window_attrs(), **arguments)


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    window, weights = Window.of(node), constant_weights(node)
    if window is None or weights is None:
        return None
    set_channels(node.inputs[0], weights.shape[2])
    return Depthwise.replacing(node, editor, weights, math.prod(weights.shape[2:]), window=window)


def _portable(x: tf.Tensor, filter: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    image, weights = with_rank(x, 4, input_zero_point), with_rank(filter, 4)
    window = Window.take(rest)
    rows, columns = window.strides
    # The stock op takes only equal strides, and none with dilations.
    native = rows == columns and window.dilations == (1, 1)
    if not native:
        window = spelled_out(window, image, tf.shape(weights)[:2])
        window = dataclasses.replace(window, strides=(1, 1))
    t = Depthwise(**LOOSE, weights=weights, window=window).core(image)
    return portable_epilogue(t if native else t[:, ::rows, ::columns], **rest)


RULES: dict[str, Rule] = {"DepthwiseConv2dNative": _recognize}
FORMS: dict[str, Form] = {"OctetDepthwiseConv2D": _portable}
