"""Convolution: plain, dilated or grouped."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import LOOSE, Form, Rule
from tf_octet.operators.cast import with_rank
from tf_octet.operators.depthwise import Depthwise
from tf_octet.operators.fused import portable_epilogue
from tf_octet.operators.weighted import Filter, constant_weights
from tf_octet.operators.window import Window


@dataclasses.dataclass(eq=False, kw_only=True)
class Conv(Filter):
    """A convolution with weights `[kh, kw, in / groups, out]`."""

    groups: int = 1

    @property
    def group_count(self) -> int:
        return self.groups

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

    def adjoint(self, shape: list[int], gradient: tf.Tensor) -> tf.Tensor | None:
        # TensorFlow's CPU kernel for this knows neither groups nor dilations.
        window, dilated = self.window, max(self.window.dilations) > 1
        if dilated and max(window.strides) > 1:
            return None
        shape = [*shape[:3], shape[3] // self.groups]
        filters, parts = np.split(self.weights, self.groups, 3), tf.split(gradient, self.groups, 3)
        results = [
            _mirrored(*pair, shape, window)
            if dilated
            else tf.nn.conv2d_transpose(*pair, shape, window.strides, window.stock_padding())
            for pair in zip(parts, filters, strict=True)
        ]
        return tf.concat(results, 3)

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        return ops.conv2d(*operands, **self.window_attrs(), **arguments)


def _mirrored(gradient: tf.Tensor, weights: Array, shape: list[int], window: Window) -> tf.Tensor:
    """The adjoint of a convolution with strides of 1. It gives the padded input, then crops."""
    spans = [(weights.shape[axis] - 1) * window.dilations[axis] for axis in (0, 1)]
    padded = tf.pad(gradient, [(0, 0), *((span, span) for span in spans), (0, 0)])
    mirrored = weights[::-1, ::-1].swapaxes(2, 3)
    whole = tf.nn.conv2d(padded, mirrored, 1, "VALID", dilations=window.dilations)
    top, left = window.pads[::2] or [span // 2 * (window.padding == "SAME") for span in spans]
    return whole[:, top : top + shape[1], left : left + shape[2]]


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    window, weights, channels = Window.of(node), constant_weights(node), node.inputs[0].channels
    if window is None or weights is None:
        return None
    if not channels:
        return None  # The number of groups would be a guess.
    groups, outputs = channels // weights.shape[2], weights.shape[3]
    if groups == channels > 1 and window.strides[0] == window.strides[1]:
        weights = weights.reshape(*weights.shape[:2], channels, -1)
        return Depthwise.replacing(node, editor, weights, outputs, window=window)
    return Conv.replacing(node, editor, weights, outputs, window=window, groups=groups)


def _portable(x: tf.Tensor, filter: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    conv = Conv(**LOOSE, weights=with_rank(filter, 4), window=Window.take(rest))
    return portable_epilogue(conv.core(with_rank(x, 4, input_zero_point)), **rest)


RULES: dict[str, Rule] = {"Conv2D": _recognize}
FORMS: dict[str, Form] = {"OctetConv2D": _portable}
