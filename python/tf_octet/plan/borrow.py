"""Plans a graph that the data does not fit, from the plan of one that shares its layers.

A trained layer expects the same values whichever signature leads to it, so its encodings carry
over, and its int8 weights are stored once.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.plan import Plan
from tf_octet.ir.stock import Stock
from tf_octet.operators import Embedding, Lookup, Weighted
from tf_octet.plan.place import place

_NO_TWIN = "the calibration data does not reach it"


def borrow_plan(graph: Graph, lender: Graph, plan: Plan) -> Plan:
    """Nodes without an int8 twin in `lender` stay float."""
    twins, tensors = _match(graph, lender, plan)
    encodings = {t: plan.encodings[twin] for t, twin in tensors.items() if twin in plan.encodings}
    floats = {node: _NO_TWIN for node in graph.nodes if node not in twins}
    smoothings = {n: plan.smoothings[twin] for n, twin in twins.items() if twin in plan.smoothings}
    weights = {node: plan.weights[twin] for node, twin in twins.items() if twin in plan.weights}
    return Plan(place(graph, floats, smoothings), encodings, weights, smoothings)


def _match(
    graph: Graph, lender: Graph, plan: Plan
) -> tuple[dict[Node, Node], dict[Tensor, Tensor]]:
    """Pairs weighted layers by their weights, and follows the nodes after them step by step."""
    candidates = defaultdict(list)
    for node in lender.nodes:
        candidates[_fingerprint(node)].append(node)
    twins: dict[Node, Node] = {}
    tensors: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        fitting = [n for n in candidates[_fingerprint(node)] if _fits(node, n, tensors)]
        if not fitting:
            continue
        twin = fitting[0]
        tensors.update(zip(node.outputs, twin.outputs, strict=True))
        if isinstance(node, Weighted):
            tensors[node.inputs[0]] = twin.inputs[0]
        if twin in plan.placement.int8:
            twins[node] = twin
    return twins, tensors


def _fits(node: Node, twin: Node, tensors: dict[Tensor, Tensor]) -> bool:
    pairs = [(a, b) for a, b in zip(node.inputs, twin.inputs, strict=True) if a.dtype.is_floating]
    if any(a.channels != b.channels for a, b in zip(node.outputs, twin.outputs, strict=True)):
        return False
    if isinstance(node, Embedding):
        return node.inputs[0].digest == twin.inputs[0].digest
    if isinstance(node, Weighted):
        return tensors.get(node.inputs[0], twin.inputs[0]) is twin.inputs[0]
    return bool(pairs) and all(tensors.get(a) is b for a, b in pairs)


def _fingerprint(node: Node) -> Hashable:
    """Equal for nodes that compute the same function of their inputs."""
    arity = type(node).__name__, len(node.inputs), len(node.outputs)
    if isinstance(node, Stock):
        # A reshape's target can differ by the batch size alone.
        operands = node.inputs[:1] if node.op == "Reshape" else node.inputs
        return arity, node.op, tuple(t.digest for t in operands if t.value is not None)
    if isinstance(node, Lookup):
        return arity, node.function(tf.linspace(-8.0, 8.0, 257)).numpy().tobytes()
    own = [f.name for f in dataclasses.fields(node)][len(dataclasses.fields(Node)) :]
    values = (getattr(node, name) for name in own)
    return arity, tuple(v.tobytes() if isinstance(v, np.ndarray) else v for v in values)
