"""Counts multiply-adds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.graph import export
from tf_octet.graph.ir import Graph, Node
from tf_octet.graph.nodes import Weighted
from tf_octet.graph.stock import Stock

_MATMULS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
_CONVS = ("Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
_TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
PRODUCTS = (*_MATMULS, *_CONVS, *_TRANSPOSED, "Einsum")

Shapes = list[list[int]]


def multiply_adds(graph: Graph, batch: Sequence[Any]) -> dict[Node, int]:
    """Counts the work on one batch, for each node that sums products.

    For a loop or a branch this is an estimate: a free dimension in its body counts as the batch
    size if it comes first and as 1 otherwise, and the costliest branch is taken.
    """
    rows = next((len(array) for array in batch if array.shape), 1)
    counts: dict[Node, int] = {}
    for node, inputs, outputs in export.steps(graph, batch):
        if isinstance(node, Weighted):
            counts[node] = math.prod(outputs[0].shape) * len(node.matrix(node.weights))
        elif isinstance(node, Stock) and node.op in PRODUCTS:
            shapes = [tensor.shape.as_list() for tensor in inputs + outputs]
            counts[node] = _count(node.op, shapes, node.attr)
        elif isinstance(node, Stock) and (once := _in_functions(node.functions, rows)):
            counts[node] = once * _trips(node, outputs)
    return counts


def _trips(node: Stock, outputs: list[tf.Tensor]) -> int:
    """`tf.while_loop` puts a counter first among the loop's variables."""
    counted = (
        node.op.endswith("While") and outputs[0].dtype.is_integer and not outputs[0].shape.rank
    )
    return int(outputs[0]) if counted else 1


def _in_functions(functions: Sequence[Any], rows: int) -> int:
    totals = [sum(_in_op(op, rows) for op in f.graph.get_operations()) for f in functions]
    return max(totals, default=0)


def _in_op(op: tf.Operation, rows: int) -> int:
    if op.type not in PRODUCTS:
        return _in_functions(_tf_private.called_functions(op), rows)
    shapes = [tensor.shape for tensor in (*op.inputs, *op.outputs)]
    if any(shape.rank is None for shape in shapes):
        return 1
    sizes = [[n or (1 if axis else rows) for axis, n in enumerate(shape)] for shape in shapes]
    return _count(op.type, sizes, op.get_attr)


def _count(op: str, shapes: Shapes, attr: Any) -> int:
    """`shapes` lists the inputs' shapes, then the output's."""
    first, second, outputs = shapes[0], shapes[min(1, len(shapes) - 1)], math.prod(shapes[-1])
    if op in _MATMULS:
        return outputs * first[-2 if attr("transpose_a" if op == "MatMul" else "adj_x") else -1]
    if op in _CONVS:
        return outputs * math.prod(second[: -2 if op == "DepthwiseConv2dNative" else -1])
    if op in _TRANSPOSED:
        return math.prod(shapes[2]) * math.prod(second[:-1])
    terms, _, result = tf.compat.as_str(attr("equation")).partition("->")
    summed: dict[str, int] = {}
    for term, shape in zip(terms.split(","), shapes, strict=False):
        axes = term.replace("...", "." * (len(shape) - len(term) + 3))
        summed |= {axis: n for axis, n in zip(axes, shape, strict=True) if axis not in result + "."}
    return outputs * math.prod(summed.values())
