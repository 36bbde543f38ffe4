"""Joins the query, key and value projections of one input, which is then quantized once."""

from __future__ import annotations

import posixpath

import numpy as np

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.operators import LINEAR, Attention, MatMul
from tf_octet.operators.rotary import Rotary


def join_projections(graph: Graph) -> Graph:
    return rewrite(graph, Attention, _rule)


def _rotations(node: Attention, editor: Editor) -> list[Rotary]:
    """Those of the queries and the keys, if one op can do both."""
    found = (editor.producer(tensor) for tensor in node.inputs[:2] if editor.read_once(tensor))
    turns = [turn for turn in found if isinstance(turn, Rotary)]
    return turns if len(turns) == 2 and turns[0].inputs[1:] == turns[1].inputs[1:] else []


def _rule(node: Attention, editor: Editor) -> Tensor | None:
    turns = _rotations(node, editor)
    projected = [turn.inputs[0] for turn in turns] + node.inputs[len(turns) : 3]
    by_source: dict[Tensor, dict[int, MatMul]] = {}
    for index, tensor in enumerate(projected):
        layer = editor.producer(tensor)
        if not isinstance(layer, MatMul) or layer.float_reason or not editor.read_once(tensor):
            continue
        if layer.activation == LINEAR and not layer.has_residual:
            by_source.setdefault(layer.inputs[0], {})[index] = layer
    group = max(by_source.values(), key=len, default={})
    if len(group) < 2 or not group.keys() >= set(range(len(turns))):
        return None
    layers = list(group.values())
    edges = np.cumsum([0] + [layer.out_channels for layer in layers]).tolist()
    names = tuple(layer.name for layer in layers)
    scopes, leaves = zip(*map(posixpath.split, names), strict=True)
    scope, parts = (scopes[0], leaves) if len(set(scopes)) == 1 else ("", names)
    output = layers[0].output
    joined = editor.copy(
        layers[0],
        name=posixpath.join(scope, "+".join(dict.fromkeys(parts))),
        joined=names,
        outputs=[output.like(shape=(*(output.shape or ())[:-1], edges[-1]))],
        weights=np.hstack([layer.weights for layer in layers]),
        bias=np.hstack([layer.bias for layer in layers]),
    )
    if turns:
        heads = sum(turn.heads for turn in turns)
        turned = [joined, *turns[0].inputs[1:]]
        joined = editor.copy(turns[0], inputs=turned, outputs=[joined.like()], heads=heads)
    inputs, starts = list(node.inputs), list(node.starts)
    for index, start in zip(group, edges, strict=False):
        inputs[index], starts[index] = joined, start
    return editor.copy(node, inputs=inputs, starts=tuple(starts))
