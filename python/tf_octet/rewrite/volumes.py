"""Rewrites 3-D convolutions and pools as 2-D ones, with each slice of a volume as an image."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.stock import Stock


def flatten_volumes(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _rule)


def _rule(node: Stock, editor: Editor) -> list[Tensor] | None:
    if node.op not in ("Conv3D", "MaxPool3D", "AvgPool3D", "Mean"):
        return None
    x = node.inputs[0]
    if x.rank != 5 or not x.channels or x.dtype != tf.float32:
        return None
    if node.op == "Mean":
        axes = node.inputs[1].value
        whole = axes is not None and sorted(np.ravel(axes) % 5) == [1, 2, 3]
        return editor.trace(node, functools.partial(_average, node), x) if whole else None
    steps = [node.attr(name, [1] * 5) for name in ("strides", "dilations", "ksize")]
    if node.attr("data_format") != "NDHWC" or any(max(each[::4]) > 1 for each in steps):
        return None
    if node.op != "Conv3D":
        return editor.trace(node, functools.partial(_pool, node), x)
    kernel = node.inputs[1].value
    if kernel is None or kernel.shape[3] != x.channels:
        return None
    return editor.trace(node, functools.partial(_convolve, node), *node.inputs)


def _sizes(x: tf.Tensor) -> list[Any]:
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _slid(node: Stock, axis: int, size: Any, taps: int) -> tuple[Any, Any]:
    """The outputs along an axis of the volume, and the padding on both its sides together."""
    stride, reach = node.attr("strides")[axis], (taps - 1) * node.attr("dilations", [1] * 5)[axis]
    if node.attr("padding") != "SAME":
        return (size - reach - 1) // stride + 1, 0
    if stride == 1:
        return size, reach
    excess = reach - (size - 1) % stride
    return (size - 1) // stride + 1, (excess + abs(excess)) // 2


def _convolve(node: Stock, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """The slices under the kernel lie side by side, as the channels of one image."""
    (batch, *sides, channels), (*taps, _, outputs) = _sizes(x), kernel.shape
    (depth, padding), (height, _), (width, _) = map(
        functools.partial(_slid, node), (1, 2, 3), sides, taps
    )
    strides, dilations = node.attr("strides"), node.attr("dilations")
    if tf.is_tensor(padding) or padding:
        x = tf.pad(x, [(0, 0), (padding // 2, padding - padding // 2), (0, 0), (0, 0), (0, 0)])
    reach = (taps[0] - 1) * dilations[1]
    if reach or strides[1] > 1:
        starts = range(0, reach + 1, dilations[1])
        x = tf.concat([x[:, start : start - reach or None : strides[1]] for start in starts], -1)
    images = tf.reshape(x, [batch * depth, *sides[1:], taps[0] * channels])
    filters = tf.reshape(tf.transpose(kernel, (1, 2, 0, 3, 4)), (*taps[1:], -1, outputs))
    y = tf.nn.conv2d(images, filters, strides[2:4], node.attr("padding"), dilations=dilations[2:4])
    return tf.reshape(y, [batch, depth, height, width, outputs])


def _pool(node: Stock, x: tf.Tensor) -> tf.Tensor:
    """Pools each slice, and then across the slices."""
    (batch, *sides, channels), taps, strides = _sizes(x), node.attr("ksize"), node.attr("strides")
    depth, height, width = (_slid(node, axis, sides[axis - 1], taps[axis])[0] for axis in (1, 2, 3))
    pool = tf.nn.max_pool2d if node.op == "MaxPool3D" else tf.nn.avg_pool2d
    y = tf.reshape(x, [batch * sides[0], *sides[1:], channels])
    y = pool(y, taps[2:4], strides[2:4], node.attr("padding"))
    if max(taps[1], strides[1]) > 1:
        y = tf.reshape(y, [batch, sides[0], height * width, channels])
        y = pool(y, [taps[1], 1], [strides[1], 1], node.attr("padding"))
    return tf.reshape(y, [batch, depth, height, width, channels])


def _average(node: Stock, x: tf.Tensor) -> tf.Tensor:
    batch, depth, height, width, channels = _sizes(x)
    y = tf.reduce_mean(tf.reshape(x, [batch, depth * height, width, channels]), (1, 2))
    return tf.reshape(y, [batch, 1, 1, 1, channels]) if node.attr("keep_dims") else y
