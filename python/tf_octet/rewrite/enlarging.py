"""Moves a 1 x 1 convolution before the resizing that feeds it, as in a segmentation head.

One mixes pixels and the other channels, both linearly, so their order does not matter.
"""

from __future__ import annotations

import math

import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock, is_op
from tf_octet.operators.weighted import constant_weights
from tf_octet.operators.window import Window

_RESIZES = ("ResizeBilinear", "ResizeNearestNeighbor")


def enlarge_last(graph: Graph) -> Graph:
    if not any(is_op(node, *_RESIZES) for node in graph.nodes):
        return graph
    sizes = Sizes(graph)
    enlarged = {n.output for n in graph.nodes if is_op(n, *_RESIZES) and _enlarges(n, sizes)}

    def rule(node: Stock, editor: Editor) -> Tensor | None:
        if node.op != "Conv2D" or node.inputs[0] not in enlarged or not _narrows(node):
            return None
        resize = editor.stock(node.inputs[0], *_RESIZES)
        if not resize or not editor.read_once(resize.output):
            return None
        x, size = resize.inputs
        if node.float_reason or resize.float_reason or x.dtype != tf.float32:
            return None
        small = node.output.like(shape=(*(x.shape or ())[:3], node.output.channels))
        editor.copy(node, inputs=[x, node.inputs[1]], outputs=[small])
        return editor.copy(resize, inputs=[small, size], outputs=[node.output.like()])

    return rewrite(graph, Stock, rule)


def _narrows(node: Stock) -> bool:
    """Whether it works pixel by pixel, and leaves no more channels to resize."""
    window, weights = Window.of(node), constant_weights(node)
    if window is None or weights is None or any(window.pads) or max(window.strides) > 1:
        return False
    return weights.shape[:2] == (1, 1) and weights.shape[3] <= (node.inputs[0].channels or 0)


def _enlarges(node: Node, sizes: Sizes) -> bool:
    """For every input: the sides have fixed larger sizes, or are multiples of free ones."""
    x, y = node.inputs[0], node.output
    if x.rank != 4 or y.rank != 4:
        return False
    before, after = (math.prod(sizes.of(tensor)[1:3]) for tensor in (x, y))
    fixed = all(all((tensor.shape or ())[1:3]) for tensor in (x, y))
    return after > before > 0 and (fixed or after % before == 0)
