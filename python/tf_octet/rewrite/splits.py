"""Gives each part of a split result a convolution of its own, as in a gate or a CSP block.

That saves a copy, and lets each part's activation into an epilogue.
"""

from __future__ import annotations

import math

import numpy as np

from tf_octet.ir.axes import is_last
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators.conv import Conv

# Each part gathers the patches anew, and pads its channels to whole vectors.
_MOST_TAPS, _CHANNEL_MULTIPLE = 3, 16


def split_layers(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _rule)


def _rule(node: Stock, editor: Editor) -> list[Tensor] | None:
    if node.op not in ("Split", "SplitV") or node.float_reason:
        return None
    x, axis = node.inputs[::-1] if node.op == "Split" else node.inputs[::2]
    layer, widths = editor.producer(x), [part.channels or 1 for part in node.outputs]
    if not isinstance(layer, Conv) or not editor.read_once(x) or layer.float_reason:
        return None
    if not is_last(axis.value, x):
        return None
    if layer.groups > 1 or layer.has_residual or layer.activation.slopes:
        return None
    if math.prod(layer.kernel_size()) > _MOST_TAPS or math.gcd(*widths) % _CHANNEL_MULTIPLE:
        return None
    edges = np.cumsum(widths)[:-1]
    parts = zip(
        node.outputs, np.split(layer.weights, edges, 3), np.split(layer.bias, edges), strict=True
    )
    return [
        editor.copy(layer, weights=weights.copy(), bias=bias, outputs=[part.like()])
        for part, weights, bias in parts
    ]
