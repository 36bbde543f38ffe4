"""Stores weights once that several nodes use, such as a language model's table and its head."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Graph, Node, constant
from tf_octet.ir.plan import Plan, Weights
from tf_octet.operators import MatMul
from tf_octet.operators.embedding import Embedding

_FIRST_ROWS = 8
# Two copies in int8 are still half the size of float, and each gets scales of its own.
_FEWEST_REPEATS = 3


def heads_of(graph: Graph) -> dict[Node, tuple[MatMul, float]]:
    """For each tied table: the product whose weights are its transpose, and their factor to it."""
    graph = graph.flat()
    layers = [node for node in graph.nodes if isinstance(node, MatMul)]
    return {
        node: (layer, factor)
        for node in graph.nodes
        if isinstance(node, Embedding)
        for layer in layers
        if layer.weights.shape[::-1] == node.table.shape and (factor := _factor(node, layer))
    }


def _factor(table: Embedding, head: MatMul) -> float | None:
    """A scale of the head's input or output may have been folded into its weights."""
    rows = np.linspace(0, len(table.table) - 1, _FIRST_ROWS, dtype=int)
    a, b = table.table[rows], head.weights.T[rows]
    place = np.abs(a).argmax()
    factor = float(b.flat[place] / a.flat[place]) if a.any() else 0.0
    if not factor or not np.allclose(a * factor, b, 1e-6, 0):
        return None
    columns = zip(table.table.T, head.weights, strict=True)
    return factor if all(np.allclose(x * factor, y, 1e-6, 0) for x, y in columns) else None


def repeated(graph: Graph) -> list[list[MatMul]]:
    """The groups of products that have the same weights, as the steps of an unrolled layer do."""
    groups: dict[Hashable, list[MatMul]] = {}
    for node in graph.flat().nodes:
        if isinstance(node, MatMul):
            weights = constant(node.weights, tf.float32)
            groups.setdefault((weights.shape, weights.digest), []).append(node)
    return [group for group in groups.values() if len(group) >= _FEWEST_REPEATS]


def share(plan: Plan, heads: dict[Node, tuple[MatMul, float]]) -> Plan:
    """Gives each tied table the codes of its head, where both are int8."""
    weights = dict(plan.weights)
    for table, (head, factor) in heads.items():
        if table in weights and head in weights:
            dynamic = plan.placement.int8[head].is_dynamic
            folded = (plan.smoothings[head] if dynamic else plan.encodings[head.inputs[0]]).scale
            columns = np.asarray(1 / (folded * factor), np.float32)
            own = weights[head]
            bias = np.zeros((), np.float32)
            weights[table] = Weights(own.codes.T, own.scale[:, None], bias, columns, own.levels)
    return dataclasses.replace(plan, weights=weights)
