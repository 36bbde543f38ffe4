"""Clears away the reshapes, transposes and shape queries around matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_octet.graph import cost
from tf_octet.graph.editor import Editor, rewrite
from tf_octet.graph.ir import Graph, Tensor, constant
from tf_octet.graph.sizes import Sizes
from tf_octet.graph.stock import Stock, is_op

_WITH_CONSTANT = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "BiasAdd")


def reorder(x: tf.Tensor, labels: Sequence[str], wanted: Sequence[str]) -> tf.Tensor:
    order = [labels.index(label) for label in wanted]
    return x if order == sorted(order) else tf.transpose(x, order)


def regroup(x: tf.Tensor, kept: int, ends: list[int], like: tf.Tensor | None = None) -> tf.Tensor:
    """Reshapes to the first `kept` axes of `like`, or of `x` itself, followed by `ends`."""
    like = x if like is None else like
    leading = [n or tf.shape(like)[axis] for axis, n in enumerate(like.shape.as_list()[:kept])]
    return tf.reshape(x, leading + ends or tf.zeros([0], tf.int32))


def ask_shapes_early(graph: Graph) -> Graph:
    """Reads free dimensions from tensors that exist anyway, so that the others can be fused away.

    Those are the model's inputs, and the inputs of weighted products.
    """
    sizes = Sizes(graph)
    holders: dict[int, tuple[Tensor, int]] = {}

    def hold(tensor: Tensor) -> None:
        for axis, size in enumerate(sizes.of(tensor)):
            holders.setdefault(size, (tensor, axis))

    for tensor in graph.inputs:
        hold(tensor)

    def rule(node: Stock, editor: Editor) -> list[Tensor] | None:
        if cost.einsum_terms(node) and any(t.value is not None for t in node.inputs):
            hold(min(node.inputs, key=lambda t: t.value is not None))
        if node.op != "Shape" or not node.inputs[0].shape:
            return None
        pairs = list(zip(node.inputs[0].shape, sizes.of(node.inputs[0]), strict=True))
        free = [size for n, size in pairs if n is None]
        if not all(size in holders and holders[size][0] is not node.inputs[0] for size in free):
            return None
        dtype = node.output.dtype

        def stack(*sources: tf.Tensor) -> tf.Tensor:
            found = {
                n: tf.shape(t, dtype)[holders[n][1]] for n, t in zip(free, sources, strict=True)
            }
            return tf.stack(
                [found[size] if n is None else tf.constant(n, dtype) for n, size in pairs]
            )

        return editor.trace(node, stack, *(holders[size][0] for size in free))

    return rewrite(graph, Stock, rule)


def merge_moves(graph: Graph) -> Graph:
    """Joins reshapes and joins transposes, and drops the reshapes that then change nothing."""
    graph = rewrite(graph, Stock, lambda node, editor: _merge(node, editor) or _bias(node, editor))
    sizes = Sizes(graph)
    idle = {
        node.output
        for node in graph.nodes
        if is_op(node, "Reshape") and sizes.same(node.inputs[0], node.output)
    }
    return rewrite(
        graph, Stock, lambda node, _: node.inputs[0] if idle.intersection(node.outputs) else None
    )


def _merge(node: Stock, editor: Editor) -> Tensor | None:
    before = editor.stock(node.inputs[0], node.op) if node.op in ("Reshape", "Transpose") else None
    if before is None:
        return None
    if node.op == "Reshape":
        return editor.copy(node, inputs=[before.inputs[0], node.inputs[1]])
    first, second = before.inputs[1].value, node.inputs[1].value
    if first is None or second is None:
        return None
    if (first[second] == np.arange(len(first))).all():
        return before.inputs[0]
    return editor.copy(
        node, inputs=[before.inputs[0], constant(first[second], node.inputs[1].dtype)]
    )


def _bias(node: Stock, editor: Editor) -> Tensor | None:
    """Moves a bias or a scale from behind a reshape into heads to the product before it."""
    if node.op not in _WITH_CONSTANT or node.attr("data_format", "NHWC") != "NHWC":
        return None
    side = int(node.inputs[0].value is not None)
    split, values = editor.stock(node.inputs[side], "Reshape"), node.inputs[1 - side].value
    if split is None or values is None or not editor.read_once(split.output):
        return None
    x, shape = split.inputs[0], split.output.shape or ()
    if not editor.stock(x, *cost.MATMULS) or shape != node.output.shape:
        return None
    for axis in range(len(shape)):
        ends = [n or 0 for n in shape[axis:]]
        if np.prod(ends) == x.channels and np.prod(values.shape[: -len(ends)]) == 1:
            flat = np.broadcast_to(values.reshape(values.shape[-len(ends) :]), ends).ravel()
            inputs = [x, constant(flat, x.dtype)][:: 1 - 2 * side]
            moved = editor.copy(node, inputs=inputs, outputs=[x.like()])
            return editor.copy(split, inputs=[moved, split.inputs[1]])
    return None
