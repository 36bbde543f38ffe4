"""Collapses each function of one tensor into one node, however many ops spell it.

The function is evaluated and compared with the epilogue's activations, so no spelling is listed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_octet.ir import execute
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.regions import collapse
from tf_octet.ir.stock import ELEMENTWISE, LINEAR_OPS, Stock
from tf_octet.operators import ACTIVATIONS, Activation, Affine, Lookup

_FAR = np.geomspace(1e-6, 1e9, 151)
_PROBES = np.concatenate([-_FAR[::-1], np.linspace(-8, 8, 1025), _FAR]).astype(np.float32)
# Mixed-precision models round their constants to float16. A quantization step is far coarser.
_SMOOTH_TOLERANCE = 5e-4


def collapse_activations(graph: Graph) -> Graph:
    return collapse(graph, _elementwise, _choose, _build)


def _build(
    editor: Editor, last: Node, x: Tensor, region: Graph, activation: Activation | None
) -> Tensor:
    reason = next((n.float_reason for n in region.nodes if n.float_reason), None)
    own = {"activation": activation} if activation else {"function": _function(region)}
    return editor.build(Affine if activation else Lookup, last, [x], float_reason=reason, **own)


def _elementwise(node: Node) -> bool:
    if not isinstance(node, Stock) or node.op not in ELEMENTWISE or not node.output.rank:
        return False
    shapes = [t.shape for t in node.inputs if t.value is None]
    constants = [t.value for t in node.inputs if t.value is not None]
    same_rank = all(shape is not None and len(shape) == node.output.rank for shape in shapes)
    return bool(shapes) and same_rank and all(value.size == 1 for value in constants)


def _choose(regions: list[Graph]) -> tuple[Graph, Activation | None] | None:
    """Prefers a named activation, even behind a scale and a shift, which its producer can take."""
    if not regions or all(map(_is_linear, regions[-1].nodes)):
        return None
    for region in reversed(regions):
        if not all(_is_linear(node) for node in regions[-1].nodes if node not in region.nodes):
            break
        if activation := _match(region):
            return region, activation
    return regions[-1], None


def _is_linear(node: Node) -> bool:
    varying = [t.value is None for t in node.inputs]
    if node.kind in ("Mul", "RealDiv"):
        return varying == [True, False] or (node.kind == "Mul" and varying == [False, True])
    return node.kind in LINEAR_OPS


def _function(region: Graph) -> Callable[[tf.Tensor], tf.Tensor]:
    """The region as a function that takes any shape."""

    def apply(x: tf.Tensor) -> tf.Tensor:
        values = {region.inputs[0]: x}
        for node in region.nodes:
            assert isinstance(node, Stock)
            inputs = [values[t] if t in values else _scalar(t) for t in node.inputs]
            [values[node.output]] = node.apply(*inputs)
        return values[region.outputs[0]]

    return apply


def _scalar(tensor: Tensor) -> tf.Tensor:
    return tf.reshape(execute.known_value(tensor), [])


def _match(region: Graph) -> Activation | None:
    function = _function(region)
    y = function(tf.constant(_PROBES)).numpy()
    if not np.isfinite(y).all():
        return None
    low = float(y[0]) if y[0] == y[1] else -np.inf
    high = float(y[-1]) if y[-1] == y[-2] else np.inf
    slope = float(y[len(_FAR) - 1] / _PROBES[len(_FAR) - 1])
    for guess in (Activation("none", 0, low, high), Activation("leaky_relu", slope, low, high)):
        if low < high and np.allclose(y, guess(tf.constant(_PROBES)), rtol=1e-6, atol=0):
            return guess
    errors = {
        name: np.max(np.abs(y - known) / np.maximum(1, np.abs(known)))
        for name, known in _named_values().items()
    }
    best = min(errors, key=errors.__getitem__)
    return Activation(best) if errors[best] <= _SMOOTH_TOLERANCE else None


@functools.cache
def _named_values() -> dict[str, Array]:
    names = [name for name in ACTIVATIONS if name != "none"]
    return {name: ACTIVATIONS[name](tf.constant(_PROBES)).numpy() for name in names}
