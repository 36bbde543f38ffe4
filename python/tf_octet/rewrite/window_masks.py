"""Spells the mask of shifted windows, as in a Swin Transformer, as a plain bias of the scores.

There the batch holds all windows of all images. The scores are reshaped to `[image, window, ...]`,
get each window's mask, and are reshaped back.
"""

from __future__ import annotations

import functools
import itertools

import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock


def lift_window_masks(graph: Graph) -> Graph:
    all_sizes = functools.cache(lambda: Sizes(graph))

    def rule(node: Stock, editor: Editor) -> Tensor | None:
        merge = editor.stock(node.inputs[0], "Reshape") if node.op == "Softmax" else None
        total = editor.stock(merge.inputs[0], "Add", "AddV2") if merge else None
        if not total or not all(map(editor.read_once, (total.output, node.inputs[0]))):
            return None
        sizes = all_sizes()
        for windows, mask in itertools.permutations(total.inputs):
            split = editor.stock(windows, "Reshape")
            if not split or not mask.rank or not sizes.same(windows, total.output):
                continue
            scores = split.inputs[0]
            rest = sizes.of(scores)[1:]
            same = rest and rest == sizes.of(node.inputs[0])[1:] == sizes.of(windows)[2:]
            if count := same and (windows.shape or ())[1]:
                add = functools.partial(_add, windows=count)
                return editor.copy(node, inputs=editor.trace(total, add, scores, mask))
        return None

    return rewrite(graph, Stock, rule)


def _add(scores: tf.Tensor, mask: tf.Tensor, windows: int) -> tf.Tensor:
    while mask.shape.rank <= scores.shape.rank:
        mask = mask[None]
    own = [n or tf.shape(mask)[axis] for axis, n in enumerate(mask.shape)][2:]
    batch = tf.shape(scores)[0]
    mask = tf.broadcast_to(mask, [batch // windows, windows, *own])
    return scores + tf.reshape(mask, [batch, *own])
