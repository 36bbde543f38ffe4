"""Joins the functions of one model that can be calibrated together, on the same inputs."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import NamedTuple

import tensorflow as tf

from tf_octet.ir import products
from tf_octet.ir.graph import Graph, substitute
from tf_octet.rewrite.fold import fold


class Part(NamedTuple):
    """Where one function lies in the joint graph: indexes into its inputs and outputs."""

    inputs: tuple[int, ...]
    outputs: range

    def of(self, graph: Graph) -> Graph:
        inputs = [graph.inputs[i] for i in self.inputs]
        return Graph(graph.nodes, inputs, [graph.outputs[i] for i in self.outputs]).pruned()


def whole(graph: Graph) -> Part:
    return Part(tuple(range(len(graph.inputs))), range(len(graph.outputs)))


def join(
    main: Graph, main_specs: list[tf.TensorSpec], other: Graph, specs: list[tf.TensorSpec]
) -> tuple[Graph, Part] | None:
    """Adds `other` to `main`, unless it has other inputs or feeds shared layers something else.

    A signature that takes raw pixels where `main` takes normalized ones is of the second kind.
    """
    names, main_names = [s.name for s in specs], [s.name for s in main_specs]
    by_name = sorted(names) == sorted(main_names) and len(set(names)) == len(names)
    order = tuple(map(main_names.index, names) if by_name else range(len(specs)))
    if len(specs) != len(main_specs) or any(node.stateful for node in main.nodes + other.nodes):
        return None
    inputs = [main.inputs[i] for i in order]
    if any(
        (a.dtype, a.shape) != (b.dtype, b.shape) for a, b in zip(inputs, other.inputs, strict=True)
    ):
        return None
    shared = dict(zip(other.inputs, inputs, strict=True))
    nodes = [dataclasses.replace(n, inputs=substitute(n.inputs, shared)) for n in other.nodes]
    joint = fold(
        Graph(main.nodes + nodes, main.inputs, main.outputs + substitute(other.outputs, shared))
    )
    if _weight_uses(joint) - (_weight_uses(main) | _weight_uses(other)):
        return None
    return joint, Part(order, range(len(main.outputs), len(joint.outputs)))


def _weight_uses(graph: Graph) -> Counter[bytes]:
    operands = (t for node in graph.nodes if node.kind in products.PRODUCTS for t in node.inputs)
    return Counter(t.digest for t in operands if t.value is not None)
