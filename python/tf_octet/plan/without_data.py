"""Plans what needs no calibration: tables, products with per-row scales, and learnt ranges."""

from __future__ import annotations

from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.plan import NO_SMOOTHING, Encoding, Placement, Plan, Weights
from tf_octet.ir.scheme import Coding
from tf_octet.operators import Operator
from tf_octet.plan import learnt, tied
from tf_octet.plan.narrow import narrow_codings
from tf_octet.plan.place import place

_REASON = "it needs calibration data for its ranges"


def plan_without_data(graph: Graph, narrow: bool = False) -> Plan:
    """With `narrow`, weights have 4 bits where they can."""
    placement, encodings = _place(graph, {})
    if narrow:
        placement, encodings = _place(graph, narrow_codings(graph, placement.int8))
    weights: dict[Node, Weights] = {}
    for node, coding in placement.int8.items():
        if isinstance(node, Operator) and coding.weights:
            scale = (encodings[node.inputs[0]] if coding.needs_ranges else NO_SMOOTHING).scale
            weights[node] = node.nearest(coding.weights, scale)
    dynamic = [node for node, coding in placement.int8.items() if coding.is_dynamic]
    plan = Plan(placement, encodings, weights, dict.fromkeys(dynamic, NO_SMOOTHING))
    return tied.share(plan, tied.heads_of(graph))


def _place(graph: Graph, wanted: dict[Node, Coding]) -> tuple[Placement, dict[Tensor, Encoding]]:
    """A node that lacks a range takes a coding that needs none, or else stays float."""
    grids = learnt.grids_of(graph, implied=True)
    floats: dict[Node, str] = {
        node: reason
        for node in graph.flat().nodes
        if isinstance(node, Operator) and (reason := node.too_small(None))
    }
    codings = dict(wanted)
    while True:
        placement = place(graph, floats, codings)
        encodings: dict[Tensor, Encoding] = {}
        for tie in placement.ties:
            if found := learnt.range_of(tie, grids):
                encodings |= tie.encodings(found.scales, found.zero_point)
        lacking = [
            node
            for node, coding in placement.int8.items()
            if isinstance(node, Operator) and coding.needs_ranges
            if not all(
                t in encodings
                for t in node.coded_inputs() + node.outputs * (not node.writes_floats)
            )
        ]
        if not lacking:
            return placement, encodings
        for node in lacking:
            if free := node.rangeless_coding:
                codings[node] = free
            else:
                floats[node] = _REASON
