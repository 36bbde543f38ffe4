"""Computes what is known at conversion, drops what does nothing, and merges repeated work."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.ir import execute, products
from tf_octet.ir.control import Branch, trim
from tf_octet.ir.editor import Editor, Rule, rewrite
from tf_octet.ir.graph import Graph, Node, Tensor, as_array, constant
from tf_octet.ir.stock import Stock

# A result may be this much larger than its operands. Beyond it, a Fill or Tile bloats the file.
_MAX_GROWTH = 4096


def fold(graph: Graph, first: Rule[Node] | None = None, inlines: bool = True) -> Graph:
    """A branch whose choice is known is inlined. `first` sees each other node first."""
    seen: dict[Hashable, Sequence[Tensor]] = {}
    kernels = _parts_of_kernels(graph)

    def rule(node: Node, editor: Editor) -> Tensor | Sequence[Tensor] | None:
        if inlines and isinstance(node, Branch) and node.inputs[0].value is not None:
            return editor.offer(node.picked_by(node.inputs[0].value), node.inputs[1:], Node, rule)
        if first and (replaced := first(node, editor)) is not None:
            return replaced
        if not isinstance(node, Stock) or not node.pure or node.functions:
            return None
        key = _key(node)
        if key not in seen:
            may_grow = node.op in products.PRODUCTS or not kernels.isdisjoint(node.outputs)
            result = _evaluate(node, may_grow) or _from_shapes(node, editor) or _unchanged(node)
            result = result or _from_pack(node, editor)
            seen[key] = result or node.outputs
            return result
        return seen[key]

    return trim(rewrite(graph, Node, rule))


def fold_late(graph: Graph) -> Graph:
    """Leaves branches as they are, since their nodes have yet to see the earlier passes."""
    return fold(graph, inlines=False)


def _parts_of_kernels(graph: Graph) -> set[Tensor]:
    """What a product's constant operand is computed from, such as packed or low-rank weights."""
    fixed: set[Tensor] = set()
    for node in graph.nodes:
        if all(tensor.value is not None or tensor in fixed for tensor in node.inputs):
            fixed.update(node.outputs)
    parts: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if node.kind in products.PRODUCTS or not parts.isdisjoint(node.outputs):
            parts.update(fixed.intersection(node.inputs))
    return parts


def _key(node: Stock) -> Hashable:
    attrs = sorted((k, v.SerializeToString(deterministic=True)) for k, v in node.attrs.items())
    return node.op, node.float_reason, tuple(attrs), tuple(map(_identity, node.inputs))


def _identity(tensor: Tensor) -> Hashable:
    if tensor.value is None or tensor.dtype == tf.string:
        return tensor
    return tensor.dtype, tensor.shape, tensor.digest


def _evaluate(node: Stock, may_grow: bool) -> list[Tensor] | None:
    if any(t.value is None for t in node.inputs) or node.op.startswith("Placeholder"):
        return None
    if not all(t.dtype.is_numpy_compatible and not t.dtype.is_quantized for t in node.outputs):
        return None
    limit = _MAX_GROWTH + sum(t.value.size for t in node.inputs if t.value is not None)
    grows = any(math.prod(n or 1 for n in t.shape or ()) > limit for t in node.outputs)
    if grows and not may_grow:
        return None
    try:
        values = node.compute(*map(execute.known_value, node.inputs))
    except tf.errors.OpError:  # Left for the run to report, or for XLA-only layouts to be undone.
        return None
    return [constant(as_array(value), value.dtype, node.name) for value in values]


def _from_shapes(node: Stock, editor: Editor) -> list[Tensor] | None:
    """Replaces the static part of a shape, even where other dimensions are free."""
    shape_op = node if node.op == "Shape" else None
    if node.op in ("StridedSlice", "GatherV2") and all(
        t.value is not None for t in node.inputs[1:]
    ):
        shape_op = editor.stock(node.inputs[0], "Shape")
    if shape_op is not None and shape_op.inputs[0].shape is not None:
        dims = tf.constant(
            [-1 if n is None else n for n in shape_op.inputs[0].shape], node.output.dtype
        )
        if shape_op is not node:
            [dims] = node.compute(dims, *map(execute.known_value, node.inputs[1:]))
        return [constant(dims, dims.dtype)] if np.all(dims.numpy() >= 0) else None
    target = node.output.shape if node.op == "Reshape" and node.inputs[1].value is None else None
    if target is not None and target.count(None) <= 1 and 0 not in target:
        dims = constant([n or -1 for n in target], node.inputs[1].dtype)
        return [editor.copy(node, inputs=[node.inputs[0], dims])]
    return None


def _from_pack(node: Stock, editor: Editor) -> list[Tensor] | None:
    """One size of a shape that was put together from scalars is that scalar."""
    pack = editor.stock(node.inputs[0], "Pack") if node.op == "StridedSlice" else None
    if pack is None or pack.output.rank != 1 or node.output.shape != ():
        return None
    if any(t.value is None for t in node.inputs[1:]) or node.output.dtype != tf.int32:
        return None
    [place] = node.compute(tf.range(len(pack.inputs)), *map(execute.known_value, node.inputs[1:]))
    return [pack.inputs[int(place)]]


def _unchanged(node: Stock) -> list[Tensor] | None:
    if node.op == "Cast":
        same = node.inputs[0].dtype == node.output.dtype
    elif node.op == "Transpose":
        order = node.inputs[1].value
        same = order is not None and bool((order == np.arange(order.size)).all())
    elif node.op in ("Reshape", "EnsureShape"):
        shape = node.output.shape
        same = shape is not None and shape == node.inputs[0].shape and shape.count(None) <= 1
    elif node.op == "Pad":
        same = node.inputs[1].value is not None and not node.inputs[1].value.any()
    else:
        same = False
    return node.inputs[:1] if same else None
