"""Proves that a language model treats each token by itself, except in attention.

Then its graph can run on a few tokens at a time. A tensor that depends on their values must be
`[batch, token, ...]` with fixed further axes, and each op must keep those two axes as they are. Any
other tensor depends on positions alone, as a mask or a table of angles does. It is a *side input*:
computed once for the whole length, and cut to the tokens at hand.
"""

from __future__ import annotations

import dataclasses
import random
from typing import NamedTuple

import numpy as np

from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.sizes import Sizes, stand_in
from tf_octet.ir.stock import Stock
from tf_octet.operators import Attention
from tf_octet.operators.base import works_by_row
from tf_octet.operators.embedding import Embedding

# The input that names the axes on which an op works.
_AXES_AT = {"Split": 0, "SplitV": 2, "ConcatV2": -1, "ExpandDims": 1, "ReverseV2": 1}
_AXES_AT |= dict.fromkeys(("Mean", "Sum", "Max", "Min", "Prod"), 1)


class MixesTokensError(Exception):
    """The argument is the node that stands in the way."""


class Axes(NamedTuple):
    """Those of a side input that run along the batch and the tokens, if it has any."""

    batch: int | None
    token: int | None


@dataclasses.dataclass(frozen=True)
class Tokenwise:
    """What the proof found.

    Attributes:
        valued: The tensors that depend on the tokens' values.
        sides: The side inputs that must be cut.
        attention: In running order. All have keys and values of one size.
    """

    valued: set[Tensor]
    sides: dict[Tensor, Axes]
    attention: list[Attention]


def prove_tokenwise(graph: Graph, tokens: Tensor) -> Tokenwise:
    """Raises `MixesTokensError` if there is no proof."""
    valued = {tokens}
    nodes = []
    for node in graph.nodes:
        if node.stateful or node.graphs:
            raise MixesTokensError(node)
        if node.kind != "Shape" and not valued.isdisjoint(node.inputs):
            nodes.append(node)
            valued.update(node.outputs)
            if not all(map(_has_tokens, node.outputs)):
                raise MixesTokensError(node)
    # Each op is checked with its inputs' sizes assumed, which by induction proves them.
    source = random.Random(1)
    leading = (stand_in(source), stand_in(source))
    assumed = {t: (*leading, *(n or 0 for n in (t.shape or ())[2:])) for t in valued}
    sizes = Sizes(graph, assumed)
    found = Tokenwise(valued, {}, [node for node in nodes if isinstance(node, Attention)])
    for node in nodes:
        if not _keeps_tokens_apart(node, found, sizes):
            raise MixesTokensError(node)
    return found


def _has_tokens(tensor: Tensor) -> bool:
    return tensor.shape is not None and tensor.shape[:2] == (None, None) and all(tensor.shape[2:])


def _keeps_tokens_apart(node: Node, found: Tokenwise, sizes: Sizes) -> bool:
    rank = node.output.rank or 0
    if isinstance(node, Attention):
        size = found.attention[0].key_size
        whole = all(
            t in found.valued and (t.channels or 0) % size == start % size == 0
            for t, start in zip(node.inputs, node.starts, strict=False)
        )
        terms = all(t not in found.valued and _add_side(t, 4, 2, found) for t in node.inputs[3:])
        return whole and terms and node.key_size == node.value_size == size
    if isinstance(node, Embedding):
        return True
    if works_by_row(node):
        return all(
            t.rank == rank if t in found.valued else _add_side(t, rank, 1, found)
            for t in node.inputs
        )
    return isinstance(node, Stock) and _spares_leading_axes(node, found.valued, sizes)


def _add_side(tensor: Tensor, rank: int, token_axis: int, found: Tokenwise) -> bool:
    """For an operand that broadcasts to `rank` axes. False if it cannot be cut."""
    if tensor.shape is None:
        return False
    own = [axis + len(tensor.shape) - rank for axis in (0, token_axis)]
    axes = Axes(*(None if axis < 0 or tensor.shape[axis] == 1 else axis for axis in own))
    if axes == Axes(None, None):
        return tensor.is_known or found.sides.setdefault(tensor, axes) == axes
    free = all(axis is None or tensor.shape[axis] is None for axis in axes)
    return free and found.sides.setdefault(tensor, axes) == axes


def _spares_leading_axes(node: Stock, valued: set[Tensor], sizes: Sizes) -> bool:
    data = [tensor for tensor in node.inputs if tensor in valued]
    rank = data[0].rank or 0
    if node.op == "Reshape":
        target = sizes.value(node.inputs[1])
        pairs = zip(() if target is None else target.flat, sizes.of(data[0])[:2], strict=False)
        same_size = np.prod(sizes.of(data[0])[2:]) == np.prod(sizes.of(node.output)[2:])
        return target is not None and bool(same_size) and all(a in (b, -1) for a, b in pairs)
    if not all(tensor in valued or tensor.value is not None for tensor in node.inputs):
        return False

    def inner(axes: object, rank: int) -> bool:
        return axes is not None and bool((np.ravel(np.asarray(axes)) % rank >= 2).all())

    if node.op in _AXES_AT:
        return inner(node.inputs[_AXES_AT[node.op]].value, rank + (node.op == "ExpandDims"))
    if node.op in ("Pack", "Unpack"):
        return inner(node.attr("axis"), rank + (node.op == "Pack"))
    if node.op == "Squeeze":
        return inner(node.attr("squeeze_dims") or None, rank)
    if node.op in ("Transpose", "Tile"):
        same = [0, 1] if node.op == "Transpose" else [1, 1]
        return np.asarray(node.inputs[1].value).tolist()[:2] == same if len(data) == 1 else False
    if node.op == "GatherV2":
        axis = node.inputs[2].value
        from_table = data == [node.inputs[1]] and axis == 0
        picks = data == [node.inputs[0]] and inner(axis, rank)
        return not node.attr("batch_dims") and (from_table or picks)
    if node.op == "StridedSlice":
        return len(data) == 1 and _slices_later_axes(node, rank)
    return node.op in ("Softmax", "LogSoftmax") and rank > 2


def _slices_later_axes(node: Stock, rank: int) -> bool:
    strides = np.asarray(node.inputs[3].value)
    if node.attr("ellipsis_mask") == 1:
        return rank - (len(strides) - 1 - node.attr("new_axis_mask").bit_count()) >= 2
    whole = node.attr("begin_mask") & node.attr("end_mask")
    special = (
        node.attr("ellipsis_mask") | node.attr("new_axis_mask") | node.attr("shrink_axis_mask")
    )
    return bool(whole & ~special & 3 == 3 and (strides[:2] == 1).all())
