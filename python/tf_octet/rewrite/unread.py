"""Leaves out the tokens and the pixels that nothing reads.

A classifier keeps one token of its last layer, and a 1 x 1 convolution with strides skips most
pixels. Such a selection moves up through the nodes that treat each position by itself. It ends in
the queries of an attention or in the strides of a filter, or else as a node of its own.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Node, Tensor, constant
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators import Attention
from tf_octet.operators.base import works_by_row
from tf_octet.operators.pooling import Subsample
from tf_octet.operators.weighted import Filter
from tf_octet.operators.window import Window


class _Token(NamedTuple):
    """One place along the axis before the channels. A negative one counts from the end."""

    place: int

    @property
    def slices(self) -> tuple[slice, ...]:
        return (slice(self.place, self.place + 1 or None),)


class _Pixels(NamedTuple):
    """Every n-th row and column, from the first."""

    strides: tuple[int, ...]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, stride) for stride in self.strides)


_Part = _Token | _Pixels
# For each input of a node, the part that it reads. None is the whole.
_Reads = list[_Part | None]


def skip_unread(graph: Graph) -> Graph:
    return rewrite(graph, Node, _Skipping(graph).rule)


class _Skipping:
    """Finds from the last node back what is read of each tensor, then rebuilds from the first."""

    def __init__(self, graph: Graph) -> None:
        sizes = Sizes(graph)
        # The part of a tensor that all its readers read, if they agree.
        wanted: dict[Tensor, _Part | None] = dict.fromkeys(graph.outputs)
        # By a node's output: the part that it can be held to, and what it then reads.
        self._plans: dict[Tensor, tuple[_Part | None, _Reads]] = {}
        self._parts: dict[tuple[Tensor, _Part | None], Tensor] = {}
        self._shrunk: set[Tensor] = set()  # Those of which only a part is computed.
        for node in reversed(graph.nodes):
            reads: _Reads = [None] * len(node.inputs)
            if len(node.outputs) == 1:
                part = wanted.get(node.output)
                fewer = part and _reads_for(node, part, sizes)
                if fewer:
                    reads = fewer
                elif selection := _selection(node):
                    reads[0] = selection
                self._plans[node.output] = (part if fewer else None, reads)
            for tensor, read in zip(node.inputs, reads, strict=True):
                wanted[tensor] = read if wanted.get(tensor, read) == read else None

    def rule(self, node: Node, editor: Editor) -> Tensor | None:
        if len(node.outputs) != 1:
            return None
        part, reads = self._plans[node.output]
        # Only a layer saves enough to pay for the nodes that select.
        if self._shrunk.isdisjoint(node.inputs) and not (part and _is_layer(node)):
            return None
        changes: dict[str, Any] = {}
        if isinstance(node, Filter) and node.inputs[0] in self._shrunk:
            changes["window"] = Window()  # An earlier layer has taken over its strides.
        elif isinstance(node, Filter):
            changes["window"], reads = _strided(node, part), [None, *reads[1:]]
        inputs = [self._of(*pair, node, editor) for pair in zip(node.inputs, reads, strict=True)]
        if part is None:
            return editor.copy(node, inputs=_from_first(node, inputs), **changes)
        outputs = [_like_part(node.output, part)]
        self._parts[node.output, part] = editor.copy(
            node, inputs=inputs, outputs=outputs, **changes
        )
        self._shrunk.add(node.output)
        return None  # Nothing reads the whole any more, so its node is dropped.

    def _of(self, tensor: Tensor, part: _Part | None, reader: Node, editor: Editor) -> Tensor:
        if part and (tensor, part) not in self._parts:
            self._parts[tensor, part] = _select(tensor, part, reader, editor)
        return self._parts[tensor, part] if part else tensor


def _is_layer(node: Node) -> bool:
    return node.has_weights or isinstance(node, Attention)


def _reads_for(node: Node, part: _Part, sizes: Sizes) -> _Reads | None:
    """What a node reads for a part of its output. None if it cannot compute that alone."""
    if isinstance(node, Filter):
        window = _strided(node, part)
        return [_skipped_by(node, window), *[part] * node.has_residual] if window else None
    by_row = works_by_row(node)
    if not by_row and not (isinstance(node, Attention) and isinstance(part, _Token)):
        return None
    axes = slice(-1 - len(part.slices), -1)
    reads: _Reads = []
    for index, tensor in enumerate(node.inputs):
        sides = sizes.of(tensor)[axes]
        if tensor.shape is None:
            return None
        if not by_row and index in (1, 2):  # The keys and the values.
            reads.append(None)
        elif sides == sizes.of(node.output)[axes]:
            reads.append(part)
        elif set(sides) <= {1}:
            reads.append(None)
        else:  # It may or may not broadcast.
            return None
    return reads


def _strided(node: Filter, part: _Part | None) -> Window | None:
    """The window that gives only `part` of a filter's output."""
    window = node.window
    if not isinstance(part, _Pixels) or max(window.dilations) > 1:
        return None
    strides = tuple(a * b for a, b in zip(window.strides, part.strides, strict=True))
    if not node.mixes_channels and strides[0] != strides[1]:  # TensorFlow has no such kernel.
        return None
    if window.padding == "SAME" and max(node.kernel_size()) > 1:
        if max(window.strides) > 1:  # Its padding depends on the image's size.
            return None
        pads = [((taps - 1) // 2, taps // 2) for taps in node.kernel_size()]
        window = node.padded_window(np.array(pads))
    return dataclasses.replace(window, strides=strides)


def _skipped_by(node: Filter, window: Window) -> _Pixels | None:
    pointwise = max(node.kernel_size()) == 1 and not any(window.pads)
    return _Pixels(window.strides) if pointwise and max(window.strides) > 1 else None


def _selection(node: Node) -> _Part | None:
    """The part of its first input that a node reads for its whole output."""
    if isinstance(node, Filter):
        return _skipped_by(node, node.window)
    if not isinstance(node, Stock) or node.op not in _PLACES or node.inputs[0].rank != 3:
        return None
    values = [tensor.value for tensor in node.inputs[1:]]
    if any(value is None for value in values):
        return None
    place = _PLACES[node.op](node, *values)
    return None if place is None else _Token(place)


def _place_of_strided_slice(node: Stock, begin: Any, end: Any, strides: Any) -> int | None:
    shifted = node.attr("new_axis_mask") or (node.marks("ellipsis", 0) and len(begin) != 3)
    if len(begin) < 2 or shifted or node.marks("ellipsis", 1) or strides[1] != 1:
        return None
    if node.marks("shrink_axis", 1):
        return int(begin[1])
    first = 0 if node.marks("begin", 1) else int(begin[1])
    stop = None if node.marks("end", 1) else end[1]
    return first if stop == (first + 1 or None) else None


def _place_of_slice(node: Stock, begin: Any, size: Any) -> int | None:
    return int(begin[1]) if size[1] == 1 and begin[1] >= 0 else None


def _place_of_gather(node: Stock, places: Any, axis: Any) -> int | None:
    single = places.size == 1 and axis.item() in (1, -2) and not node.attr("batch_dims")
    return int(places.item()) if single and places.item() >= 0 else None


_PLACES: dict[str, Any] = {
    "StridedSlice": _place_of_strided_slice,
    "Slice": _place_of_slice,
    "GatherV2": _place_of_gather,
}


def _from_first(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """Points a node that selects a token at the only one that is left."""

    def put(tensor: Tensor, place: int) -> Tensor:
        values = np.array(tensor.value)
        values.flat[0 if node.kind == "GatherV2" else 1] = place
        return constant(values, tensor.dtype)

    if node.kind == "StridedSlice":
        return [inputs[0], put(inputs[1], 0), put(inputs[2], 1), inputs[3]]
    return [inputs[0], put(inputs[1], 0), inputs[2]] if node.kind in _PLACES else inputs


def _select(tensor: Tensor, part: _Part, reader: Node, editor: Editor) -> Tensor:
    index: Any = (..., *part.slices, slice(None))
    if tensor.value is not None:
        return constant(np.ascontiguousarray(tensor.value[index]), tensor.dtype, tensor.name)
    if isinstance(part, _Pixels) and tensor.dtype == tf.float32 and tensor.rank == 4:
        outputs = [_like_part(tensor, part)]
        return editor.build(Subsample, reader, [tensor], outputs=outputs, window=Window(*part))
    return editor.trace(reader, lambda x: x[index], tensor)[0]


def _like_part(tensor: Tensor, part: _Part) -> Tensor:
    shape = list(tensor.shape or ())
    for axis, each in enumerate(part.slices, -1 - len(part.slices)):
        size = shape[axis]
        free = 1 if isinstance(part, _Token) else None
        shape[axis] = free if size is None else len(range(size)[each])
    return tensor.like(shape=tuple(shape))
