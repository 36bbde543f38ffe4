"""Finds `x * cos + [-second half, first half] * sin`, in `[batch, token, head, channel]`."""

from __future__ import annotations

import itertools

import tensorflow as tf

from tf_octet.ir.axes import is_last, regroup
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.rotary import Rotary


def fuse_rotary(graph: Graph) -> Graph:
    sizes = Sizes(graph)

    def rule(node: Stock, editor: Editor) -> Tensor | None:
        products = [editor.stock(tensor, "Mul") for tensor in node.inputs]
        if node.op != "AddV2" or node.float_reason or node.output.dtype != tf.float32:
            return None
        orders = [itertools.permutations(product.inputs) for product in products if product]
        for terms in itertools.product(*orders) if len(orders) == 2 else ():
            for (x, cos), (swapped, sin) in itertools.permutations(terms):
                if _tables_fit(x, cos, sin, sizes) and _swaps_halves(swapped, x, editor, sizes):
                    return _build(node, editor, x, cos, sin)
        return None

    return rewrite(graph, Stock, rule)


def _tables_fit(x: Tensor, cos: Tensor, sin: Tensor, sizes: Sizes) -> bool:
    if x.shape is None or cos.shape is None or x.rank != 4 or not all(x.shape[2:]):
        return False
    enlarges = any(a == 1 != b for a, b in zip(x.shape[:2], cos.shape, strict=False))
    return cos.shape[2:] == (1, x.channels) and sizes.same(cos, sin) and not enlarges


def _swaps_halves(swapped: Tensor, x: Tensor, editor: Editor, sizes: Sizes) -> bool:
    """The halves are joined along the last axis, or stacked before it and then merged."""
    merge = editor.stock(swapped, "Reshape")
    join = editor.stock(merge.inputs[0], "Pack") if merge else editor.stock(swapped, "ConcatV2")
    if not join or not sizes.same(swapped, x):
        return False
    parts = join.inputs if merge else join.inputs[:-1]
    negation = editor.stock(parts[0], "Neg")
    split = editor.stock(parts[-1], "Split")
    if not negation or not split or len(parts) != 2 or split.inputs[1] is not x:
        return False
    on_last = join.attr("axis") in (3, -2) if merge else is_last(join.inputs[-1].value, x)
    return (
        on_last
        and is_last(split.inputs[0].value, x)
        and split.outputs == [parts[1], negation.inputs[0]]
    )


def _build(node: Stock, editor: Editor, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    heads, size = (n or 0 for n in (x.shape or ())[2:])

    def flattened(x: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> list[tf.Tensor]:
        return [regroup(x, 2, [heads * size]), tf.squeeze(cos, 2), tf.squeeze(sin, 2)]

    inputs = editor.trace(node, flattened, x, cos, sin)
    turned = editor.build(Rotary, node, inputs, outputs=[inputs[0].like()], heads=heads)
    return editor.trace(node, lambda y: regroup(y, 2, [heads, size]), turned)[0]
