"""Runs channels-first models as channels-last.

Each channels-first op gets a transpose on either side. The one after it is then pushed on through
the following ops, until it cancels against the next one or reaches an output.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Node, Tensor, constant
from tf_octet.ir.stock import ELEMENTWISE, Stock
from tf_octet.ops import Ops

# The position of the image among the inputs of ops that have a data format.
_IMAGE_INPUT = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"), 0),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), 0),
    "Conv2DBackpropInput": 2,
}
_FORMATS = {4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


@dataclasses.dataclass(eq=False, kw_only=True)
class PermuteVector(Node):
    """Reorders a shape or a table of paddings that is only known at run time."""

    source: str
    target: str

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        permute = Ops.create().nn.data_format_vec_permute
        return [permute(inputs[0], src_format=self.source, dst_format=self.target).y]


def channels_last(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _rule)


def _to_first(rank: int) -> list[int]:
    """Axis `i` of a channels-first tensor is axis `_to_first(rank)[i]` of the channels-last one."""
    return [0, rank - 1, *range(1, rank - 1)]


def _to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


class _Mover:
    """Builds the channels-last form of one node."""

    def __init__(self, node: Stock, editor: Editor) -> None:
        self.node = node
        self.editor = editor

    def behind(self, tensor: Tensor) -> Tensor | None:
        """The channels-last tensor of which `tensor` is the channels-first transpose."""
        transpose = self.editor.stock(tensor, "Transpose")
        order = transpose.inputs[1].value if transpose else None
        if transpose and order is not None and len(order) > 2:
            return transpose.inputs[0] if order.tolist() == _to_first(len(order)) else None
        return None

    def transpose(self, tensor: Tensor, order: list[int]) -> Tensor:
        return self.emit(lambda x: tf.transpose(x, order), tensor)

    def last(self, tensor: Tensor, rank: int) -> Tensor:
        if tensor.value is not None:
            value = tensor.value[(None,) * (rank - tensor.value.ndim)].transpose(_to_last(rank))
            return constant(value, tensor.dtype) if tensor.rank else tensor
        return self.behind(tensor) or self.transpose(tensor, _to_last(rank))

    def first(self, tensor: Tensor) -> Tensor:
        rank = tensor.rank or 0
        return self.transpose(tensor, _to_first(rank)) if rank > 2 else tensor

    def emit(self, function: Callable[..., object], *inputs: Tensor) -> Tensor:
        return self.editor.trace(self.node, function, *inputs)[0]

    def permute(self, vector: Tensor, source: str, target: str) -> Tensor:
        if vector.value is not None:
            return constant(vector.value[[source.index(axis) for axis in target]], vector.dtype)
        fields = {"outputs": [vector.like()], "source": source, "target": target}
        return self.editor.build(PermuteVector, self.node, [vector], **fields)

    def again(self, inputs: Sequence[Tensor], node: Stock | None = None) -> Tensor:
        """Applies the op to channels-last inputs, and returns its channels-first result."""
        result = self.emit((node or self.node).apply, *inputs)
        shape = self.node.output.shape
        if shape is not None and len(shape) > 2:
            result.refine(tuple(shape[axis] for axis in _to_last(len(shape))))
        return self.first(result)


def _rule(node: Stock, editor: Editor) -> Tensor | None:
    mover = _Mover(node, editor)
    if node.op in _IMAGE_INPUT and node.attr("data_format") == "NCHW":
        return _change_format(node, mover)
    if len(node.outputs) != 1 or not any(map(mover.behind, node.inputs)):
        return None
    if node.op in ELEMENTWISE or node.op == "ConcatV2":
        return _join(node, mover)
    x = mover.behind(node.inputs[0])
    if x is None or x.rank is None:
        return None
    if node.op in ("Shape", "Pad", "PadV2", "MirrorPad"):
        return _by_axis(node, mover, x, x.rank)
    if any(tensor.value is None for tensor in node.inputs[1:]):
        return None
    return _with_axes(node, mover, x, x.rank)


def _change_format(node: Stock, mover: _Mover) -> Tensor:
    attrs: dict[str, object] = {"data_format": "NHWC"}
    for name in ("strides", "dilations", "ksize", "explicit_paddings"):
        if node.attr(name):
            attrs[name] = np.reshape(node.attr(name), (4, -1))[_to_last(4)].ravel().tolist()
    inputs, image = list(node.inputs), _IMAGE_INPUT[node.op]
    inputs[image] = mover.last(inputs[image], 4)
    if image:
        inputs[0] = mover.permute(inputs[0], *_FORMATS[4])
    return mover.again(inputs, node.with_attrs(**attrs))


def _join(node: Stock, mover: _Mover) -> Tensor | None:
    """An element-wise op or a concatenation."""
    rank = node.output.rank
    data, axis = (
        (node.inputs[:-1], node.inputs[-1]) if node.op == "ConcatV2" else (node.inputs, None)
    )
    if not rank or any(t.value is None and t.rank != rank for t in data):
        return None
    if axis is not None and axis.value is None:
        return None
    inputs = [mover.last(tensor, rank) for tensor in data]
    if axis is not None:
        inputs.append(constant(np.array(_to_first(rank))[axis.value], axis.dtype))
    return mover.again(inputs)


def _by_axis(node: Stock, mover: _Mover, x: Tensor, rank: int) -> Tensor | None:
    """An op that takes or gives one entry for each axis."""
    if node.op != "Shape" and (pads := node.inputs[1].value) is not None:
        moved = constant(pads[_to_last(rank)], node.inputs[1].dtype)
        return mover.again([x, moved, *node.inputs[2:]])
    if rank not in _FORMATS:
        return None
    first, last = _FORMATS[rank]
    if node.op == "Shape":
        return mover.permute(mover.emit(node.apply, x), last, first)
    return mover.again([x, mover.permute(node.inputs[1], first, last), *node.inputs[2:]])


def _with_axes(node: Stock, mover: _Mover, x: Tensor, rank: int) -> Tensor | None:
    """An op that names axes by constants. Those that add or drop one must name spatial axes."""
    moved = np.array(_to_first(rank))
    given = node.inputs[1].value if len(node.inputs) > 1 else None
    axes = np.array(node.attr("squeeze_dims", []), int) if given is None else given
    if node.op == "Transpose":
        order = moved[axes].tolist()
        return x if order == sorted(order) else mover.transpose(x, order)
    if node.op == "ExpandDims" and (axis := axes.item() % (rank + 1)) > 1:
        return mover.again([x, constant(axis - 1, node.inputs[1].dtype)])
    if node.op not in ("Squeeze", "Mean", "Max", "Min", "Sum") or not axes.size:
        return None
    if (axes % rank < 2).any() and not node.attr("keep_dims"):
        return None
    if node.op == "Squeeze":
        return mover.again([x], node.with_attrs(squeeze_dims=moved[axes].tolist()))
    return mover.again([x, constant(moved[axes], node.inputs[1].dtype)])
