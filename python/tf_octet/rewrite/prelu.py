"""Finds PReLU with a slope for each channel, however it is spelled.

Sums, constant factors, maxima and absolute values all commute with a positive factor. A function
made of them is therefore a line on each side of 0, and its values at 1 and -1 determine it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.regions import collapse
from tf_octet.ir.stock import Stock, is_op
from tf_octet.operators import Activation, Affine

_OPS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "AddV2": np.add,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "RealDiv": np.divide,
    "Relu": lambda v: np.maximum(v, 0),
    "Sub": np.subtract,
}


def collapse_prelus(graph: Graph) -> Graph:
    def choose(regions: list[Graph]) -> tuple[Graph, Activation] | None:
        return next(((r, found) for r in regions if (found := _as_prelu(r))), None)

    def build(editor: Editor, last: Node, x: Tensor, _: Graph, activation: Activation) -> Tensor:
        return editor.build(Affine, last, [x], activation=activation)

    return collapse(graph, _commutes, choose, build)


def _commutes(node: Node) -> bool:
    if not is_op(node, *_OPS) or node.float_reason:
        return False
    constants = [t.value for t in node.inputs if t.value is not None]
    if any(not np.isfinite(v).all() or v.size != (v.shape or (1,))[-1] for v in constants):
        return False
    if node.kind == "RealDiv":
        return node.inputs[1].value is not None and bool(node.inputs[1].value.all())
    return len(constants) == 1 if node.kind == "Mul" else not any(v.any() for v in constants)


def _as_prelu(region: Graph) -> Activation | None:
    [x], [y] = region.inputs, region.outputs
    sizes = {t.value.size for node in region.nodes for t in node.inputs if t.value is not None}
    if not x.channels or x.shape != y.shape or sizes - {1} != {x.channels}:
        return None
    values = {x: np.repeat([[1.0], [-1.0]], x.channels, 1)}
    for node in region.nodes:
        assert isinstance(node, Stock)
        inputs = (values[t] if t.value is None else t.value.ravel() for t in node.inputs)
        values[node.output] = _OPS[node.op](*inputs)
    above, below = values[y]
    if (above != 1).any() or (below == -1).all():
        return None
    return Activation("prelu", slopes=tuple((-below).tolist()))
