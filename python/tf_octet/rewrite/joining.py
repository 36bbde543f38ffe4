"""Joins the functions of one model that can be calibrated together, on the same inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tf_octet.frontend.interface import Key
from tf_octet.ir import products
from tf_octet.ir.graph import Graph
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


def distinct(parts: Mapping[Key, Part]) -> list[Key]:
    """The functions whose outputs, one after another, are those of the joint graph."""
    keys, count = [], 0
    for key, part in parts.items():
        if part.outputs.start == count:
            keys.append(key)
            count = part.outputs.stop
    return keys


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
    other = other.with_inputs_as(dict(zip(other.inputs, inputs, strict=True)))
    joint = fold(Graph(main.nodes + other.nodes, main.inputs, main.outputs + other.outputs))
    if _weight_uses(joint) - (_weight_uses(main) | _weight_uses(other)):
        return None
    before, added = joint.outputs[: len(main.outputs)], joint.outputs[len(main.outputs) :]
    for start in range(len(before)):
        if before[start : start + len(added)] == added:  # An exported Keras model has such twins.
            return main, Part(order, range(start, start + len(added)))
    return joint, Part(order, range(len(before), len(joint.outputs)))


def _weight_uses(graph: Graph) -> Counter[bytes]:
    operands = (t for n in graph.all_nodes() if n.kind in products.PRODUCTS for t in n.inputs)
    return Counter(t.digest for t in operands if t.value is not None)
