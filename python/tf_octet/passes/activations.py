"""Collapses each function of one tensor into one node, however many ops spell it.

The function is evaluated and compared with the epilogue's activations, so no spelling is listed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_octet.graph import export
from tf_octet.graph.editor import Editor, rewrite
from tf_octet.graph.ir import Array, Graph, Links, Node, Tensor
from tf_octet.graph.nodes import ACTIVATIONS, Activation, Affine, Lookup
from tf_octet.graph.stock import Stock

_LINEAR = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg"})
_NONLINEAR = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil ClipByValue Cos Cosh DivNoNan Elu Equal Erf Erfc
    Exp Expm1 Floor Greater GreaterEqual LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot
    LogicalOr Maximum Minimum NotEqual OnesLike Pow Reciprocal Relu Relu6 Rint Round Rsqrt SelectV2
    Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square SquaredDifference Tan Tanh ZerosLike
"""
ELEMENTWISE = _LINEAR.union(_NONLINEAR.split())
_FAR = np.geomspace(1e-6, 1e9, 151)
_PROBES = np.concatenate([-_FAR[::-1], np.linspace(-8, 8, 1025), _FAR]).astype(np.float32)
# Mixed-precision models round their constants to float16. A quantization step is far coarser.
_SMOOTH_TOLERANCE = 5e-4


def collapse_activations(graph: Graph) -> Graph:
    links = graph.links()
    order = {node: i for i, node in enumerate(graph.nodes)}
    found: dict[Tensor, tuple[Graph, Activation | None]] = {}
    absorbed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node not in absorbed and _elementwise(node) and node.output.dtype == tf.float32:
            choice = _choose(_regions(node, links, order))
            if choice is not None:
                found[node.output] = choice
                absorbed.update(choice[0].nodes)
    results: dict[Tensor, Tensor] = {}

    def rule(node: Stock, editor: Editor) -> Tensor | None:
        if not node.outputs or node.output not in found:
            return None
        region, activation = found[node.output]
        inputs = [results.get(region.inputs[0], region.inputs[0])]
        reason = next((n.float_reason for n in region.nodes if n.float_reason), None)
        own = {"activation": activation} if activation else {"function": _function(region)}
        kind = Affine if activation else Lookup
        results[node.output] = editor.build(kind, node, inputs, float_reason=reason, **own)
        return results[node.output]

    return rewrite(graph, Stock, rule)


def _elementwise(node: Node | None) -> bool:
    if not isinstance(node, Stock) or node.op not in ELEMENTWISE or not node.output.rank:
        return False
    shapes = [t.shape for t in node.inputs if t.value is None]
    constants = [t.value for t in node.inputs if t.value is not None]
    same_rank = all(shape is not None and len(shape) == node.output.rank for shape in shapes)
    return bool(shapes) and same_rank and all(value.size == 1 for value in constants)


def _regions(last: Node, links: Links, order: dict[Node, int]) -> list[Graph]:
    """The ever larger groups of ops that end in `last` and compute a function of one tensor."""
    members, regions = {last}, []
    edge = {t for t in last.inputs if t.value is None}
    while True:
        if len(edge) == 1 and next(iter(edge)).dtype == tf.float32:
            regions.append(Graph(sorted(members, key=order.__getitem__), list(edge), last.outputs))
        inner = [
            links.producer[t]
            for t in edge
            if _elementwise(links.producer.get(t))
            and t not in links.outputs
            and members.issuperset(links.consumers[t])
        ]
        if not inner:
            return regions
        node = max(inner, key=order.__getitem__)
        members.add(node)
        edge = (edge - {node.output}) | {t for t in node.inputs if t.value is None}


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
    return node.kind in _LINEAR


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
    return tf.reshape(export.known_value(tensor), [])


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
