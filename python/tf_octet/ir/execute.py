"""Runs a graph on TensorFlow: eagerly, or into the function that is being traced."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any

import tensorflow as tf

from tf_octet.ir.control import Control, Handover
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.stock import op_name

Visit = tuple[Node, list[tf.Tensor], list[tf.Tensor]]
Known = Callable[[Tensor], tf.Tensor]
Inside = Callable[[Node], bool]

# Below this size an array is a bias, a scale or a shape, and always a constant of the graph.
_MIN_BULKY_BYTES = 4096

_functions: weakref.WeakKeyDictionary[Node, Callable[..., Any]] = weakref.WeakKeyDictionary()


def is_bulky(tensor: Tensor) -> bool:
    """Whether it is a constant to keep out of traced graphs, which protobuf limits to 2 GB."""
    plain = tensor.dtype != tf.string and not tensor.dtype.is_quantized
    return plain and tensor.value is not None and tensor.value.nbytes >= _MIN_BULKY_BYTES


def known_value(tensor: Tensor) -> tf.Tensor:
    """Returns the value of a constant or a capture."""
    if tensor.capture is None:
        return tf.constant(tensor.value, tensor.dtype)
    return tf.convert_to_tensor(tensor.capture)


def captured_value(tensor: Tensor) -> tf.Tensor:
    """The same for a trace that is not saved. It holds a large constant outside its graph."""
    with tf.init_scope() if is_bulky(tensor) else contextlib.nullcontext():
        return known_value(tensor)


def run(
    graph: Graph,
    inputs: Sequence[Any],
    tensors: Sequence[Tensor] | None = None,
    known: Known = known_value,
) -> list[tf.Tensor]:
    """Computes `tensors`, by default the outputs. `known` supplies constants and captures."""
    visits = _walk(graph.pruned(tensors), inputs, known, lambda _: False)
    while True:
        try:
            next(visits)
        except StopIteration as end:
            return list(end.value)


def walk(
    graph: Graph, inputs: Sequence[Any], inside: Inside = operator.attrgetter("holds_layers")
) -> Generator[Visit, None, list[tf.Tensor]]:
    """Runs the graph, and yields each node with the values of its inputs and outputs.

    For a loop or a branch that is `inside`, it yields the nodes of each iteration instead, with a
    `Handover` before each graph and after the last.
    """
    return _walk(graph, inputs, known_value, inside)


def as_function(graph: Graph, tensors: Sequence[Tensor] | None = None) -> Callable[..., Any]:
    """Returns a concrete function from the graph's inputs to a list of `tensors`."""
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    function = tf.function(
        lambda *inputs: run(graph, inputs, tensors, captured_value), autograph=False
    )
    traced: Callable[..., Any] = function.get_concrete_function(*specs)
    return traced


def _walk(
    graph: Graph, arguments: Sequence[Any], known: Known, inside: Inside
) -> Generator[Visit, None, list[tf.Tensor]]:
    pairs = zip(graph.inputs, arguments, strict=True)
    values = {tensor: tf.convert_to_tensor(value, tensor.dtype) for tensor, value in pairs}
    last_reader: dict[Tensor, Node | None] = {t: n for n in graph.nodes for t in n.inputs}
    last_reader.update(dict.fromkeys(graph.outputs))
    tracing = not tf.executing_eagerly()
    for node in graph.nodes:
        # The trailing slash reopens a scope, so the nodes of one layer share its name.
        with tf.name_scope(op_name(node.name) + "/") if tracing else contextlib.nullcontext():
            inputs = [values[t] if t in values else known(t) for t in node.inputs]
            handover = None
            if not isinstance(node, Control):
                outputs = node.compute(*inputs)
            elif tracing:
                outputs = node.trace(functools.partial(run, known=known), inputs)
            elif inside(node):
                handover, outputs = yield from _enter(node, inputs, inside)
            else:
                outputs = _compiled(node)(*inputs)
        for tensor, value in zip(node.outputs, outputs, strict=True):
            if tracing:
                value.set_shape(tensor.shape)
            values[tensor] = value
        yield (handover, outputs, outputs) if handover else (node, inputs, outputs)
        for tensor in node.inputs:
            if last_reader[tensor] is node:
                values.pop(tensor, None)
    return [values[t] if t in values else known(t) for t in graph.outputs]


def _enter(
    node: Control, inputs: list[tf.Tensor], inside: Inside
) -> Generator[Visit, None, tuple[Handover, list[tf.Tensor]]]:
    """Gives the last handover, and the node's results."""
    # A loop passes on the very objects that it got, which tells where each came from.
    origins = list(zip(inputs, node.inputs, strict=True))

    def handover(values: Sequence[tf.Tensor], targets: list[Tensor]) -> Handover:
        sources = {id(value): tensor for value, tensor in origins}
        return Handover(name=node.name, inputs=[sources[id(v)] for v in values], outputs=targets)

    def enter(graph: Graph, values: Sequence[tf.Tensor]) -> Generator[Visit, None, list[tf.Tensor]]:
        yield handover(values, graph.inputs), list(values), list(values)
        results = yield from _walk(graph, values, known_value, inside)
        if not node.is_condition(graph):
            origins[:] = zip(results, graph.outputs, strict=True)
        return results

    outputs = yield from node.interpret(enter, inputs)
    return handover(outputs, node.outputs), outputs


def _compiled(node: Control) -> Callable[..., list[tf.Tensor]]:
    """A loop is far quicker as a function than in Python."""
    if node not in _functions:
        # A copy, since the function must not keep its own key alive.
        _functions[node] = as_function(Graph([copy.copy(node)], node.inputs, node.outputs))
    return _functions[node]
