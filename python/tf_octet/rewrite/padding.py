"""Moves explicit padding into the window of the convolution or pool that reads it."""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_octet import operators
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Array, Graph, Node, Tensor

# Models pad with a very negative number so that a max pool ignores the border. No activation that
# int8 could hold beside ordinary values is below this one.
_IGNORED_BELOW = -1e4


def fold_padding(graph: Graph) -> Graph:
    return rewrite(graph, Node, _rule)


def _rule(node: Node, editor: Editor) -> Tensor | None:
    if not isinstance(
        node, operators.Conv | operators.Depthwise | operators.MaxPool | operators.AvgPool
    ):
        return None
    expand = editor.stock(node.inputs[0], "ExpandDims")  # A 1-D layer pads before it adds an axis.
    pad = editor.stock((expand or node).inputs[0], "Pad", "PadV2")
    if not pad or pad.float_reason or any(t.value is None for t in pad.inputs[1:]):
        return None
    pads = np.asarray(pad.inputs[1].value)
    value = float(np.asarray(pad.inputs[2].value)) if pad.op == "PadV2" else 0.0
    if expand:
        if expand.inputs[1].value is None:
            return None
        pads = np.insert(pads, expand.inputs[1].value.item() % 4, 0, axis=0)
    if pads[::3].any() or not _takes(node, value, pads[1:3]):
        return None
    x = pad.inputs[0]
    if expand:
        [x] = editor.trace(expand, expand.apply, x, expand.inputs[1])
    total = pads[1:3].ravel() + (node.window.pads or 0)
    window = dataclasses.replace(node.window, padding="EXPLICIT", pads=tuple(total.tolist()))
    own = {"pad_value": -np.inf if value else 0.0} if isinstance(node, operators.MaxPool) else {}
    return editor.copy(node, inputs=[x, *node.inputs[1:]], window=window, **own)


def _takes(
    node: operators.Conv | operators.Depthwise | operators.MaxPool | operators.AvgPool,
    value: float,
    pads: Array,
) -> bool:
    if not isinstance(node, operators.MaxPool):
        return value == 0 and node.window.padding != "SAME"
    always_sees_data = bool((pads.max(axis=1) < node.ksize).all())
    ignored = value <= _IGNORED_BELOW and always_sees_data
    return node.window.padding == "VALID" and (value == 0 or ignored)
