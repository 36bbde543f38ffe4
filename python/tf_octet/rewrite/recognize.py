"""Replaces stock ops by the typed nodes that have an int8 form."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators import nodes

_MAX_RANK = 8  # Of OctetAdd and OctetMul.
# A smaller table saves too little, and narrower rows are outweighed by their steps.
_SMALLEST_TABLE, _NARROWEST_TABLE = 4096, 8


def recognize(graph: Graph) -> Graph:
    def rule(node: Stock, editor: Editor) -> Tensor | None:
        if node.op not in _RULES or any(
            t.dtype != tf.float32 for t in (node.inputs[0], node.output)
        ):
            return None
        if (
            node.attr("data_format", "NHWC") != "NHWC"
            or not 0 < (node.output.rank or 0) <= _MAX_RANK
        ):
            return None
        return _RULES[node.op](node, editor)

    return rewrite(graph, Stock, rule)


def _window(node: Stock) -> nodes.Window | None:
    strides, dilations = node.attr("strides"), node.attr("dilations", [1] * 4)
    if node.inputs[0].rank != 4 or max(strides[::3] + dilations[::3]) > 1:
        return None
    pads = tuple(node.attr("explicit_paddings", [])[2:6])
    return nodes.Window(tuple(strides[1:3]), tuple(dilations[1:3]), node.attr("padding"), pads)


def _weights(node: Stock) -> Array | None:
    weights = node.inputs[1].value
    usable = weights is not None and weights.size and np.isfinite(weights).all()
    return weights if usable and node.inputs[0].rank else None


def _weighted(
    kind: type[nodes.Weighted], node: Stock, editor: Editor, weights: Array, **fields: object
) -> Tensor:
    channels = weights.shape[-1] * (weights.shape[-2] if kind is nodes.Depthwise else 1)
    fields |= {"weights": weights, "bias": np.zeros(channels, np.float32)}
    output = editor.build(kind, node, node.inputs[:1], **fields)
    _set_channels(output, channels)
    return output


def _set_channels(tensor: Tensor, channels: int) -> None:
    tensor.refine((*(tensor.shape or ())[:-1], channels))


def _conv(node: Stock, editor: Editor) -> Tensor | None:
    window, weights, channels = _window(node), _weights(node), node.inputs[0].channels
    if window is None or weights is None:
        return None
    if node.op == "DepthwiseConv2dNative":
        _set_channels(node.inputs[0], weights.shape[2])
        return _weighted(nodes.Depthwise, node, editor, weights, window=window)
    if not channels:
        return None  # The number of groups would be a guess.
    groups = channels // weights.shape[2]
    if groups == channels > 1 and window.strides[0] == window.strides[1]:
        weights = weights.reshape(*weights.shape[:2], channels, -1)
        return _weighted(nodes.Depthwise, node, editor, weights, window=window)
    return _weighted(nodes.Conv, node, editor, weights, window=window, groups=groups)


def _matmul(node: Stock, editor: Editor) -> Tensor | None:
    weights = _weights(node)
    if weights is None or weights.ndim != 2 or node.attr("transpose_a") or node.attr("adj_x"):
        return None
    if node.attr("transpose_b") or node.attr("adj_y"):
        weights = np.ascontiguousarray(weights.T)
    _set_channels(node.inputs[0], len(weights))
    return _weighted(nodes.MatMul, node, editor, weights)


def _embedding(node: Stock, editor: Editor) -> Tensor | None:
    table, axis = node.inputs[0].value, node.inputs[2].value
    if table is None or table.ndim != 2 or axis not in (0, -2) or node.attr("batch_dims"):
        return None
    large = table.size >= _SMALLEST_TABLE and table.shape[1] >= _NARROWEST_TABLE
    usable = large and np.isfinite(table).all()
    return editor.build(nodes.Embedding, node, node.inputs[:2]) if usable else None


def _pool(node: Stock, editor: Editor) -> Tensor | None:
    window, ksize = _window(node), node.attr("ksize")
    if window is None or max(ksize[::3]) > 1:
        return None
    kind = nodes.MaxPool if node.op == "MaxPool" else nodes.AvgPool
    return editor.build(kind, node, node.inputs, ksize=tuple(ksize[1:3]), window=window)


def _mean(node: Stock, editor: Editor) -> Tensor | None:
    x, axes = node.inputs[0], node.inputs[1].value
    if x.shape is None or x.rank not in (3, 4) or axes is None or not x.channels:
        return None
    spatial = list(range(1, len(x.shape) - 1))
    if sorted(np.ravel(axes) % len(x.shape)) != spatial:
        return None
    pooled = x.like(name=node.output.name, shape=(x.shape[0], x.channels))
    if x.rank == 3:
        [x] = editor.trace(node, lambda x: tf.expand_dims(x, 1), x)
    editor.build(nodes.GlobalAvgPool, node, [x], outputs=[pooled])
    if not node.attr("keep_dims"):
        return pooled
    shape = [-1, *[1] * len(spatial), x.channels]
    return editor.trace(node, lambda y: tf.reshape(y, shape), pooled)[0]


def _arithmetic(node: Stock, editor: Editor) -> Tensor | None:
    varying = [tensor for tensor in node.inputs if tensor.value is None]
    if not varying or not all(tensor.rank for tensor in varying):
        return None
    if node.op == "Neg":
        return editor.build(nodes.Affine, node, varying, scale=np.array(-1, np.float32))
    return _with_constant(node, editor) if len(varying) == 1 else _of_two(node, editor)


def _with_constant(node: Stock, editor: Editor) -> Tensor | None:
    leads = node.inputs[0].value is None
    x, other = node.inputs if leads else node.inputs[::-1]
    assert other.value is not None
    vector = other.value.reshape(() if other.value.size == 1 else -1)
    if x.rank != node.output.rank or (
        vector.ndim and not vector.size == other.channels == x.channels
    ):
        return None
    one = np.array(1, np.float32)
    if node.op == "Sub":
        fields = {"bias": -vector} if leads else {"scale": -one, "bias": vector}
    elif node.op == "RealDiv":
        if not leads or not vector.all():
            return None
        fields = {"scale": one / vector}
    else:
        fields = {"scale" if node.op == "Mul" else "bias": vector}
    if not all(np.isfinite(value).all() for value in fields.values()):
        return None
    return editor.build(nodes.Affine, node, [x], **fields)


def _of_two(node: Stock, editor: Editor) -> Tensor | None:
    if node.op == "RealDiv":
        return None
    # The larger operand leads, because it is the one that is always read as codes.
    inputs = sorted(node.inputs, key=lambda t: (-(t.rank or 0), (t.shape or ()).count(1)))
    if node.op == "Mul":
        return editor.build(nodes.Mul, node, inputs)
    signs = np.array([1, -1 if node.op == "Sub" else 1], np.float32)
    first, second = signs if inputs[0] is node.inputs[0] else signs[::-1]
    fields = {"scale": np.array(first), "residual_scale": np.array(second)}
    return editor.build(nodes.Affine, node, inputs, has_residual=True, **fields)


_RULES: dict[str, Callable[[Stock, Editor], Tensor | None]] = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), _conv),
    **dict.fromkeys(("MatMul", "BatchMatMulV2", "BatchMatMulV3"), _matmul),
    **dict.fromkeys(("MaxPool", "AvgPool"), _pool),
    **dict.fromkeys(("Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg"), _arithmetic),
    "Mean": _mean,
    "GatherV2": _embedding,
}
