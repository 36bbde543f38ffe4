"""Folds biases, batch norms, residual sums and activations into the epilogue before them."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators import LINEAR, Affine, Fused, Weighted, movement
from tf_octet.operators.base import Route

# Input scales further apart than this would leave the small channels few codes.
_MAX_SCALE_SPREAD = 2


def fuse(graph: Graph) -> Graph:
    # An epilogue's residual does not broadcast, so the shapes must be equal for every input.
    sizes = Sizes(graph)
    sums = (node for node in graph.nodes if isinstance(node, Affine) and node.has_residual)
    aligned = {node.output for node in sums if sizes.same(*node.inputs)}

    def rule(node: Affine, editor: Editor) -> Tensor | None:
        if not node.has_residual:
            return _into_producer(node, editor)
        return _as_residual(node, editor) if node.output in aligned else None

    return rewrite(rewrite(graph, Affine, rule), Weighted, _take_input_scale)


def _open_epilogue(tensor: Tensor, node: Affine, editor: Editor) -> Fused | None:
    """The producer of `tensor`, if `node` can become part of it."""
    producer = editor.producer(tensor)
    if not isinstance(producer, Fused) or not _can_follow(producer, node):
        return None
    allowed = producer.float_reason or not node.float_reason
    return producer if allowed and editor.read_once(tensor) else None


def _can_follow(producer: Fused, node: Affine) -> bool:
    if producer.activation == LINEAR:
        return True
    plain = not node.has_residual and (node.scale == 1).all() and not node.bias.any()
    return bool(plain and producer.activation.then(node.activation))


def _scaled(producer: Fused, scale: Array, bias: Array) -> dict[str, Any]:
    """The fields with which `producer` gives its result times `scale`, plus `bias`."""
    fields = {"bias": producer.bias * scale + bias}
    if producer.has_residual:
        fields["residual_scale"] = producer.residual_scale * scale
    if not isinstance(producer, Weighted):
        fields["scale"] = producer.scale * scale
    elif (scale != 1).any():
        weights = producer.matrix(producer.weights) * scale
        fields["weights"] = weights.reshape(producer.weights.shape)
    return {name: np.asarray(value, np.float32) for name, value in fields.items()}


def _into_producer(node: Affine, editor: Editor) -> Tensor | None:
    """Reaches back through reshapes and crops, which 1-D and transposed convolutions end in."""
    slopes = np.array(node.activation.slopes or 0, np.float32)
    tensor, vectors, moves = node.inputs[0], [node.scale, node.bias, slopes], []
    while _can_pass(move := editor.producer(tensor), editor):
        assert isinstance(move, Stock)
        [route] = movement.routes(move)
        earlier = [_before(vector, route) for vector in vectors]
        tensor, vectors = route.source, [vector for vector in earlier if vector is not None]
        if len(vectors) < len(earlier):
            return None
        moves.append(move)
    producer = _open_epilogue(tensor, node, editor)
    if producer is None:
        return None
    scale, bias, slopes = vectors
    last = dataclasses.replace(
        node.activation, slopes=tuple(slopes.tolist()) if slopes.ndim else ()
    )
    activation = producer.activation.then(last)
    result = editor.copy(producer, activation=activation, **_scaled(producer, scale, bias))
    for move in reversed(moves):
        result = editor.copy(move, inputs=[result, *move.inputs[1:]])
    return result


def _can_pass(node: Node | None, editor: Editor) -> bool:
    if not isinstance(node, Stock) or node.op in ("Pad", "Max") or len(node.outputs) != 1:
        return False
    moves_one = bool(node.inputs) and movement.moved_inputs(node) == node.inputs[:1]
    return moves_one and editor.read_once(node.output)


def _before(vector: Array, route: Route) -> Array | None:
    """The per-channel vector that has the same effect before a movement as `vector` after it."""
    if not vector.ndim:
        return vector
    if route.source_channels is None:
        return None
    result = np.zeros(route.source.channels or 0, np.float32)
    result[route.source_channels] = vector[route.target_channels]
    return (
        result if (result[route.source_channels] == vector[route.target_channels]).all() else None
    )


def _as_residual(node: Affine, editor: Editor) -> Tensor | None:
    a, b = node.inputs
    sides = [(a, node.scale, b, node.residual_scale), (b, node.residual_scale, a, node.scale)]
    # A weighted layer comes first: it is what saves a rounding and a pass over memory.
    sides.sort(key=lambda side: not isinstance(editor.producer(side[0]), Weighted))
    for side, scale, other, other_scale in sides:
        producer = _open_epilogue(side, node, editor)
        if producer and not producer.has_residual:
            return editor.copy(
                producer,
                inputs=[*producer.inputs, other],
                has_residual=True,
                residual_scale=other_scale,
                **_scaled(producer, scale, node.bias),
            )
    return None


def _take_input_scale(node: Weighted, editor: Editor) -> Tensor | None:
    """Folds a plain rescaling of the input into the weights. A shift would move the padding."""
    before = editor.producer(node.inputs[0])
    if not isinstance(before, Affine) or before.has_residual or before.float_reason:
        return None
    size = np.abs(before.scale)
    if (
        before.activation != LINEAR
        or before.bias.any()
        or size.max() > _MAX_SCALE_SPREAD * size.min()
    ):
        return None
    inputs = [before.inputs[0], *node.inputs[1:]]
    return editor.copy(node, inputs=inputs, weights=node.times_inputs(before.scale))
