"""Decides which nodes run in int8, and which tensors must share their encodings."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import tensorflow as tf
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tf_octet.ir import products
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.plan import Placement, Tie
from tf_octet.ir.stock import POLES, Stock, has_jump, is_op
from tf_octet.operators import (
    Embedding,
    Fused,
    Lookup,
    Mul,
    Operator,
    Weighted,
    movement,
)

# Quantizing an element costs about as much as this many float multiply-adds.
_QUANTIZE_COST = 2
_FEEDS_ABRUPT_OP = "a comparison, a guard or a pole after it needs unrounded values"


def place(
    graph: Graph, keep_float: Mapping[Node, str] | None = None, by_row: Collection[Node] = ()
) -> Placement:
    """Puts in int8 whatever can be and gains from it.

    `keep_float` gives more nodes a reason, and `by_row` holds the products that read floats.
    """
    floats = dict.fromkeys(_before_abrupt_ops(graph), _FEEDS_ABRUPT_OP) | dict(keep_float or {})
    obstacles = {node: floats.get(node) or _obstacle(node) for node in graph.nodes}
    state = _State(graph, {node: reason for node, reason in obstacles.items() if reason}, by_row)
    while state.demote():
        pass
    int8 = [node for node in graph.nodes if state.is_int8(node)]
    tensors = [t for node in graph.nodes for t in node.inputs + node.outputs] + graph.outputs
    unrounded = frozenset(t for t in tensors if t.dtype == tf.float32 and not state.born_coded(t))
    coded = frozenset(int8)
    return Placement(
        coded, coded.intersection(by_row), state.reasons, _ties(int8, state), unrounded
    )


def _before_abrupt_ops(graph: Graph) -> Iterator[Node]:
    """The nodes that would round the values that such an op sees.

    Once a layer has made the values inexact, it is enough that the last epilogue writes floats.
    """
    inexact: set[Tensor] = set()
    for node in graph.nodes:
        if isinstance(node, Weighted | Embedding) or not inexact.isdisjoint(node.inputs):
            inexact.update(node.outputs)
    unrounded: set[Tensor] = set()
    for node in reversed(graph.nodes):
        writes_floats = isinstance(node, Fused | Embedding) and node.output in inexact
        rounds = not writes_floats and not _obstacle(node)
        feeds = rounds and not unrounded.isdisjoint(node.outputs)
        if feeds:
            yield node
        if feeds or has_jump(node) or (isinstance(node, Lookup) and node.abrupt):
            unrounded.update(node.inputs)
        elif node.kind in POLES:
            unrounded.add(node.inputs[POLES[node.kind]])


def _obstacle(node: Node) -> str | None:
    if node.float_reason:
        return node.float_reason
    if isinstance(node, Operator):
        return node.obstacle()
    if not isinstance(node, Stock) or movement.moved_inputs(node):
        return None
    if node.functions:
        return "it is a loop, a branch or a compiled call"
    if node.op in products.PRODUCTS:
        if node.output.dtype != tf.float32:
            return f"it computes in {node.output.dtype.name}"
        if node.inputs[0].shape is None:
            return "the rank of its input is unknown"
        if all(t.value is None for t in node.inputs if t.dtype == tf.float32):
            return "it has no constant weights"
        return f"this form of {node.op} has no int8 op"
    return "it has no int8 form"


class _State:
    """Starts from every candidate in int8, and returns to float those that gain nothing."""

    def __init__(self, graph: Graph, reasons: dict[Node, str], by_row: Collection[Node]) -> None:
        self.nodes = graph.nodes
        self.links = graph.links()
        self.reasons = reasons
        self.by_row = by_row

    def coded_inputs(self, node: Node) -> list[Tensor]:
        """The inputs that an int8 node can only take as codes."""
        if node in self.by_row:
            return []
        return node.coded_inputs() if isinstance(node, Operator) else movement.moved_inputs(node)

    def is_int8(self, node: Node | None) -> bool:
        return node is not None and node not in self.reasons

    def readers(self, tensor: Tensor) -> list[Node]:
        """The nodes that read the elements of `tensor`, not only its shape."""
        return [node for node in self.links.consumers[tensor] if not is_op(node, "Shape")]

    def takes_codes(self, node: Node, tensor: Tensor) -> bool:
        # A gate is small and scales everything, so rounding it would cost much and save nothing.
        is_gate = isinstance(node, Mul) and tensor is node.inputs[1] and _broadcasts(tensor, node)
        rows = node in self.by_row and tensor is node.inputs[0]
        return self.is_int8(node) and not is_gate and not rows

    def needs_codes(self, tensor: Tensor) -> bool:
        return any(self.is_int8(n) and tensor in self.coded_inputs(n) for n in self.readers(tensor))

    def born_coded(self, tensor: Tensor) -> bool:
        producer = self.links.producer.get(tensor)
        if not (self.is_int8(producer) and isinstance(producer, Fused)):
            return self.is_int8(producer) and not isinstance(producer, Embedding)
        readers = self.readers(tensor)
        return tensor not in self.links.outputs and all(
            self.takes_codes(n, tensor) for n in readers
        )

    def demote(self) -> bool:
        """Makes one sweep each way, and says whether anything changed."""
        before = len(self.reasons)
        for node in (*self.nodes, *reversed(self.nodes)):
            if self.is_int8(node) and (reason := self._no_gain(node)):
                self.reasons[node] = reason
        return len(self.reasons) > before

    def _no_gain(self, node: Node) -> str | None:
        if isinstance(node, Embedding):
            return None
        fed = any(map(self._has_codes, self.coded_inputs(node)))
        if isinstance(node, Weighted):
            uses = node.weights.size / (node.inputs[0].channels or 1)
            alone = not self.born_coded(node.inputs[0]) and not self.born_coded(node.output)
            slower = alone and uses <= _QUANTIZE_COST
            return "quantizing its input would cost more than int8 saves" if slower else None
        if not fed:
            return "its input is float"
        read = any(self.takes_codes(n, t) for t in node.outputs for n in self.readers(t))
        return None if read or isinstance(node, Fused) else "only float ops read its result"

    def _has_codes(self, tensor: Tensor) -> bool:
        """Whether codes exist anyway, because they are written or a weighted layer reads them."""
        return self.born_coded(tensor) or any(
            isinstance(node, Weighted) and self.is_int8(node) and tensor in self.coded_inputs(node)
            for node in self.readers(tensor)
        )


def _broadcasts(tensor: Tensor, node: Node) -> bool:
    own, full = tensor.shape or (), node.output.shape or ()
    return len(own) < len(full) or own.count(1) > full.count(1)


def _ties(int8: list[Node], state: _State) -> list[Tie]:
    coded = (
        t for n in int8 for t in (*state.coded_inputs(n), *filter(state.born_coded, n.outputs))
    )
    tensors = list(dict.fromkeys(coded))
    routes = [route for node in int8 for route in movement.routes(node)]
    uniform = [t for node in int8 if isinstance(node, Lookup) for t in node.inputs + node.outputs]
    slots = _slots(tensors, routes, uniform)
    index = {tensor: i for i, tensor in enumerate(tensors)}
    edges = [(np.array([index[r.source]]), np.array([index[r.target]])) for r in routes]
    groups: dict[int, list[Tensor]] = {}
    for tensor, label in zip(tensors, _components(len(tensors), edges), strict=True):
        groups.setdefault(label, []).append(tensor)
    moved = {route.target for route in routes}
    return [_tie(group, slots, moved, state) for group in groups.values()]


def _tie(group: list[Tensor], slots: dict[Tensor, Array], moved: set[Tensor], state: _State) -> Tie:
    used = np.unique(np.concatenate([slots[tensor] for tensor in group]))
    own = {tensor: np.searchsorted(used, slots[tensor]) for tensor in group}
    own = {tensor: np.asarray(i[0]) if (i == i[0]).all() else i for tensor, i in own.items()}
    producer = state.links.producer.get(group[0])
    optional = len(group) == 1 and isinstance(producer, Fused) and not state.needs_codes(group[0])
    return Tie(own, len(used), tuple(t for t in group if t not in moved), optional)


def _slots(
    tensors: list[Tensor], routes: list[movement.Route], uniform: list[Tensor]
) -> dict[Tensor, Array]:
    """Numbers the channels of all tensors, so that those which must share a step are equal."""
    ends = np.cumsum([0] + [tensor.channels or 1 for tensor in tensors])
    ids = {t: np.arange(ends[i], ends[i + 1]) for i, t in enumerate(tensors)}

    def edges() -> Iterator[tuple[Array, Array]]:
        whole = [ids[tensor] for tensor in uniform]
        for source, target, source_channels, target_channels in routes:
            if source_channels is None:
                whole.append(np.concatenate([ids[source], ids[target]]))
            else:
                yield ids[source][source_channels], ids[target][target_channels]
        yield from ((channels[:-1], channels[1:]) for channels in whole)

    labels = _components(ends[-1], list(edges()))
    return {tensor: labels[channels] for tensor, channels in ids.items()}


def _components(size: int, edges: list[tuple[Array, Array]]) -> Array:
    if not edges:
        return np.arange(size)
    starts, ends = (np.concatenate(side) for side in zip(*edges, strict=True))
    matrix = coo_array((np.ones(len(starts)), (starts, ends)), shape=(size, size))
    labels: Array = connected_components(matrix, directed=False)[1]
    return labels
