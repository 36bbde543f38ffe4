"""Rewrites a transposed convolution as a plain one, a shuffle and a crop.

With stride s, each of the s positions within a step sees its own every s-th tap of the kernel. So
one convolution with s times the channels, on each axis, computes them all side by side.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_octet.graph.editor import Editor, rewrite
from tf_octet.graph.ir import Array, Graph, Tensor, constant
from tf_octet.graph.stock import Stock


def untranspose(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _rule)


def _rule(node: Stock, editor: Editor) -> list[Tensor] | None:
    if node.op != "Conv2DBackpropInput" or node.float_reason or node.output.dtype != tf.float32:
        return None
    sizes, kernel, x = node.inputs
    if kernel.value is None or node.attr("padding") == "EXPLICIT" or sizes.shape != (4,):
        return None
    grouped = node.output.channels not in (None, kernel.value.shape[2])
    if grouped or node.attr("dilations") != [1] * 4 or x.rank != 4:
        return None
    strides, ksize = np.array(node.attr("strides")[1:3]), np.array(kernel.value.shape[:2])
    same, channels = node.attr("padding") == "SAME", kernel.value.shape[2]
    wanted = (node.output.shape or (None,) * 4)[1:3]

    def convolve(sizes: tf.Tensor, weights: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        size = sizes[1:3] if None in wanted else np.array(wanted)
        start = (((size - 1) // strides) * strides + ksize - size) * same
        start = (start + abs(start)) // 4  # Half of it if it is positive, for arrays and tensors.
        before = np.array(weights.shape[:2]) - 1
        # "VALID" can ask for rows past the last tap. They hold only the bias.
        after = before + (not same)
        if None not in (*wanted, *x.shape[1:3]):
            after = np.maximum(-(-(start + size) // strides) - x.shape[1:3].as_list(), 0)
        pads = [[0, 0], *np.stack([before, after], 1).tolist(), [0, 0]]
        y = _shuffle(tf.nn.conv2d(x, weights, 1, pads), strides, channels)
        if None not in wanted and y.shape[1:3] == wanted and not start.any():
            return y
        begin, size = (tf.cast(pair, tf.int32) for pair in (start, size))
        return tf.slice(y, [0, begin[0], begin[1], 0], [-1, size[0], size[1], channels])

    weights = constant(_side_by_side(kernel.value, strides), tf.float32, kernel.name)
    return editor.trace(node, convolve, sizes, weights, x)


def _side_by_side(kernel: Array, strides: Array) -> Array:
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
