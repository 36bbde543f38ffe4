"""Plans what needs no calibration: embedding tables, and matrix products with per-row scales."""

from __future__ import annotations

from tf_octet.ir.graph import Graph, Node
from tf_octet.ir.plan import NO_SMOOTHING, Plan, Weights
from tf_octet.ir.scheme import Coding
from tf_octet.operators import Operator
from tf_octet.plan.place import place

_REASON = "it needs calibration data for its ranges"


def plan_without_data(graph: Graph) -> Plan:
    operators = [node for node in graph.nodes if isinstance(node, Operator)]
    codings: dict[Node, Coding] = {
        node: coding
        for node in operators
        for coding in reversed(node.codings)
        if not coding.needs_ranges
    }
    ranged = [node for node in place(graph).int8 if node not in codings]
    placement = place(graph, dict.fromkeys(ranged, _REASON), codings)
    weights: dict[Node, Weights] = {
        node: node.nearest(scheme, NO_SMOOTHING.scale)
        for node in operators
        if node in placement.int8 and (scheme := placement.int8[node].weights)
    }
    dynamic = [node for node, coding in placement.int8.items() if coding.is_dynamic]
    return Plan(placement, {}, weights, dict.fromkeys(dynamic, NO_SMOOTHING))
