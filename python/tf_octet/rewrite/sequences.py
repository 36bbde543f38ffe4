"""Keeps a sequence an image of one row from one 1-D layer to the next.

TensorFlow gives each such layer an axis and takes it away again. Moving that second step down lets
the two cancel, so that residual sums fuse and the layers form one chain.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.stock import ELEMENTWISE, Stock

# The input that names an axis, or has an entry for each.
_BY_AXIS = {"ConcatV2": -1, "Split": 0, "SplitV": -1, "Pad": 1, "MirrorPad": 1}
_FOLLOWERS = (*ELEMENTWISE, "BiasAdd", *_BY_AXIS)


def keep_row_axis(graph: Graph) -> Graph:
    rows: dict[Tensor, Tensor] = {}  # For a sequence, the same as an image.

    def rule(node: Stock, editor: Editor) -> Tensor | list[Tensor] | None:
        if _is_of_row_axis(node, "Squeeze", node.attr("squeeze_dims")):
            rows[node.output] = node.inputs[0]
        elif _is_of_row_axis(node, "ExpandDims", node.inputs and node.inputs[-1].value):
            image = rows.setdefault(node.inputs[0], node.output)
            return None if image is node.output else image
        elif any(editor.stock(t, "Squeeze") and t in rows for t in node.inputs):
            inputs = _as_images(node, rows)
            if inputs is None:
                return None
            images = editor.trace(node, node.apply, *inputs)
            results = editor.trace(node, lambda *ys: [tf.squeeze(y, 1) for y in ys], *images)
            rows.update(zip(results, images, strict=True))
            return results
        return None

    return rewrite(graph, Stock, rule)


def _is_of_row_axis(node: Stock, op: str, axes: object) -> bool:
    if node.op != op or np.ravel(np.asarray(axes)).tolist() not in ([1], [-3]):
        return False
    image = node.inputs[0] if op == "Squeeze" else node.output
    return image.rank == 4 and (image.shape or ())[1] == 1


def _as_images(node: Stock, rows: dict[Tensor, Tensor]) -> list[Tensor] | None:
    """Inputs on which the node gives its results as images. None if one would need a new node."""
    if (
        node.op not in _FOLLOWERS
        or node.attr("data_format") == "NCHW"
        or any(t.rank != 3 for t in node.outputs)
    ):
        return None
    special = _BY_AXIS[node.op] % len(node.inputs) if node.op in _BY_AXIS else None
    inputs = []
    for index, tensor in enumerate(node.inputs):
        value = tensor.value
        if index == special:
            if value is None:
                return None
            moved = np.insert(value, 1, 0, 0) if "Pad" in node.op else value % 3 + (value % 3 > 0)
            inputs.append(constant(moved, tensor.dtype))
        elif tensor.rank is not None and tensor.rank < 3:
            inputs.append(tensor)
        elif value is not None:
            inputs.append(constant(value[:, None], tensor.dtype, tensor.name))
        elif tensor in rows:
            inputs.append(rows[tensor])
        else:
            return None
    return inputs
