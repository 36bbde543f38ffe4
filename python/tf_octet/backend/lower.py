"""Turns a float graph and its plan into a graph of model ops."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.plan import REAL, Encoding, Plan
from tf_octet.ir.stock import Stock
from tf_octet.operators import Operator
from tf_octet.operators.base import vector
from tf_octet.operators.cast import cast


def lower(graph: Graph, plan: Plan, tensors: Sequence[Tensor] | None = None) -> Graph:
    """Returns the int8 graph. Its outputs are the real values of `tensors` or of the outputs."""
    lowering = _Lowering(plan)
    for node in graph.nodes:
        lowering.add(node)
    outputs = [lowering.real(t) for t in (graph.outputs if tensors is None else tensors)]
    return Graph(lowering.nodes, graph.inputs, outputs).pruned()


class _Lowering:
    """Implements `operators.base.Lowering`, and lowers the nodes that are no operators."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.nodes: list[Node] = []
        self._codes: dict[Tensor, Tensor] = {}
        self._born_coded: set[Tensor] = set()
        self._only_codes: set[Tensor] = set()
        self._producers: dict[Tensor, Node] = {}

    def add(self, node: Node) -> None:
        self._producers.update(dict.fromkeys(node.outputs, node))
        int8 = node in self.plan.placement.int8
        if isinstance(node, Operator):
            lowered = node.lower(self) if int8 else node.lower_float(self)
        else:
            lowered = self._float(node)
        self.nodes.append(lowered)

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor)

    def real(self, tensor: Tensor) -> Tensor:
        if tensor in self._only_codes:
            self._only_codes.remove(tensor)
            self._cast(tensor, self._codes[tensor], tensor)
        return tensor

    def codes(self, tensor: Tensor) -> Tensor:
        if tensor not in self._codes:
            codes = self._codes[tensor] = tensor.like(dtype=tf.uint8)
            node = self._producers.get(tensor)
            is_float = node not in self.plan.placement.int8
            if isinstance(node, Operator) and is_float and (both := node.quantizing(self, codes)):
                self.nodes.append(both)
            else:
                self._cast(tensor, tensor, codes)
        return self._codes[tensor]

    def either(self, tensor: Tensor) -> tuple[Tensor, Encoding]:
        coded = tensor in self._born_coded
        return (self.codes(tensor), self.encoding(tensor)) if coded else (tensor, REAL)

    def write(self, tensor: Tensor) -> Tensor:
        self._born_coded.add(tensor)
        self._only_codes.add(tensor)
        self._codes[tensor] = tensor.like(dtype=tf.uint8)
        return self._codes[tensor]

    def encoding(self, tensor: Tensor) -> Encoding:
        encoding = self.plan.encodings[tensor]
        return Encoding(vector(encoding.scale), int(encoding.zero_point))

    def _cast(self, tensor: Tensor, source: Tensor, target: Tensor) -> None:
        name = self._producers.get(tensor, tensor).name
        self.nodes.append(cast(name, source, target, self.encoding(tensor)))

    def _float(self, node: Node) -> Node:
        if isinstance(node, Stock) and node.op == "Shape" and node.inputs[0] in self._born_coded:
            codes = self.codes(node.inputs[0])
            return dataclasses.replace(node.with_attrs(T=tf.uint8), inputs=[codes])
        for tensor in node.inputs:
            self.real(tensor)
        return dataclasses.replace(node, graphs=tuple(lower(g, self.plan) for g in node.graphs))
