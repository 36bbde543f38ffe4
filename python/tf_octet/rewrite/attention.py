"""Fuses a product of queries and keys, its scale and masks, a softmax and a product with values."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_octet.ir.axes import regroup, reorder
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators import Attention
from tf_octet.rewrite.attention_pattern import (
    ABSORBING,
    SUMMED,
    Finder,
    Mask,
    Pattern,
    Term,
    View,
    all_absorb,
    shared_tensors,
)

# Labels the axis of heads in the bias of a model that has none.
_ONE_HEAD = "!"


def fuse_attention(graph: Graph) -> Graph:
    shared, sizes = shared_tensors(graph), Sizes(graph)

    def rule(node: Stock, editor: Editor) -> Tensor | None:
        pattern = Finder(editor, shared, sizes).find(node)
        return _build(pattern, node, editor) if pattern else None

    return rewrite(graph, Stock, rule)


def _build(pattern: Pattern, last: Stock, editor: Editor) -> Tensor:
    """Adds the node between moves to its layout and back. `merge_moves` cancels most of those."""
    axes, heads, result = pattern.axes, pattern.heads, pattern.result

    key_heads, of_queries = heads // pattern.group_size, axes.head + axes.group

    def side_by_side(view: View, labels: str, channels: int) -> Tensor:
        def merge_heads(x: tf.Tensor) -> tf.Tensor:
            return regroup(reorder(x, view.labels, axes.batch + labels), 2, [channels])

        return editor.trace(last, merge_heads, view.tensor)[0]

    def split_heads(y: tf.Tensor) -> tf.Tensor:
        sizes = [pattern.query.size(axis) or 0 for axis in of_queries]
        y = regroup(y, 2, [*sizes, pattern.value_size]) if sizes else y
        return reorder(y, axes.batch + axes.query + of_queries + axes.channel, result.labels)

    inputs = [
        side_by_side(pattern.query, axes.query + of_queries + SUMMED, heads * pattern.key_size),
        side_by_side(pattern.key, axes.key + axes.head + SUMMED, key_heads * pattern.key_size),
        side_by_side(
            pattern.value, axes.key + axes.head + axes.channel, key_heads * pattern.value_size
        ),
    ]
    if terms := [part for term in pattern.terms for part in _parts(term, editor)]:
        tensors = (term.view.tensor for term in terms)
        inputs += editor.trace(last, lambda *values: _bias(terms, values, pattern), *tensors)
    shape = (result.size(axes.batch), result.size(axes.query), heads * pattern.value_size)
    output = editor.build(
        Attention,
        last,
        inputs,
        outputs=[last.output.like(shape=shape)],
        heads=heads,
        group_size=pattern.group_size,
        key_size=pattern.key_size,
        value_size=pattern.value_size,
        scale=pattern.scale,
    )
    return editor.trace(last, split_heads, output)[0]


def _parts(term: Term, editor: Editor) -> list[Term]:
    """Splits a conjunction, and drops its parts that are true throughout: they are large."""
    tensor = term.view.tensor
    if not isinstance(term, Mask) or not term.keeps:
        return [term]
    both = editor.stock(tensor, "LogicalAnd")
    if both and all(side.shape is not None for side in both.inputs):
        sides = (term._replace(view=View(side, term.view.labels)) for side in both.inputs)
        return [part for side in sides for part in _parts(side, editor)]
    fill = editor.stock(tensor, "Fill")
    value = (fill.inputs[1] if fill else tensor).value
    return [] if value is not None and value.all() else [term]


def _bias(terms: list[Term], values: tuple[tf.Tensor, ...], pattern: Pattern) -> list[tf.Tensor]:
    """The terms as one addend that broadcasts to `[batch, heads, queries, keys]`, and its gate."""
    axes = pattern.axes
    wanted = axes.batch + (axes.head or _ONE_HEAD) + axes.group + axes.query + axes.key
    # In a row that is all masked, the scores with the highest fill share the weight.
    fills = sorted({term.fill for term in terms if isinstance(term, Mask)}, reverse=True)
    bias, gate = None, tf.constant(1.0)
    for term, value in zip(terms, values, strict=True):
        x = _aligned(value, term.view.labels, wanted)
        if isinstance(term, Mask):
            # For a row that is all -inf, the op gives zeros.
            fill = -np.inf if term.zeroes else ABSORBING * (1 + fills.index(term.fill))
            fill = term.fill if pattern.gated or all_absorb(terms) else fill
            x, order = tf.cast(x, tf.bool), 1 if term.keeps else -1
            bias = tf.where(x, *[0.0 if bias is None else bias, fill][::order])
            gate = tf.where(x, *[gate, 0.0][::order])
        else:
            x = x if term.factor == 1 else x * term.factor
            bias = x if bias is None else bias + x
    parts = [bias, tf.broadcast_to(gate, tf.shape(bias))] if pattern.gated else [bias]
    return [_merge_groups(part, pattern) for part in parts] if axes.group else parts


def _merge_groups(x: tf.Tensor, pattern: Pattern) -> tf.Tensor:
    """From `[batch, head, group, query, key]`, where any axis may broadcast."""
    if x.shape[1:3] == [1, 1]:
        return tf.squeeze(x, 1)
    heads, group = (pattern.query.size(axis) for axis in (pattern.axes.head, pattern.axes.group))
    batch, _, _, queries, keys = tf.unstack(tf.shape(x))
    whole = tf.broadcast_to(x, (batch, heads, group, queries, keys))
    return tf.reshape(whole, (batch, pattern.heads, queries, keys))


def _aligned(x: tf.Tensor, labels: str, wanted: str) -> tf.Tensor:
    """Gives `x`, which has the last of `labels`, the axes `wanted`."""
    labels = labels[len(labels) - x.shape.rank :]
    for axis in reversed(wanted):
        if axis not in labels:
            x, labels = tf.expand_dims(x, 0), axis + labels
    return reorder(x, labels, wanted)
