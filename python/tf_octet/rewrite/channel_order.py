"""Folds a change in the order of channels, such as RGB to BGR, into the convolution after it."""

from __future__ import annotations

import numpy as np

from tf_octet.ir.axes import is_last
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.ir.stock import WHOLE_AXIS, Stock
from tf_octet.operators import Affine
from tf_octet.operators.conv import Conv


def fold_channel_order(graph: Graph) -> Graph:
    return rewrite(graph, Conv, _rule)


def _rule(node: Conv, editor: Editor) -> Tensor | None:
    x, between = node.inputs[0], list[Affine]()
    while isinstance(step := editor.producer(x), Affine) and editor.read_once(x):
        if step.has_residual or step.activation.slopes or step.inputs[0].shape != x.shape:
            return None
        x, between = step.inputs[0], [step, *between]
    picked = _joined(x, editor) or _picked(x, editor)
    if node.groups > 1 or not picked or picked[0].rank != x.rank:
        return None
    x, channels = picked
    if not np.array_equal(np.sort(channels), np.arange(x.channels or 0)):
        return None
    back = np.argsort(channels)
    for step in between:
        scale, bias = (v[back] if v.ndim else v for v in (step.scale, step.bias))
        x = editor.copy(step, inputs=[x], scale=scale, bias=bias)
    return editor.copy(node, inputs=[x, *node.inputs[1:]], weights=node.weights.take(back, 2))


def _joined(tensor: Tensor, editor: Editor) -> tuple[Tensor, Array] | None:
    """As `_picked`, for several picks from one tensor, side by side."""
    node = editor.stock(tensor, "Pack", "ConcatV2")
    if not node:
        return None
    packs = node.op == "Pack"
    parts = node.inputs if packs else node.inputs[:-1]
    picks = [pick for part in parts if (pick := _picked(part, editor))]
    if len(picks) < len(parts) or len({source for source, _ in picks}) > 1:
        return None
    on_last = is_last(node.attr("axis") if packs else node.inputs[-1].value, tensor)
    fits = on_last and all(channels.ndim == (not packs) for _, channels in picks)
    return (picks[0][0], np.hstack([channels for _, channels in picks])) if fits else None


def _picked(tensor: Tensor, editor: Editor) -> tuple[Tensor, Array] | None:
    """The `x` and `channels` for which `tensor` is `x[..., channels]`."""
    node = editor.producer(tensor)
    if not isinstance(node, Stock) or not node.inputs:
        return None
    x = node.inputs[node.op == "Split"]
    channels, last = np.arange(x.channels or 0), node.inputs[-1].value
    if not channels.size:
        return None
    if node.op == "StridedSlice" and (index := node.slices()) and None not in index:
        whole = all(each == WHOLE_AXIS for each in index[:-1])
        return (x, np.asarray(channels[index[-1]])) if whole else None
    if node.op == "ReverseV2" and is_last(last, x):
        return x, channels[::-1]
    if node.op == "GatherV2" and is_last(last, x) and not node.attr("batch_dims"):
        places = node.inputs[1].value
        return None if places is None or places.ndim > 1 else (x, places)
    if node.op == "Unpack" and is_last(node.attr("axis"), x):
        return x, np.asarray(node.outputs.index(tensor))
    if node.op == "Split" and is_last(node.inputs[0].value, x):
        return x, np.split(channels, len(node.outputs))[node.outputs.index(tensor)]
    return None
