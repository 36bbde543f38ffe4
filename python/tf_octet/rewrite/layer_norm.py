"""Collapses each layer or RMS normalization of the last axis into one node.

As with activations, the ops are evaluated and compared with the formula, so no spelling is listed.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir import execute, regions
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.stock import BATCH_NORMS, Stock
from tf_octet.operators import LayerNorm

_ROOTS = frozenset({"Rsqrt", "Sqrt", "Pow", *BATCH_NORMS})
_OTHERS = """
    Add AddV2 BiasAdd Mean Mul Neg RealDiv Reciprocal Square SquaredDifference Sub Sum
    Fill Pack Prod Reshape Shape
"""
# Trial inputs can miss a clamp or a slice, so these may only act on shapes and on a row's moments.
_NOT_ON_ROWS = ("Maximum", "StridedSlice")
_ALLOWED = _ROOTS.union(_OTHERS.split(), _NOT_ON_ROWS)
# The sizes of the trial inputs. The small ones reveal epsilon, and the extremes any clamp.
_SPREADS = (1, 1e-2, 1e-4, 1e-6, 1e-12, 0, 1e6)
_FITTING_SPREAD = 1e5
_TOLERANCE = 1e-3
# Trained scales can be so small that their products underflow.
_NEGLIGIBLE = 1e-25


def collapse_layer_norms(graph: Graph) -> Graph:
    def build(editor: Editor, last: Node, x: Tensor, _: Graph, fields: dict[str, Any]) -> Tensor:
        return editor.build(LayerNorm, last, [x], **fields)

    return regions.collapse(graph, _may_belong, _choose, build)


def _may_belong(node: Node) -> bool:
    if not isinstance(node, Stock) or node.op not in _ALLOWED or node.float_reason:
        return False
    if node.op in _NOT_ON_ROWS:
        return node.output.dtype.is_integer or node.output.channels == 1
    return node.op not in BATCH_NORMS or bool(node.attr("is_training"))


def _choose(candidates: list[Graph]) -> tuple[Graph, dict[str, Any]] | None:
    for region in reversed(candidates):
        x, y = region.inputs[0], region.outputs[0]
        kinds = {node.kind for node in region.nodes}
        reduces = not kinds.isdisjoint(("Mean", "Sum", *BATCH_NORMS))
        plausible = reduces and kinds & _ROOTS and (x.channels or 0) > 1 and x.shape == y.shape
        if plausible and not _varies_by_position(region) and (fields := _fit(region)):
            return region, fields
    return None


def _varies_by_position(region: Graph) -> bool:
    constants = (t for node in region.nodes for t in node.inputs if t.dtype.is_floating)
    batch_norms = any(node.kind in BATCH_NORMS for node in region.nodes)
    sizes = (1, region.inputs[0].channels)
    return not batch_norms and any(
        t.value is not None and t.value.size not in sizes for t in constants
    )


def _trial_shape(region: Graph) -> list[int]:
    """A few rows, unless a reshape may count on the static sizes."""
    *leading, channels = region.inputs[0].shape or ()
    reshapes = any(node.kind == "Reshape" for node in region.nodes)
    kept = (n if reshapes or n == 1 else None for n in leading)
    return [n or 2 + axis for axis, n in enumerate((*kept, channels))]


def _fit(region: Graph) -> dict[str, Any] | None:
    shape = _trial_shape(region)
    random = np.random.default_rng(0)
    # Signs alternate, so that no element lies near its row's mean.
    signs = 1 - 2 * (np.arange(shape[-1]) % 2)
    fitting = random.uniform(1, 1.5, shape) * signs * _FITTING_SPREAD
    trial = (random.normal(size=shape) + signs + 0.5) * random.uniform(0.5, 2, (*shape[:-1], 1))

    def evaluate(x: Array) -> Array:
        [y] = execute.run(region, [x.astype(np.float32)])
        return np.asarray(tf.ensure_shape(y, shape), np.float64).reshape(-1, shape[-1])

    try:
        plus, minus = evaluate(fitting), evaluate(-fitting)
    except (tf.errors.OpError, ValueError):  # It needs other sizes, so it is something else.
        return None
    bias = (plus + minus).mean(0) / 2
    seen = functools.cache(lambda spread: evaluate(trial * spread))
    with np.errstate(all="ignore"):
        for center, epsilon in itertools.product((True, False), _epsilons(region)):
            scale = ((plus - bias) / _normalized(fitting, center, epsilon)).mean(0)
            slack = _TOLERANCE * (np.abs(scale) + np.abs(bias)) + _NEGLIGIBLE
            wanted = (_normalized(trial * s, center, epsilon) * scale + bias for s in _SPREADS)
            if np.isfinite(slack).all() and all(
                np.allclose(y, seen(spread), 0, slack, equal_nan=True)
                for y, spread in zip(wanted, _SPREADS, strict=True)
            ):
                vectors = {"scale": scale.astype(np.float32), "bias": bias.astype(np.float32)}
                return vectors | {"epsilon": epsilon, "center": center}
    return None


def _epsilons(region: Graph) -> list[float]:
    values = [t.value for node in region.nodes for t in node.inputs if t.dtype.is_floating]
    found = {float(value.item()) for value in values if value is not None and value.size == 1}
    found |= {node.attr("epsilon", 0.0) for node in region.nodes if isinstance(node, Stock)}
    return sorted((epsilon for epsilon in found if 0 <= epsilon < np.inf), reverse=True)


def _normalized(x: Array, center: bool, epsilon: float) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    rows = rows - rows.mean(1, keepdims=True) * center
    result: Array = rows / np.sqrt(np.square(rows).mean(1, keepdims=True) + epsilon)
    return result
