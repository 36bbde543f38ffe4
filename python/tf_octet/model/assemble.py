"""The second half of a conversion: from a plan to the model that users call."""

from __future__ import annotations

import dataclasses

from tf_octet.backend.lower import lower
from tf_octet.backend.module import build_module
from tf_octet.frontend.interface import CALL, Key
from tf_octet.ir import products
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.plan import Plan
from tf_octet.model.quantized import QuantizedModel
from tf_octet.operators import Operator
from tf_octet.plan.borrow import borrow_plan
from tf_octet.plan.without_data import plan_without_data
from tf_octet.report import Report
from tf_octet.rewrite.prepare import Prepared


def assemble(prepared: Prepared, plan: Plan, report: Report) -> QuantizedModel:
    """Lowers and exports every function. The report gains a note on each uncalibrated one."""
    joint = lower(prepared.graph, plan)
    graphs: dict[Key, Graph] = {}
    distinct: dict[tuple[Tensor, ...], Graph] = {}  # Exported Keras models have one function twice.
    for key, part in prepared.parts.items():
        graph = part.of(joint)
        graphs[key] = distinct.setdefault((*graph.inputs, *graph.outputs), graph)
    notes = []
    for key, graph in prepared.others.items():
        if prepared.batches:
            other = borrow_plan(graph, prepared.graph, plan)
            notes += _note(key, graph, other)
        else:
            other = plan_without_data(graph)
        graphs[key] = lower(graph, other)
    prepared.original.state.reset()
    endpoints = {key: (interface, graphs[key]) for key, interface in prepared.interfaces.items()}
    root, signatures = build_module(endpoints, prepared.resources)
    report = dataclasses.replace(report, notes=(*report.notes, *notes))
    return QuantizedModel(root, signatures, list(prepared.interfaces[CALL].parameters), report)


def _note(key: Key, graph: Graph, plan: Plan) -> list[str]:
    layers = [
        n
        for n in graph.nodes
        if (isinstance(n, Operator) and n.has_weights) or n.kind in products.PRODUCTS
    ]
    floats = [node.name for node in layers if node not in plan.placement.int8]
    if not layers:
        return []
    what = f"{'Signature' if key.is_signature else 'Method'} {key.name!r} was not calibrated itself"
    shared = f"it shares {len(layers) - len(floats)} of its {len(layers)} layers in int8"
    return [f"{what}: {shared}." + (f" These stay float: {', '.join(floats)}." if floats else "")]
