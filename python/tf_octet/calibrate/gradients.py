"""The gradient of one node with respect to its inputs."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators import Conv, Depthwise, MatMul, Weighted, Window

_Layer = Conv | Depthwise | MatMul


def send_back(
    node: Node, inputs: list[tf.Tensor], outputs: list[tf.Tensor], arriving: dict[int, tf.Tensor]
) -> list[tuple[Tensor, tf.Tensor]]:
    """Takes the gradients of outputs, by index. Inputs that have no gradient are left out."""
    if not arriving or node.stateful or (isinstance(node, Stock) and node.functions):
        return []
    try:
        if isinstance(node, _Layer) and _has_adjoint(node, inputs, outputs[0]):
            return _through_filter(node, inputs, outputs[0], arriving[0])
        return _by_tape(node, inputs, arriving)
    except (LookupError, NotImplementedError, tf.errors.OpError):  # No gradient, or no kernel.
        return []


def _by_tape(
    node: Node, inputs: list[tf.Tensor], arriving: dict[int, tf.Tensor]
) -> list[tuple[Tensor, tf.Tensor]]:
    """Runs the node again under a tape of its own, so that no tape holds the whole model."""
    watched = {
        tensor: tf.identity(value)
        for tensor, value in zip(node.inputs, inputs, strict=True)
        if tensor.dtype.is_floating and tensor.value is None
    }
    if not watched:
        return []
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(list(watched.values()))
        outputs = node.compute(*map(watched.get, node.inputs, inputs))
    found = tape.gradient(
        [outputs[index] for index in arriving], list(watched.values()), list(arriving.values())
    )
    pairs = zip(watched, found, strict=True)
    return [(tensor, _finite(gradient)) for tensor, gradient in pairs if gradient is not None]


def _finite(gradient: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
    """Drops the gradient where it is undefined, as for a square root at zero."""
    dense = tf.convert_to_tensor(gradient)
    if tf.math.is_finite(tf.reduce_sum(dense)):
        return dense
    return tf.where(tf.math.is_finite(dense), dense, tf.zeros_like(dense))


def _has_adjoint(node: _Layer, inputs: list[tf.Tensor], output: tf.Tensor) -> bool:
    broadcasts = node.has_residual and inputs[-1].shape != output.shape
    if isinstance(node, MatMul):
        return not broadcasts
    mirrors = isinstance(node, Conv) and max(node.window.strides) == 1
    return not broadcasts and (mirrors or max(node.window.dilations) == 1)


def _through_filter(
    node: _Layer, inputs: list[tf.Tensor], output: tf.Tensor, gradient: tf.Tensor
) -> list[tuple[Tensor, tf.Tensor]]:
    """A tape would also run the layer again and find its filter's gradient: thrice the work."""
    gradient = before_activation(node, inputs, output, gradient)
    found = [(node.inputs[0], _adjoint(node, inputs[0].shape.as_list(), gradient))]
    if node.residual is not None:
        found.append((node.residual, gradient * node.residual_scale))
    return found


def before_activation(
    node: Weighted, inputs: list[tf.Tensor], output: tf.Tensor, gradient: tf.Tensor
) -> tf.Tensor:
    """Turns the gradient at a layer's output into the one at its sums."""
    activation = node.activation
    if activation.name != "none":
        v = node.core(inputs[0]) + node.bias
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(v)
            result = node.finish(v, *inputs[1:])
        return _finite(tape.gradient(result, v, gradient))
    if activation.low > -np.inf:
        gradient = tf.where(output > activation.low, gradient, 0.0)
    if activation.high < np.inf:
        gradient = tf.where(output < activation.high, gradient, 0.0)
    return gradient


def _adjoint(node: _Layer, shape: list[int], gradient: tf.Tensor) -> tf.Tensor:
    if isinstance(node, MatMul):
        rows = tf.reshape(gradient, (-1, node.out_channels))
        return tf.reshape(tf.matmul(rows, node.weights, transpose_b=True), shape)
    strides, padding = [1, *node.window.strides, 1], _padding(node.window)
    if isinstance(node, Depthwise):
        return tf.nn.depthwise_conv2d_backprop_input(
            shape, node.weights, gradient, strides, padding
        )
    # TensorFlow's CPU kernel for this knows neither groups nor dilations.
    shape = [*shape[:3], shape[3] // node.groups]
    filters, gradients = np.split(node.weights, node.groups, 3), tf.split(gradient, node.groups, 3)
    parts = [
        _mirrored_conv(*part, shape, node.window)
        if max(node.window.dilations) > 1
        else tf.nn.conv2d_transpose(*part, shape, strides, padding)
        for part in zip(gradients, filters, strict=True)
    ]
    return tf.concat(parts, 3)


def _mirrored_conv(
    gradient: tf.Tensor, weights: Array, shape: list[int], window: Window
) -> tf.Tensor:
    """The adjoint of a convolution with strides of 1. It gives the padded input, then crops."""
    spans = [(weights.shape[axis] - 1) * window.dilations[axis] for axis in (0, 1)]
    padded = tf.pad(gradient, [(0, 0), *((span, span) for span in spans), (0, 0)])
    mirrored = weights[::-1, ::-1].swapaxes(2, 3)
    whole = tf.nn.conv2d(padded, mirrored, 1, "VALID", dilations=window.dilations)
    top, left = window.pads[::2] or [span // 2 * (window.padding == "SAME") for span in spans]
    return whole[:, top : top + shape[1], left : left + shape[2]]


def _padding(window: Window) -> Any:
    if window.padding != "EXPLICIT":
        return window.padding
    return [[0, 0], list(window.pads[:2]), list(window.pads[2:]), [0, 0]]
