"""The ops that only move or select elements, and so can run on codes as they are."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Graph, Node, Tensor, constant
from tf_octet.ir.stock import WHOLE_AXIS, Stock
from tf_octet.operators.base import Lowering, Operator, Route

# In these ops an element's channel stays the same modulo both channel counts.
_CYCLIC = ("Reshape", "Squeeze", "ExpandDims", "Tile", "DepthToSpace", "SpaceToDepth")
_OTHERS = ("Pad", "MirrorPad", "Transpose", "Slice", "StridedSlice", "ReverseV2", "GatherV2", "Max")
MOVES = (*_CYCLIC, *_OTHERS, "EnsureShape", "ResizeNearestNeighbor", "ConcatV2", "Split", "SplitV")


@dataclasses.dataclass(eq=False, kw_only=True)
class Move(Operator, Stock):
    """A stock op that is one of these."""

    def coded_inputs(self) -> list[Tensor]:
        return moved_inputs(self)

    def routes(self) -> list[Route]:
        return routes(self)

    def lower(self, lowering: Lowering) -> Node:
        inputs = [lowering.codes(t) if t.dtype == tf.float32 else t for t in self.inputs]
        outputs = list(map(lowering.write, self.outputs))
        if self.op == "MirrorPad" and self.inputs[1].value is not None:
            return self.call(self._mirror, inputs[:1], outputs[0])
        if self._strides():
            return self.call(self._stride, inputs[:1], outputs[0])
        if self.op == "Pad":
            inputs.append(constant(lowering.encoding(self.output).zero_point, tf.uint8))
        retyped = self.with_attrs(**{"Tparams" if self.op == "GatherV2" else "T": tf.uint8})
        op = "PadV2" if self.op == "Pad" else self.op
        return dataclasses.replace(retyped, op=op, inputs=inputs, outputs=outputs)

    def lower_float(self, lowering: Lowering) -> Node:
        if self._strides():
            return self.call(self._stride, [lowering.real(self.inputs[0])], self.output)
        return super().lower_float(lowering)

    def _strides(self) -> bool:
        return self.op == "StridedSlice" and any(map(_has_stride, self.slices() or ()))

    def _stride(self, x: tf.Tensor) -> tf.Tensor:
        return strided_by_gathers(x, self.slices() or [])

    def _mirror(self, x: tf.Tensor) -> tf.Tensor:
        """The stock op locates each element by itself, where a gather copies whole runs."""
        for axis, pads in reversed(list(enumerate(np.asarray(self.inputs[1].value)))):
            if pads.any():
                places = tf.range(x.shape[axis] or tf.shape(x)[axis])
                x = tf.gather(x, tf.pad(places, [pads.tolist()], self.attr("mode")), axis=axis)
        return x


def strided_by_gathers(x: tf.Tensor, index: Sequence[slice | int | None]) -> tf.Tensor:
    """`x[index]`. With any stride but 1, the stock slice takes up to 20 times as long."""
    rest = tuple(WHOLE_AXIS if _has_stride(each) else each for each in index)
    if any(each != WHOLE_AXIS for each in rest):
        x = x[rest]
    for axis, each in enumerate(each for each in index if not isinstance(each, int)):
        if _has_stride(each):
            x = tf.gather(x, tf.range(x.shape[axis] or tf.shape(x)[axis])[each], axis=axis)
    return x


def _has_stride(entry: slice | int | None) -> bool:
    return isinstance(entry, slice) and entry.step != 1


def recognize_moves(graph: Graph) -> Graph:
    """Comes last, since other passes add such ops."""
    nodes = [Move(**vars(node)) if moved_inputs(node) else node for node in graph.nodes]
    return Graph(nodes, graph.inputs, graph.outputs)


def moved_inputs(node: Node) -> list[Tensor]:
    """The inputs whose elements `node` passes on, which are none unless it is a movement."""
    if not isinstance(node, Stock) or node.op not in MOVES or node.output.dtype != tf.float32:
        return []
    if node.attr("data_format", "NHWC") != "NHWC":
        return []
    moved = [tensor for tensor in node.inputs if tensor.dtype == tf.float32]
    return moved if all(tensor.rank for tensor in moved + node.outputs) else []


def routes(node: Stock) -> list[Route]:
    """Says where a movement takes each channel."""
    sources = moved_inputs(node)
    pairs = [(source, target) for source in sources for target in node.outputs]
    if not pairs or not all(tensor.channels for tensor in sources + node.outputs):
        return [Route(*pair) for pair in pairs]
    if len(pairs) > 1:
        return _join_routes(node, sources)
    source, target = pairs[0]
    m, n = source.channels or 0, target.channels or 0
    if node.op in _CYCLIC:
        walk = np.arange(m + n - math.gcd(m, n))
        return [Route(source, target, walk % m, walk % n)]
    if m == n and _keeps_last_axis(node, source):
        return [Route(source, target, np.arange(m), np.arange(m))]
    return [Route(source, target)]


def _join_routes(node: Stock, sources: list[Tensor]) -> list[Route]:
    """For concatenation and splitting, which relate one whole to its parts."""
    joins = node.op == "ConcatV2"
    whole, parts = (node.output, sources) if joins else (sources[0], node.outputs)
    axis = node.inputs[0 if node.op == "Split" else -1].value
    result, start = [], 0
    for part in parts:
        inner = np.arange(part.channels or 0)
        shared = inner + start if axis is not None and _is_last(axis, whole) else inner
        start += len(inner)
        route = Route(part, whole, inner, shared) if joins else Route(whole, part, shared, inner)
        result.append(route if axis is not None else Route(route.source, route.target))
    return result


def _keeps_last_axis(node: Stock, source: Tensor) -> bool:
    """For an op whose input and output have equally many channels."""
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
