"""Takes apart a product that holds queries, keys and values in any order of columns.

The model cuts them out with reshapes, transposes and slices, which copy. Each becomes a product
with its own columns instead, and `join_projections` puts those side by side for the attention op.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Array, Graph, Links, Node, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import SPLITS, WHOLE_AXIS, Stock
from tf_octet.operators import LINEAR, Attention, MatMul
from tf_octet.operators.rotary import Rotary

_RESHAPES = ("Reshape", "Squeeze", "ExpandDims")


class _Part(NamedTuple):
    """A tensor that holds some of the columns of `product`, for each of its rows.

    Attributes:
        rows: The axes at which the product's batch and tokens lie, whole and in order.
        columns: Shaped like the tensor, but with one place along `rows`.
        path: The nodes between the product and the tensor.
    """

    product: Tensor
    rows: tuple[int, ...]
    columns: Array
    path: tuple[Node, ...] = ()


def unpack_projections(graph: Graph) -> Graph:
    attentions = [node for node in graph.nodes if isinstance(node, Attention)]
    if not attentions:
        return graph
    links, parts = graph.links(), _parts(graph)
    replaced: dict[Tensor, _Part] = {}
    for attention in attentions:
        ends = {}
        for tensor in attention.inputs[:3]:
            turn = links.producer.get(tensor)
            end, reader = (
                (turn.inputs[0], turn) if isinstance(turn, Rotary) else (tensor, attention)
            )
            if end in parts and parts[end].path and parts[end].rows == (0, 1):
                ends[end] = reader
        for product in {parts[end].product for end in ends}:
            group = {end: parts[end] for end in ends if parts[end].product is product}
            if _used_once(list(group.values()), set(ends.values()), links):
                replaced |= group

    def rule(node: Node, editor: Editor) -> Tensor | None:
        if not isinstance(node, Attention | Rotary) or replaced.keys().isdisjoint(node.inputs):
            return None
        own = {t: _product(t, replaced[t], editor) for t in node.inputs if t in replaced}
        return editor.copy(node, inputs=[own.get(t, t) for t in node.inputs])

    return rewrite(graph, Node, rule)


def _used_once(parts: list[_Part], readers: set[Node], links: Links) -> bool:
    """Whether nothing else needs the product, so that no column would be computed twice."""
    path = {node for part in parts for node in part.path}
    tensors = [parts[0].product, *(tensor for node in path for tensor in node.outputs)]
    columns = np.concatenate([part.columns.ravel() for part in parts])
    return (
        links.outputs.isdisjoint(tensors)
        and {node for tensor in tensors for node in links.consumers[tensor]} <= path | readers
        and len(np.unique(columns)) == len(columns)
    )


def _product(tensor: Tensor, part: _Part, editor: Editor) -> Tensor:
    layer, columns = editor.producer(part.product), part.columns.ravel()
    assert isinstance(layer, MatMul)
    weights, bias = layer.weights.take(columns, 1), layer.bias[columns]
    return editor.copy(layer, weights=weights, bias=bias, outputs=[tensor.like()])


def _parts(graph: Graph) -> dict[Tensor, _Part]:
    sizes = Sizes(graph)
    parts: dict[Tensor, _Part] = {}
    for node in graph.nodes:
        if node.float_reason:
            continue
        if isinstance(node, MatMul):
            if node.output.rank == 3 and node.activation == LINEAR and not node.has_residual:
                columns = np.arange(node.out_channels)[None, None]
                parts[node.output] = _Part(node.output, (0, 1), columns)
        elif isinstance(node, Stock) and (x := next(filter(parts.get, node.inputs), None)):
            for output, (rows, columns) in zip(
                node.outputs, _moved(node, x, parts[x], sizes), strict=False
            ):
                parts[output] = _Part(parts[x].product, rows, columns, (*parts[x].path, node))
    return parts


def _moved(
    node: Stock, x: Tensor, part: _Part, sizes: Sizes
) -> list[tuple[tuple[int, ...], Array]]:
    """The rows and columns of each output, if the node only moves `x` and keeps its rows whole."""
    rows, columns = part.rows, part.columns
    if node.op in _RESHAPES:
        ends = [n or 0 for n in node.output.shape or ()][2:]
        keeps = rows == (0, 1) and sizes.of(x)[:2] == sizes.of(node.output)[:2]
        fits = ends and np.prod(ends) == columns.size
        return [(rows, columns.reshape(1, 1, *ends))] if keeps and fits else []
    others = [tensor.value for tensor in node.inputs if tensor is not x]
    if any(value is None for value in others):
        return []
    if node.op == "Transpose":
        order = (np.asarray(others[0]) % columns.ndim).tolist()
        return [(tuple(map(order.index, rows)), columns.transpose(order))]
    if node.op in SPLITS:
        unpacks = node.op == "Unpack"
        axis = np.asarray(node.attr("axis") if unpacks else others[-1]).item() % columns.ndim
        if axis in rows:
            return []
        rows = tuple(row - (unpacks and row > axis) for row in rows)
        inputs = (np.float32(columns) if tensor is x else tensor.value for tensor in node.inputs)
        return [(rows, y.numpy().astype(int)) for y in node.compute(*map(tf.constant, inputs))]
    index = node.slices() if node.op == "StridedSlice" else None
    if not index or None in index or any(index[row] != WHOLE_AXIS for row in rows):
        return []
    rows = tuple(sum(isinstance(each, slice) for each in index[:row]) for row in rows)
    return [(rows, columns[tuple(index)])]
