"""Rewrites a transposed convolution as a plain one, a shuffle and a crop.

With stride s, each of the s positions within a stride sees its own every s-th tap of the kernel. So
one convolution with s times the channels, on each axis, computes them all side by side.
"""

from __future__ import annotations

import functools

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Array, Graph, Tensor, constant
from tf_octet.ir.stock import Stock


def untranspose(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _rule)


def _rule(node: Stock, editor: Editor) -> list[Tensor] | None:
    if node.op != "Conv2DBackpropInput" or node.output.dtype != tf.float32:
        return None
    sizes, kernel, x = node.inputs
    if kernel.value is None or node.attr("padding") == "EXPLICIT" or sizes.shape != (4,):
        return None
    if x.rank != 4 or node.output.channels not in (None, kernel.value.shape[2]):
        return None
    taps = _dilated(kernel.value, node.attr("dilations")[1:3])
    weights = constant(_side_by_side(taps, node.attr("strides")[1:3]), tf.float32, kernel.name)
    return editor.trace(node, functools.partial(_convolve, node, taps.shape), sizes, weights, x)


def _convolve(
    node: Stock, kernel: tuple[int, ...], sizes: tf.Tensor, weights: tf.Tensor, x: tf.Tensor
) -> tf.Tensor:
    """`size` and `start` are arrays if the output's size is static, and tensors otherwise."""
    strides, same = np.array(node.attr("strides")[1:3]), node.attr("padding") == "SAME"
    wanted = (node.output.shape or (None,) * 4)[1:3]
    size = sizes[1:3] if None in wanted else np.array(wanted)
    excess = (((size - 1) // strides) * strides + kernel[:2] - size) * same
    start = (excess + abs(excess)) // 4  # Half of the excess, if there is any.
    before = np.array(weights.shape[:2]) - 1
    after = before + (not same)  # "VALID" can ask for rows past the last tap.
    if None not in (*wanted, *x.shape[1:3]):
        after = np.maximum(-(-(start + size) // strides) - x.shape[1:3].as_list(), 0)
    pads = [[0, 0], *np.stack([before, after], 1).tolist(), [0, 0]]
    y = _shuffle(tf.nn.conv2d(x, weights, 1, pads), strides, kernel[2])
    if None not in wanted and y.shape[1:3] == wanted and not start.any():
        return y
    begin, size = (tf.cast(pair, tf.int32) for pair in (start, size))
    return tf.slice(y, [0, begin[0], begin[1], 0], [-1, size[0], size[1], kernel[2]])


def _dilated(kernel: Array, rates: list[int]) -> Array:
    """Puts zeros between the taps."""
    sides = [(n - 1) * rate + 1 for n, rate in zip(kernel.shape, rates, strict=False)]
    result = np.zeros((*sides, *kernel.shape[2:]), kernel.dtype)
    result[:: rates[0], :: rates[1]] = kernel
    return result


def _side_by_side(kernel: Array, strides: list[int]) -> Array:
    """`[kh, kw, out, in]` to `[taps down, taps across, in, sh * sw * out]`."""
    (sh, sw), (out, in_) = strides, kernel.shape[2:]
    kernel = np.pad(
        kernel, [(0, -kernel.shape[0] % sh), (0, -kernel.shape[1] % sw), (0, 0), (0, 0)]
    )
    taps = kernel.reshape(len(kernel) // sh, sh, -1, sw, out, in_)[::-1, :, ::-1]
    return taps.transpose(0, 2, 5, 1, 3, 4).reshape(len(taps), -1, in_, sh * sw * out)


def _shuffle(y: tf.Tensor, strides: Array, channels: int) -> tf.Tensor:
    sh, sw = strides.tolist()
    if sh == sw:
        return tf.nn.depth_to_space(y, sh) if sh > 1 else y
    height, width = (y.shape[axis] or tf.shape(y)[axis] for axis in (1, 2))
    if sh > 1:
        y = tf.transpose(tf.reshape(y, [-1, height, width, sh, sw * channels]), [0, 1, 3, 2, 4])
    return tf.reshape(y, [-1, height * sh, width * sw, channels])
