"""Counts the multiply-adds of a graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph, Node, Shape
from tf_octet.ir.products import CONVS, MATMULS, PRODUCTS, TRANSPOSED_CONVS
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Operator


def multiply_adds(graph: Graph, batch: Sequence[Any] | None) -> dict[Node, int]:
    """Counts the work on one batch, for each node that has weights or sums products.

    A node in a loop counts every iteration. A loop or a branch that holds no layer of ours counts
    all that it ran. Where it ran no product, and without a batch, this is an estimate: one pass
    through its costliest graph, with free dimensions of 1.
    """
    nodes = [node for node in graph.flat().nodes if not node.holds_layers]
    counts = {node: count for node in nodes if (count := _estimate(node)) is not None}
    if batch is None:
        return counts
    rows = next((len(array) for array in batch if array.shape), 1)
    owners = {n: node for node in nodes for g in node.graphs for n in g.all_nodes()}
    ran: Counter[Node] = Counter()
    for node, inputs, outputs in execute.walk(graph, batch, lambda _: True):
        ran[owners.get(node, node)] += _work(node, [t.shape for t in inputs + outputs], rows) or 0
    return {node: ran[node] or (count if node.graphs else 0) for node, count in counts.items()}


def _estimate(node: Node) -> int | None:
    if node.graphs:
        return max(sum(multiply_adds(graph, None).values()) for graph in node.graphs) or None
    return _work(node, [_guess(t.shape, 1) for t in node.inputs + node.outputs], 1)


def _work(node: Node, shapes: Sequence[Any], rows: int) -> int | None:
    """`shapes` lists the inputs' shapes, then the outputs'. An unknown one is None."""
    if isinstance(node, Operator):
        return node.multiply_adds(shapes)
    if not isinstance(node, Stock):
        return None
    if node.op in PRODUCTS:
        return _count(node.op, shapes, node.attr)
    return _in_functions(node.functions, rows) or None


def _guess(shape: Shape | None, rows: int) -> list[int] | None:
    return None if shape is None else [n or (1 if axis else rows) for axis, n in enumerate(shape)]


def _in_functions(functions: Sequence[Any], rows: int) -> int:
    totals = [sum(_in_op(op, rows) for op in f.graph.get_operations()) for f in functions]
    return max(totals, default=0)


def _in_op(op: tf.Operation, rows: int) -> int:
    if op.type not in PRODUCTS:
        return _in_functions(_tf_private.called_functions(op), rows)
    shapes = [None if t.shape.rank is None else tuple(t.shape) for t in (*op.inputs, *op.outputs)]
    return _count(op.type, [_guess(shape, rows) for shape in shapes], op.get_attr)


def _count(op: str, shapes: Sequence[Any], attr: Any) -> int:
    if any(shape is None for shape in shapes):
        return 1
    first, second, outputs = shapes[0], shapes[min(1, len(shapes) - 1)], math.prod(shapes[-1])
    if op in MATMULS:
        transposed = attr("transpose_a" if op == "MatMul" else "adj_x")
        return outputs * int(first[-2 if transposed else -1])
    if op in CONVS:
        return outputs * math.prod(second[: -2 if op == "DepthwiseConv2dNative" else -1])
    if op in TRANSPOSED_CONVS:
        return math.prod(shapes[2]) * math.prod(second[:-1])
    terms, _, result = tf.compat.as_str(attr("equation")).partition("->")
    summed: dict[str, int] = {}
    for term, shape in zip(terms.split(","), shapes, strict=False):
        axes = term.replace("...", "." * (len(shape) - len(term) + 3))
        summed |= {axis: n for axis, n in zip(axes, shape, strict=True) if axis not in result + "."}
    return outputs * math.prod(summed.values())
