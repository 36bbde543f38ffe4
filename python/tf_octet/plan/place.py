"""Decides which nodes run in int8, and which tensors must share their encodings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tf_octet.ir import products
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.plan import Placement, Tie
from tf_octet.ir.scheme import Coding
from tf_octet.ir.stock import Stock, is_op
from tf_octet.operators import Operator
from tf_octet.operators.base import Route
from tf_octet.plan.hazards import needing_floats

# Quantizing an element costs about as much as this many float multiply-adds.
_QUANTIZE_COST = 2


def place(
    graph: Graph,
    keep_float: Mapping[Node, str] | None = None,
    codings: Mapping[Node, Coding] | None = None,
) -> Placement:
    """Puts in int8 whatever can be and gains from it.

    `keep_float` gives more nodes a reason, and `codings` gives some another than their first.
    """
    graph = graph.flat()
    able = [n for n in graph.nodes if isinstance(n, Operator) and not _obstacle(n)]
    floats = needing_floats(graph, able) | dict(keep_float or {})
    obstacles = {node: floats.get(node) or _obstacle(node) for node in graph.nodes}
    state = _State(graph, {n: reason for n, reason in obstacles.items() if reason}, codings or {})
    while state.demote():
        pass
    tensors = [t for node in graph.nodes for t in node.inputs + node.outputs] + graph.outputs
    unrounded = frozenset(t for t in tensors if t.dtype == tf.float32 and not state.born_coded(t))
    int8: dict[Node, Coding] = {node: state.coding(node) for node in state.int8}
    return Placement(int8, state.reasons, _ties(state), unrounded)


def without_weights(graph: Graph) -> dict[Node, str]:
    """What stays float in a language model."""
    nodes = (n for n in graph.flat().nodes if isinstance(n, Operator) and not n.has_weights)
    return {node: _obstacle(node) or "tokens differ too much for fixed scales" for node in nodes}


def _obstacle(node: Node) -> str | None:
    if node.float_reason:
        return node.float_reason
    if isinstance(node, Operator):
        return node.obstacle()
    if node.graphs or (isinstance(node, Stock) and node.functions):
        return "it is a loop, a branch or a compiled call"
    if node.kind in products.PRODUCTS:
        if node.output.dtype != tf.float32:
            return f"it computes in {node.output.dtype.name}"
        if node.inputs[0].shape is None:
            return "the rank of its input is unknown"
        if all(t.value is None for t in node.inputs if t.dtype == tf.float32):
            return "it has no constant weights"
        return f"this form of {node.kind} has no int8 op"
    return "it has no int8 form"


class _State:
    """Starts from every candidate in int8, and returns to float those that gain nothing."""

    def __init__(
        self, graph: Graph, reasons: dict[Node, str], codings: Mapping[Node, Coding]
    ) -> None:
        self.links = graph.links()
        self.reasons = reasons
        self._codings = codings
        # Each to itself, so that looking a node up gives it as an operator.
        self._int8: dict[Node | None, Operator] = {
            node: node for node in graph.nodes if isinstance(node, Operator) and node not in reasons
        }

    @property
    def int8(self) -> list[Operator]:
        return list(self._int8.values())

    def coding(self, node: Operator) -> Coding:
        return self._codings.get(node, node.codings[0])

    def coded_inputs(self, node: Operator) -> list[Tensor]:
        """The inputs that an int8 node can only take as codes."""
        return node.coded_inputs() if self.coding(node).needs_ranges else []

    def writer(self, tensor: Tensor) -> Operator | None:
        """The producer, if it is int8."""
        return self._int8.get(self.links.producer.get(tensor))

    def _readers(self, tensor: Tensor) -> list[Operator | None]:
        """The nodes that read the elements of `tensor`, with None for each float one."""
        nodes = self.links.consumers[tensor]
        return [self._int8.get(node) for node in nodes if not is_op(node, "Shape")]

    def _takes_codes(self, node: Operator | None, tensor: Tensor) -> bool:
        if node is None or node.prefers_floats(tensor):
            return False
        return not (self.coding(node).is_dynamic and tensor is node.inputs[0])

    def needing_codes(self, tensor: Tensor) -> list[Operator]:
        return [n for n in self._readers(tensor) if n and tensor in self.coded_inputs(n)]

    def born_coded(self, tensor: Tensor) -> bool:
        writer = self.writer(tensor)
        if writer is None or not writer.writes_codes:
            return False
        if writer.grid:  # The model was trained on the rounded values.
            return True
        wanted = all(self._takes_codes(node, tensor) for node in self._readers(tensor))
        return not writer.writes_floats or (wanted and tensor not in self.links.outputs)

    def demote(self) -> bool:
        """Makes one sweep each way, and says whether anything changed."""
        nodes = self.int8
        for node in (*nodes, *reversed(nodes)):
            if node in self._int8 and (reason := self._no_gain(node)):
                self.reasons[self._int8.pop(node)] = reason
        return len(self._int8) < len(nodes)

    def _no_gain(self, node: Operator) -> str | None:
        if node.has_weights:
            alone = not self.born_coded(node.inputs[0]) and not self.born_coded(node.output)
            slower = alone and node.uses_per_input() <= _QUANTIZE_COST
            return "quantizing its input would cost more than int8 saves" if slower else None
        if not self.coding(node).needs_ranges:
            return None
        if not any(map(self._has_codes, self.coded_inputs(node))):
            return "its input is float"
        read = any(self._takes_codes(n, t) for t in node.outputs for n in self._readers(t))
        if not read and node.kind == "Mul" and self._follows_row_scales(node):
            return "fixed scales would undo the per-row scales around it"
        return None if read or node.writes_floats else "only float ops read its result"

    def _follows_row_scales(self, node: Operator) -> bool:
        writer = self.writer(node.inputs[0])
        while writer and (routes := writer.routes()):
            writer = self.writer(routes[0].source)
        return writer is not None and self.coding(writer).is_dynamic

    def _has_codes(self, tensor: Tensor) -> bool:
        """Whether codes exist anyway, because they are written or a weighted layer reads them."""
        return self.born_coded(tensor) or any(n.has_weights for n in self.needing_codes(tensor))


def _ties(state: _State) -> list[Tie]:
    int8 = state.int8
    coded = (
        t for n in int8 for t in (*state.coded_inputs(n), *filter(state.born_coded, n.outputs))
    )
    tensors = list(dict.fromkeys(coded))
    routes = [route for node in int8 for route in node.routes()]
    uniform = [t for node in int8 if node.per_tensor for t in node.inputs + node.outputs]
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
    indexes = {tensor: np.searchsorted(used, slots[tensor]) for tensor in group}
    indexes = {t: np.asarray(i[0]) if (i == i[0]).all() else i for t, i in indexes.items()}
    writer = state.writer(group[0]) if len(group) == 1 else None
    free = writer is not None and writer.writes_floats and not writer.grid
    optional = free and not state.needing_codes(group[0])
    return Tie(indexes, len(used), tuple(t for t in group if t not in moved), optional)


def _slots(
    tensors: list[Tensor], routes: list[Route], uniform: list[Tensor]
) -> dict[Tensor, Array]:
    """Numbers the channels of all tensors, so that those which must share a scale are equal."""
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
