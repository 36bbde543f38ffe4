"""Runs a graph on TensorFlow: eagerly, or into the function that is being traced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.stock import op_name

Step = tuple[Node, list[tf.Tensor], list[tf.Tensor]]

# Below this size an array is a bias, a scale or a shape, and always a constant of the graph.
_MIN_BULKY_BYTES = 4096


def is_bulky(tensor: Tensor) -> bool:
    """Whether it is a constant to keep out of traced graphs, which protobuf limits to 2 GB."""
    plain = tensor.dtype != tf.string and not tensor.dtype.is_quantized
    return plain and tensor.value is not None and tensor.value.nbytes >= _MIN_BULKY_BYTES


def known_value(tensor: Tensor) -> tf.Tensor:
    """Returns the value of a constant or a capture."""
    if tensor.capture is None:
        return tf.constant(tensor.value, tensor.dtype)
    return tf.convert_to_tensor(tensor.capture)


def run(
    graph: Graph,
    inputs: Sequence[Any],
    tensors: Sequence[Tensor] | None = None,
    known: Callable[[Tensor], tf.Tensor] = known_value,
) -> list[tf.Tensor]:
    """Computes `tensors`, by default the outputs. `known` supplies constants and captures."""
    graph = graph.pruned(tensors)
    values = _bind(graph, inputs)
    for _ in _steps(graph, values, known):
        pass
    return [values[t] if t in values else known(t) for t in graph.outputs]


def steps(graph: Graph, inputs: Sequence[Any]) -> Iterator[Step]:
    """Runs the graph, and yields each node with the values of its inputs and outputs."""
    return _steps(graph, _bind(graph, inputs), known_value)


def as_function(graph: Graph, tensors: Sequence[Tensor] | None = None) -> Callable[..., Any]:
    """Returns a `tf.function` from the graph's inputs to a list of `tensors`."""

    def captured(tensor: Tensor) -> tf.Tensor:
        with tf.init_scope() if is_bulky(tensor) else contextlib.nullcontext():
            return known_value(tensor)

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    function: Callable[..., Any] = tf.function(
        lambda *inputs: run(graph, inputs, tensors, captured),
        input_signature=specs,
        autograph=False,
    )
    return function


def _bind(graph: Graph, inputs: Sequence[Any]) -> dict[Tensor, tf.Tensor]:
    pairs = zip(graph.inputs, inputs, strict=True)
    return {tensor: tf.convert_to_tensor(value, tensor.dtype) for tensor, value in pairs}


def _steps(
    graph: Graph, values: dict[Tensor, tf.Tensor], known: Callable[[Tensor], tf.Tensor]
) -> Iterator[Step]:
    last_reader: dict[Tensor, Node | None] = {t: n for n in graph.nodes for t in n.inputs}
    last_reader.update(dict.fromkeys(graph.outputs))
    tracing = not tf.executing_eagerly()
    for node in graph.nodes:
        # The trailing slash reopens a scope, so the nodes of one layer share its name.
        with tf.name_scope(op_name(node.name) + "/"):
            inputs = [values[t] if t in values else known(t) for t in node.inputs]
            outputs = node.compute(*inputs)
        for tensor, value in zip(node.outputs, outputs, strict=True):
            if tracing:
                value.set_shape(tensor.shape)
            values[tensor] = value
        yield node, inputs, outputs
        for tensor in node.inputs:
            if last_reader[tensor] is node:
                values.pop(tensor, None)
