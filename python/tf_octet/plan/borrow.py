"""Plans a graph that the data does not fit, from the plan of one that shares its layers.

A trained layer expects the same values whichever signature leads to it, so its encodings carry
over, and its int8 weights are stored once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.plan import Plan
from tf_octet.operators import Weighted
from tf_octet.plan.place import place

_NO_TWIN = "the calibration data does not reach it"


def borrow_plan(graph: Graph, lender: Graph, plan: Plan) -> Plan:
    """Nodes without an int8 twin in `lender` stay float."""
    flat = graph.flat()
    twins, tensors = _match(flat, lender.flat(), plan)
    encodings = {t: plan.encodings[twin] for t, twin in tensors.items() if twin in plan.encodings}
    floats = {node: _NO_TWIN for node in flat.nodes if node not in twins}
    smoothings = {n: plan.smoothings[twin] for n, twin in twins.items() if twin in plan.smoothings}
    weights = {node: plan.weights[twin] for node, twin in twins.items() if twin in plan.weights}
    codings = {node: plan.placement.int8[twin] for node, twin in twins.items()}
    fast = frozenset(node for node, twin in twins.items() if twin in plan.fast_activations)
    return Plan(place(graph, floats, codings), encodings, weights, smoothings, fast)


def _match(
    graph: Graph, lender: Graph, plan: Plan
) -> tuple[dict[Node, Node], dict[Tensor, Tensor]]:
    """Pairs weighted layers by their weights, and follows the nodes after them."""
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
    if isinstance(node, Weighted):
        return tensors.get(node.inputs[0], twin.inputs[0]) is twin.inputs[0]
    if node.has_weights and not node.graphs:  # It has no ranges, so only its weights matter.
        return all(a.value is None or _same_constant(a, b) for a, b in pairs)
    return bool(pairs) and all(tensors.get(a) is b or _same_constant(a, b) for a, b in pairs)


def _same_constant(a: Tensor, b: Tensor) -> bool:
    return a.value is not None and b.value is not None and a.digest == b.digest


def _fingerprint(node: Node) -> Hashable:
    return node.kind, len(node.inputs), len(node.outputs), node.fingerprint()
