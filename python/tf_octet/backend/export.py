"""The second half of a conversion: from a plan to the functions that users call."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_octet.backend import generation
from tf_octet.backend.lower import lower
from tf_octet.backend.module import Module, Traceable, build_module
from tf_octet.frontend.interface import Key
from tf_octet.ir import products
from tf_octet.ir.graph import Graph, Node
from tf_octet.ir.plan import Plan
from tf_octet.operators import Operator
from tf_octet.plan.borrow import borrow_plan
from tf_octet.plan.without_data import plan_without_data
from tf_octet.rewrite.prepare import Prepared


@dataclasses.dataclass(frozen=True)
class Export:
    """Every function of a model, and a note on each that was not calibrated."""

    module: Module
    notes: Sequence[str] = ()


def export(prepared: Prepared, plan: Plan) -> Export:
    joint = lower(prepared.graph, plan)
    distinct = {part: part.of(joint) for part in prepared.parts.values()}
    graphs: dict[Key, Traceable] = {key: distinct[part] for key, part in prepared.parts.items()}
    notes = []
    for key, graph in prepared.others.items():
        if prepared.batches:
            other = borrow_plan(graph, prepared.graph, plan)
            notes += _note(key, graph, other)
        else:
            other = plan_without_data(graph, any(each.levels for each in plan.weights.values()))
        graphs[key] = lower(graph, other)
    resources = _in_use(prepared)
    if language := prepared.source.language:
        loop = generation.Generation(prepared.graph, plan, language.sampler)
        graphs |= {Key(generation.NAME): loop, Key(generation.NAME, is_signature=True): loop}
        resources += [variable.value for variable in language.sampler.variables]
        notes += loop.notes
    return Export(_module(prepared, graphs, resources), [*prepared.source.notes, *notes])


def _in_use(prepared: Prepared) -> list[Any]:
    """The resources without the variables that have become constants."""
    nodes = (n for graph in (prepared.graph, *prepared.others.values()) for n in graph.all_nodes())
    used = {id(tensor.capture) for node in nodes for tensor in node.inputs}
    return [r for r in prepared.resources if not isinstance(r, tf.Variable) or id(r.handle) in used]


def export_original(prepared: Prepared) -> Export:
    """The user's own functions behind the same interface."""

    def call(key: Key, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return prepared.original(key, inputs)

    endpoints = prepared.source.endpoints
    functions = {key: functools.partial(call, key) for key in endpoints}
    variables = [v for endpoint in endpoints.values() for v in endpoint.function.variables]
    return Export(_module(prepared, functions, [*prepared.resources, *variables]))


def _module(prepared: Prepared, bodies: dict[Key, Any], resources: Sequence[Any]) -> Module:
    endpoints = {key: (interface, bodies[key]) for key, interface in prepared.interfaces.items()}
    endpoints |= {
        key: (generation.INTERFACE, bodies[key]) for key in bodies if key not in endpoints
    }
    return build_module(endpoints, resources)


def _note(key: Key, graph: Graph, plan: Plan) -> list[str]:
    layers = list(filter(_is_layer, graph.flat().nodes))
    floats = [node.name for node in layers if node not in plan.placement.int8]
    if not layers:
        return []
    what = f"{'Signature' if key.is_signature else 'Method'} {key.name!r} was not calibrated itself"
    shared = f"it shares {len(layers) - len(floats)} of its {len(layers)} layers in int8"
    return [f"{what}: {shared}." + (f" These stay float: {', '.join(floats)}." if floats else "")]


def _is_layer(node: Node) -> bool:
    return node.has_weights if isinstance(node, Operator) else node.kind in products.PRODUCTS
