"""Spells any product with a constant side as a plain product of the last axis with a matrix."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tf_octet.ir import products
from tf_octet.ir.axes import regroup, reorder
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.stock import Stock


def plain_products(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _rule)


def _rule(node: Stock, editor: Editor) -> list[Tensor] | None:
    terms = products.einsum_terms(node)
    if terms is None or node.output.dtype != tf.float32:
        return None
    side = int(node.inputs[0].value is not None)
    x, weights = node.inputs[side], node.inputs[1 - side].value
    if x.value is not None or weights is None or not weights.size:
        return None
    of_x, of_weights, result = terms[side], terms[1 - side], terms[2]
    size = dict(zip(of_weights, weights.shape, strict=True))
    summed = [a for a in of_x if a not in result]
    groups = [a for a in of_x if a in result and size.get(a, 1) > 1]
    rows = [a for a in of_x if a not in summed + groups]
    made = [a for a in result if a not in of_x]
    plain = node.op != "Einsum" and not side and weights.ndim == 2 and summed == [of_x[-1]]
    static = dict(zip(of_x, x.shape or (), strict=True))
    if plain or not summed or any(static[a] != size[a] for a in groups):
        return None

    shared = [a for a in rows if a in size]  # These have size 1, and broadcast.
    count, depth = (math.prod(size[a] for a in axes) for axes in (groups, summed))
    matrix = np.transpose(weights, [of_weights.index(a) for a in shared + summed + groups + made])
    ends = [size[a] for a in groups + made]

    def multiply(x: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        x = regroup(reorder(x, of_x, rows + groups + summed), len(rows), [count * depth])
        if groups:  # Each group has a matrix of its own, as in a grouped convolution.
            y = tf.nn.conv2d(tf.reshape(x, [-1, 1, 1, count * depth]), matrix, 1, "VALID")
        else:
            y = tf.raw_ops.BatchMatMulV2(x=x if rows else x[None], y=matrix)
        return reorder(regroup(y, len(rows), ends, like=x), rows + groups + made, result)

    shape = (1, 1, depth, -1) if groups else (depth, -1)
    return editor.trace(node, multiply, x, constant(matrix.reshape(shape), tf.float32))
