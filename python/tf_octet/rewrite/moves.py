"""Clears away the reshapes and transposes around matrix products."""

from __future__ import annotations

import numpy as np

from tf_octet.ir import products
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock, is_op

_WITH_CONSTANT = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "BiasAdd")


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
    if not editor.stock(x, *products.MATMULS) or shape != node.output.shape:
        return None
    for axis in range(len(shape)):
        ends = [n or 0 for n in shape[axis:]]
        if np.prod(ends) == x.channels and np.prod(values.shape[: -len(ends)]) == 1:
            flat = np.broadcast_to(values.reshape(values.shape[-len(ends) :]), ends).ravel()
            inputs = [x, constant(flat, x.dtype)][:: 1 - 2 * side]
            moved = editor.copy(node, inputs=inputs, outputs=[x.like()])
            return editor.copy(split, inputs=[moved, split.inputs[1]])
    return None
