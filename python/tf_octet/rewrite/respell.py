"""Gives one spelling to operations that TensorFlow and Keras write in several ways."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import BATCH_NORMS, Stock

_OLD_OPS: dict[str, Callable[..., tf.Tensor]] = {
    "BatchMatMul": lambda node, x, y: tf.raw_ops.BatchMatMulV2(
        x=x, y=y, adj_x=node.attr("adj_x"), adj_y=node.attr("adj_y")
    ),
    "Concat": lambda node, axis, *parts: tf.raw_ops.ConcatV2(values=parts, axis=axis),
    "Div": lambda node, x, y: tf.raw_ops.RealDiv(x=x, y=y),
    "Gather": lambda node, x, indexes: tf.raw_ops.GatherV2(params=x, indices=indexes, axis=0),
}


def respell(graph: Graph) -> Graph:
    read = {t for node in graph.nodes for t in node.inputs} | set(graph.outputs)
    producers = graph.links().producer
    sizes = functools.cache(lambda: Sizes(graph))

    def keeps_rows(y: Tensor) -> bool:
        """Whether the last of three ops gives the leading axes that the first one took."""
        x = y
        for _ in range(3):
            if x not in producers:
                return False
            x = producers[x].inputs[0]
        return sizes().of(x)[:-1] == sizes().of(y)[:-1]

    def rule(node: Stock, editor: Editor) -> list[Tensor] | None:
        if node.op in BATCH_NORMS and read.isdisjoint(node.outputs[1:]):
            return _batch_norm(node, editor)
        if node.op == "BiasAdd" and node.attr("data_format") == "NCHW" and node.output.rank:
            return editor.trace(node, lambda x, b: x + _on_axis(b, x, "NCHW"), *node.inputs)
        if node.op == "AddN":
            return (
                editor.trace(node, lambda *xs: sum(xs[1:], xs[0]), *node.inputs)
                if _real(node)
                else None
            )
        if node.op in _OLD_OPS and _real(node):
            return editor.trace(node, functools.partial(_OLD_OPS[node.op], node), *node.inputs)
        if node.op.startswith("SparseSegment") and "Grad" not in node.op:
            return _rows_first(node, editor)
        if node.op == "Conv":
            return _general_conv(node, editor)
        if node.op == "Conv2D":
            return _pointwise_1d(node, editor)
        if node.op in ("Select", "SelectV2"):
            return _leak(node, editor)
        return _tensordot(node, editor, keeps_rows) if node.op == "Reshape" else None

    return rewrite(graph, Stock, rule)


def _real(node: Stock) -> bool:
    return bool(node.output.dtype == tf.float32)


def _rows_first(node: Stock, editor: Editor) -> list[Tensor] | None:
    """A bag of embeddings that reads its table directly gathers its rows first."""
    if node.inputs[0].value is None or node.inputs[1].rank != 1:
        return None

    def combine(table: tf.Tensor, indexes: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
        rows = tf.raw_ops.GatherV2(params=table, indices=indexes, axis=0)
        return node.apply(rows, tf.range(tf.size(indexes, indexes.dtype)), *rest)

    return editor.trace(node, combine, *node.inputs)


def _on_axis(vector: tf.Tensor, x: tf.Tensor, data_format: str) -> tf.Tensor:
    trailing = x.shape.rank - 2 if data_format.startswith("NC") else 0
    return tf.reshape(vector, [-1] + [1] * trailing)


def _batch_norm(node: Stock, editor: Editor) -> list[Tensor] | None:
    if node.attr("is_training") or not _real(node) or not node.inputs[0].rank:
        return None

    def normalize(x: tf.Tensor, *vectors: tf.Tensor) -> tf.Tensor:
        gamma, beta, mean, variance = (_on_axis(v, x, node.attr("data_format")) for v in vectors)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, node.attr("epsilon"))

    return editor.trace(node, normalize, *node.inputs) + node.outputs[1:]


def _general_conv(node: Stock, editor: Editor) -> list[Tensor] | None:
    if node.inputs[0].rank != 4 or node.attr("batch_dims") != 1:
        return None
    attrs = {name: node.attr(name) for name in ("strides", "padding", "explicit_paddings")}
    attrs["dilations"] = node.attr("dilations") or [1] * 4
    attrs["data_format"] = "NHWC" if node.attr("data_format") == "CHANNELS_LAST" else "NCHW"
    return editor.trace(
        node, lambda x, w: tf.raw_ops.Conv2D(input=x, filter=w, **attrs), *node.inputs
    )


def _pointwise_1d(node: Stock, editor: Editor) -> list[Tensor] | None:
    """A Conv1D of one tap is a matrix product, and can then have a scale for each step."""
    x, weights = node.inputs[0], node.inputs[1].value
    if weights is None or weights.shape[:3] != (1, 1, x.channels) or not _real(node):
        return None
    plain = node.attr("strides") == [1] * 4 and not any(node.attr("explicit_paddings", ()))
    if not plain or node.attr("data_format") != "NHWC" or not editor.stock(x, "ExpandDims"):
        return None
    return editor.trace(node, tf.matmul, x, constant(weights[0, 0], tf.float32))


def _leak(node: Stock, editor: Editor) -> list[Tensor] | None:
    """A choice between `x` and a multiple of it by its sign has no jump, and keeps a NaN."""
    test = editor.stock(node.inputs[0], "Greater", "GreaterEqual", "Less", "LessEqual")
    if not test or not _real(node) or not np.array_equal(np.asarray(test.inputs[1].value), 0):
        return None
    above, below = node.inputs[1:][:: 1 if test.op.startswith("Greater") else -1]
    x, product = test.inputs[0], editor.stock(below, "Mul")
    slopes = [t for t in product.inputs if t is not x] if product else []
    if above is not x or len(slopes) != 1 or slopes[0].value is None:
        return None
    if not np.isfinite(slopes[0].value).all():
        return None
    return editor.trace(node, lambda x, a: tf.maximum(x, 0) + a * tf.minimum(x, 0), x, *slopes)


def _tensordot(
    node: Stock, editor: Editor, keeps_rows: Callable[[Tensor], bool]
) -> list[Tensor] | None:
    """A Dense layer of higher rank flattens its input, multiplies, and restores the axes."""
    product = editor.stock(node.inputs[0], "MatMul")
    if not product or product.attr("transpose_a") or product.attr("transpose_b"):
        return None
    flatten, weights = editor.stock(product.inputs[0], "Reshape"), product.inputs[1]
    if not flatten or weights.value is None or not editor.read_once(product.output):
        return None
    x = flatten.inputs[0]
    if not x.rank or x.rank < 3 or x.channels != len(weights.value):
        return None
    if not keeps_rows(node.output):
        return None
    return editor.trace(node, lambda x, w: tf.raw_ops.BatchMatMulV2(x=x, y=w), x, weights)
