"""Moves explicit padding into the window of the convolution or pool that reads it."""

from __future__ import annotations

import numpy as np

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.operators.window import Sliding


def fold_padding(graph: Graph) -> Graph:
    return rewrite(graph, Sliding, _rule)


def _rule(node: Sliding, editor: Editor) -> Tensor | None:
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
    fields = None if pads[::3].any() else node.with_padding(value, pads[1:3])
    if fields is None:
        return None
    x = pad.inputs[0]
    if expand:
        [x] = editor.trace(expand, expand.apply, x, expand.inputs[1])
    return editor.copy(node, inputs=[x, *node.inputs[1:]], **fields)
