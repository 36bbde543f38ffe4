"""Plans what needs no calibration: embedding tables, and matrix products with per-row scales."""

from __future__ import annotations

from tf_octet.ir.graph import Graph, Node
from tf_octet.ir.plan import NO_SMOOTHING, Plan, Weights
from tf_octet.operators import Embedding, MatMul
from tf_octet.plan.place import place
from tf_octet.plan.round_weights import nearest, round_table

_REASON = "it needs calibration data for its ranges"


def plan_without_data(graph: Graph) -> Plan:
    ranged = [node for node in place(graph).int8 if not isinstance(node, MatMul | Embedding)]
    by_row = {node for node in graph.nodes if isinstance(node, MatMul)}
    placement = place(graph, dict.fromkeys(ranged, _REASON), by_row)
    weights: dict[Node, Weights] = {}
    for node in placement.int8:
        if isinstance(node, MatMul):
            weights[node] = nearest(node, NO_SMOOTHING.step)
        elif isinstance(node, Embedding):
            weights[node] = round_table(node)
    return Plan(placement, {}, weights, dict.fromkeys(placement.by_row, NO_SMOOTHING))
