"""The gradient of one node with respect to its inputs."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_octet.ir.control import Handover
from tf_octet.ir.graph import Node, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators import Weighted


def send_back(
    node: Node, inputs: list[tf.Tensor], outputs: list[tf.Tensor], arriving: dict[int, tf.Tensor]
) -> list[tuple[Tensor, tf.Tensor]]:
    """Takes the gradients of outputs, by index. Inputs that have no gradient are left out."""
    if isinstance(node, Handover):
        return [(node.inputs[index], gradient) for index, gradient in arriving.items()]
    if not arriving or node.stateful or node.graphs or (isinstance(node, Stock) and node.functions):
        return []
    try:
        quick = isinstance(node, Weighted) and _through_layer(node, inputs, outputs[0], arriving[0])
        return quick or _by_tape(node, inputs, arriving)
    except (LookupError, NotImplementedError, tf.errors.OpError):  # No gradient, or no kernel.
        return []


def _by_tape(
    node: Node, inputs: list[tf.Tensor], arriving: dict[int, tf.Tensor]
) -> list[tuple[Tensor, tf.Tensor]]:
    """Runs the node again under a tape of its own, so that no tape holds the whole model."""
    watched = {
        tensor: tf.identity(value)
        for tensor, value in zip(node.inputs, inputs, strict=True)
        if tensor.value is None and (tensor.dtype.is_floating or _is_list(node, tensor))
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


def _is_list(node: Node, tensor: Tensor) -> bool:
    """Loops read and write their sequences through these."""
    return tensor.dtype == tf.variant and node.kind.startswith("TensorList")


def _finite(gradient: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
    """Drops the gradient where it is undefined, as for a square root at zero."""
    dense = tf.convert_to_tensor(gradient)
    if dense.dtype == tf.variant or tf.math.is_finite(tf.reduce_sum(dense)):
        return dense
    return tf.where(tf.math.is_finite(dense), dense, tf.zeros_like(dense))


def _through_layer(
    node: Weighted, inputs: list[tf.Tensor], output: tf.Tensor, gradient: tf.Tensor
) -> list[tuple[Tensor, tf.Tensor]]:
    """A tape would also run the layer again and find its weights' gradient: thrice the work."""
    gradient = before_activation(node, inputs, output, gradient)
    if (back := node.adjoint(inputs[0].shape.as_list(), gradient)) is None:
        return []
    found = [(node.inputs[0], back)]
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
