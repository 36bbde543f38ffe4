"""Finds dilated convolutions, which TensorFlow writes between SpaceToBatchND and BatchToSpaceND."""

from __future__ import annotations

import functools
import random

import numpy as np
import tensorflow as tf

from tf_octet.ir import sizes
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.ir.stock import Stock


def dilate(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _rule)


def _rule(node: Stock, editor: Editor) -> list[Tensor] | None:
    if node.op != "BatchToSpaceND":
        return None
    squeeze = editor.stock(node.inputs[0], "Squeeze")
    conv = editor.stock((squeeze or node).inputs[0], "Conv2D", "DepthwiseConv2dNative")
    if not conv or conv.attr("padding") != "VALID":
        return None
    expand = editor.stock(conv.inputs[0], "ExpandDims")
    spread = editor.stock((expand or conv).inputs[0], "SpaceToBatchND")
    if not spread or max(conv.attr("strides") + conv.attr("dilations")) > 1:
        return None
    x, block, pads = spread.inputs[0], spread.inputs[1].value, _padding(spread, node, editor)
    if block is None or pads is None or not np.array_equal(block, node.inputs[1].value):  # type: ignore[arg-type]
        return None
    dilations = [1, *block.tolist()] + [1] * ((x.rank or 0) - 1 - len(block))
    paddings = [[0, 0], *pads.tolist()] + [[0, 0]] * (len(dilations) - 1 - len(block))
    axis = _added_axis(expand, squeeze)
    if axis is not None:
        dilations.insert(axis, 1)
    channel = conv.attr("data_format").index("C")
    if (axis is None and (expand or squeeze)) or len(dilations) != 4 or dilations[channel] != 1:
        return None

    def dilated(x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        x = tf.pad(x, paddings)
        x = x if axis is None else tf.expand_dims(x, axis)
        [y] = conv.with_attrs(dilations=dilations).apply(x, weights)
        return y if axis is None else tf.squeeze(y, axis)

    return editor.trace(conv, dilated, x, conv.inputs[1])


def _added_axis(expand: Stock | None, squeeze: Stock | None) -> int | None:
    """The axis that a 1-D convolution adds before its 2-D op and removes after it."""
    if not (expand and squeeze) or expand.inputs[1].value is None:
        return None
    axis = int(expand.inputs[1].value.item()) % 4
    return axis if axis and [a % 4 for a in squeeze.attr("squeeze_dims")] == [axis] else None


def _padding(spread: Stock, gather: Stock, editor: Editor) -> Array | None:
    """The convolution's own padding: what is added and not cropped, if no shape changes it.

    What rounds a size up to whole blocks is in both. As in `ir/sizes.py`, a random number stands
    for it, which cancels only if it does so for every value.
    """
    source = random.Random(0)

    @functools.cache
    def value(tensor: Tensor) -> Array | None:
        if tensor.value is not None:
            return sizes.small_constant(tensor)
        if tensor.shape is None or None in tensor.shape or not tensor.dtype.is_integer:
            return None
        node = editor.stock(tensor, "Add", "AddV2", "Sub", "Pack", "StridedSlice")
        inputs = [each for each in map(value, node.inputs if node else ()) if each is not None]
        if node and len(inputs) == len(node.inputs):
            if node.op in ("Add", "AddV2", "Sub"):
                return np.asarray(inputs[0] + inputs[1] * (-1 if node.op == "Sub" else 1), object)
            if results := sizes.evaluate(node, inputs):
                return results[0]
        shape = [n or 0 for n in tensor.shape]
        return np.reshape(
            np.array([sizes.stand_in(source) for _ in np.ndindex(*shape)], object), shape
        )

    added, cropped = value(spread.inputs[2]), value(gather.inputs[2])
    if added is None or cropped is None or not spread.inputs[0].rank:
        return None
    pads: Array = added - cropped
    return pads.astype(np.int64) if pads.min() >= 0 and pads.max() < 2**31 else None
