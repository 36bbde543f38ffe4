"""The ops that only move or select elements, and so can run on codes as they are."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators.pooling import MaxPool

# In these ops an element's channel stays the same modulo both channel counts.
_CYCLIC = ("Reshape", "Squeeze", "ExpandDims", "Tile", "DepthToSpace", "SpaceToDepth")
_OTHERS = ("Pad", "MirrorPad", "Transpose", "Slice", "StridedSlice", "ReverseV2", "GatherV2", "Max")
_MOVES = (*_CYCLIC, *_OTHERS, "EnsureShape", "ResizeNearestNeighbor", "ConcatV2", "Split", "SplitV")


class Route(NamedTuple):
    """Elements of channel `source_channels[i]` can end up in channel `target_channels[i]`.

    Without the two arrays, any channel can end up in any other.
    """

    source: Tensor
    target: Tensor
    source_channels: Array | None = None
    target_channels: Array | None = None


def moved_inputs(node: Node) -> list[Tensor]:
    """The inputs whose elements `node` passes on, which are none unless it is a movement."""
    if isinstance(node, MaxPool):
        return node.inputs
    if not isinstance(node, Stock) or node.op not in _MOVES or node.output.dtype != tf.float32:
        return []
    if node.attr("data_format", "NHWC") != "NHWC":
        return []
    moved = [tensor for tensor in node.inputs if tensor.dtype == tf.float32]
    return moved if all(tensor.rank for tensor in moved + node.outputs) else []


def routes(node: Node) -> list[Route]:
    """Says where a movement takes each channel."""
    sources = moved_inputs(node)
    pairs = [(source, target) for source in sources for target in node.outputs]
    if not pairs or not all(tensor.channels for tensor in sources + node.outputs):
        return [Route(*pair) for pair in pairs]
    if len(pairs) > 1 and isinstance(node, Stock):
        return _join_routes(node, sources)
    source, target = pairs[0]
    m, n = source.channels or 0, target.channels or 0
    if isinstance(node, Stock) and node.op in _CYCLIC:
        walk = np.arange(m + n - math.gcd(m, n))
        return [Route(source, target, walk % m, walk % n)]
    if m == n and (isinstance(node, MaxPool) or _keeps_last_axis(node, source)):
        return [Route(source, target, np.arange(m), np.arange(m))]
    return [Route(source, target)]


def _join_routes(node: Stock, sources: list[Tensor]) -> list[Route]:
    """For concatenation and splitting, which relate one whole to its parts."""
    joins = node.op == "ConcatV2"
    whole, parts = (node.output, sources) if joins else (sources[0], node.outputs)
    axis = node.inputs[0 if node.op == "Split" else -1].value
    result, start = [], 0
    for part in parts:
        own = np.arange(part.channels or 0)
        shared = own + start if axis is not None and _is_last(axis, whole) else own
        start += len(own)
        route = Route(part, whole, own, shared) if joins else Route(whole, part, shared, own)
        result.append(route if axis is not None else Route(route.source, route.target))
    return result


def _keeps_last_axis(node: Node, source: Tensor) -> bool:
    """For a stock op whose input and output have equally many channels."""
    assert isinstance(node, Stock)
    if node.op == "StridedSlice":
        strides = node.inputs[3].value
        indexes = node.attr("shrink_axis_mask") or node.attr("new_axis_mask")
        return not indexes and strides is not None and bool((strides > 0).all())
    if node.op in ("Transpose", "ReverseV2", "GatherV2", "Max"):
        axes = node.inputs[-1].value
        if axes is None:
            return False
        return _is_last(axes[-1], source) if node.op == "Transpose" else not _is_last(axes, source)
    return True


def _is_last(axes: Array, tensor: Tensor) -> bool:
    return bool(np.isin(axes, (-1, (tensor.rank or 0) - 1)).any())
