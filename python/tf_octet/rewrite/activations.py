"""Collapses each function of one tensor into one node, however many ops spell it.

It is an activation of the epilogue if the two have one normal form, so no spelling is listed. Trial
values only propose the bounds of a clamp, and veto.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir import execute
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.regions import collapse
from tf_octet.ir.stock import ELEMENTWISE, LINEAR_OPS, POLES, Stock, has_jump
from tf_octet.operators import ACTIVATIONS, LINEAR, Activation, Affine, Lookup
from tf_octet.rewrite import algebra
from tf_octet.rewrite.algebra import X

_FAR = np.geomspace(1e-6, 1e9, 151)
_TRIALS = np.concatenate([-_FAR[::-1], np.linspace(-8, 8, 1025), _FAR]).astype(np.float32)
_FLOAT32_TOLERANCE = 1e-6
# Mixed-precision models round their constants to float16. A quantization step is far coarser.
_FLOAT16_TOLERANCE = 5e-4

_LARGEST_GAIN = 16

_HARD_SIGMOID = algebra.relu6(X + 3) * Fraction(1, 6)
_FORMS = {
    "hard_swish": X * _HARD_SIGMOID,
    "hard_sigmoid": _HARD_SIGMOID,
    "sigmoid": algebra.sigmoid(X),
    "swish": X * algebra.sigmoid(X),
    "tanh": algebra.tanh(X),
    "gelu": X * (algebra.erf(X * 0.5**0.5) + 1) * 0.5,
    "gelu_tanh": X * (algebra.tanh((X + X * X * X * 0.044715) * (2 / math.pi) ** 0.5) + 1) * 0.5,
}
_BOUNDED = ("hard_sigmoid", "sigmoid", "tanh")


def collapse_activations(graph: Graph) -> Graph:
    return collapse(graph, _elementwise, _choose, _build)


def _build(
    editor: Editor, last: Node, x: Tensor, region: Graph, activation: Activation | None
) -> Tensor:
    reason = next((n.float_reason for n in region.nodes if n.float_reason), None)
    if not activation and (gain := _gain_of_swish(region)):
        # The layers before and after it take the two factors into their weights.
        for factor, named in ((gain, Activation("swish")), (1 / gain, LINEAR)):
            scale = np.array(factor, np.float32)
            x = editor.build(Affine, last, [x], float_reason=reason, scale=scale, activation=named)
        return x
    fields: dict[str, Any] = (
        {"activation": activation}
        if activation
        else {
            "function": _function(region),
            "spelling": _spelling(region),
            "abrupt": _is_abrupt(region),
            "partial": _is_partial(region),
            "inverts": any(node.kind == "Rsqrt" for node in region.nodes),
        }
    )
    return editor.build(Affine if activation else Lookup, last, [x], float_reason=reason, **fields)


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


def _spelling(region: Graph) -> Hashable:
    places = {node.output: i for i, node in enumerate(region.nodes)}
    return tuple((node.fingerprint(), tuple(map(places.get, node.inputs))) for node in region.nodes)


def _scalar(tensor: Tensor) -> tf.Tensor:
    return tf.reshape(execute.known_value(tensor), [])


def _is_abrupt(region: Graph) -> bool:
    """Whether it jumps, or has a pole that no clip or epsilon of its own keeps the input from."""
    linear = {region.inputs[0]}
    for node in region.nodes:
        pole = POLES.get(node.kind)
        if has_jump(node) or (pole is not None and node.inputs[pole] in linear):
            return True
        if _is_linear(node) and all(t in linear or t.value is not None for t in node.inputs):
            linear.add(node.output)
    return False


def _is_partial(region: Graph) -> bool:
    bounded = any(node.bounded_inputs() for node in region.nodes)
    return bounded and bool(np.isnan(_function(region)(tf.constant(_TRIALS))).any())


def _match(region: Graph) -> Activation | None:
    form = algebra.of_region(region)
    y = _function(region)(tf.constant(_TRIALS)).numpy()
    if form is None or not np.isfinite(y).all():
        return None
    return _match_clamp(form, y) or _match_named(form, y, _has_narrow_constants(region))


def _gain_of_swish(region: Graph) -> float | None:
    """The `k` for which it is `x * sigmoid(k * x)`, which is `swish(k * x) / k`, as in CLIP."""
    form = algebra.of_region(region)
    constants = (
        t.value.item() for node in region.nodes for t in node.inputs if t.value is not None
    )
    for gain in filter(lambda k: 1 / _LARGEST_GAIN < k < _LARGEST_GAIN, constants):
        if form is not None and form.terms == (X * algebra.sigmoid(X * gain)).terms:
            return float(gain)
    return None


def _match_clamp(form: algebra.Form, y: Array) -> Activation | None:
    low = float(y[0]) if y[0] == y[1] else -np.inf
    high = float(y[-1]) if y[-1] == y[-2] else np.inf
    slope = float(y[len(_FAR) - 1] / _TRIALS[len(_FAR) - 1])
    for guess, known in (
        (Activation("none", 0, low, high), X),
        (Activation("leaky_relu", slope, low, high), algebra.leaky_relu(X, slope)),
    ):
        known = algebra.maximum(known, low) if low > -np.inf else known
        known = algebra.minimum(known, high) if high < np.inf else known
        proven = low < high and form.equals(known, _FLOAT32_TOLERANCE)
        if proven and np.allclose(y, guess(tf.constant(_TRIALS)), _FLOAT32_TOLERANCE, 0):
            return guess
    return None


def _match_named(form: algebra.Form, y: Array, narrow: bool) -> Activation | None:
    tolerance = _FLOAT16_TOLERANCE if narrow else _FLOAT32_TOLERANCE
    name = next((name for name, known in _FORMS.items() if form.equals(known, tolerance)), None)
    if name is None:
        return None
    known = ACTIVATIONS[name](tf.constant(_TRIALS)).numpy()
    if np.max(np.abs(y - known) / np.maximum(1, np.abs(known))) > _FLOAT16_TOLERANCE:
        return None
    # The last bit of a bound may be what keeps a later logarithm finite.
    widens = name in _BOUNDED and not narrow and (known[0] < y[0] or known[-1] > y[-1])
    return None if widens else Activation(name)


def _has_narrow_constants(region: Graph) -> bool:
    """Whether all are float16 or bfloat16 numbers, as in a mixed-precision model."""
    values = [t.value.item() for node in region.nodes for t in node.inputs if t.value is not None]
    exact = tf.constant(values, tf.float32)
    return any(
        np.array_equal(tf.cast(tf.cast(exact, dtype), tf.float32), exact)
        for dtype in (tf.float16, tf.bfloat16)
    )
