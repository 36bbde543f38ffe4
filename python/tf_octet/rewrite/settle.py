"""Turns variables into constants although the model writes them, where that changes no result.

A pruning mask is applied and written back in each call, and weight norm sets its gain behind a
first-call flag. Assume that such variables hold their present values, and fold. If every write that
remains then stores that same value, the assumption holds for all calls, by induction.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence

import tensorflow as tf

from tf_octet.frontend.freeze import READS, read_from
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Graph, Node, Tensor, as_array, constant
from tf_octet.ir.stock import Stock, is_op
from tf_octet.rewrite.fold import fold

# A constant for each variable's handle.
_Values = dict[Tensor, Tensor]


def settle(graphs: Sequence[Graph]) -> list[Graph]:
    """Takes all the frozen graphs of one model."""
    values = _present_values(graphs)
    while values:
        first = _Assumption(graphs, values)
        unsettled = first.unknown or first.changed
        if not unsettled or (not first.unknown and _settles_after_one_call(graphs, first)):
            return first.graphs
        values = {handle: value for handle, value in values.items() if handle not in unsettled}
    return list(graphs)


def _present_values(graphs: Sequence[Graph]) -> _Values:
    nodes = (node for graph in graphs for node in graph.all_nodes() if is_op(node, *READS))
    types = {n.inputs[0]: n.output.dtype for n in nodes if n.inputs[0].capture is not None}
    return {
        handle: constant(
            as_array(tf.raw_ops.ReadVariableOp(resource=handle.capture, dtype=dtype)), dtype
        )
        for handle, dtype in types.items()
        if dtype.is_numeric or dtype.is_bool
    }


class _Assumption:
    """The graphs, folded as if each call started from `start`.

    Attributes:
        ends: The values after each graph.
        unknown: The variables that get a value which is not known beforehand.
        changed: Those that end with another value.
    """

    def __init__(self, graphs: Sequence[Graph], start: _Values) -> None:
        self.start = start
        self.unknown: set[Tensor] = set()
        self.ends = [dict(start) for _ in graphs]
        self.graphs = list(map(self._fold, graphs, self.ends))
        self.changed = set().union(*(_differing(start, end) for end in self.ends))

    def _fold(self, graph: Graph, values: _Values) -> Graph:
        """Keeps `values` up to date."""

        def rule(node: Node, editor: Editor) -> list[Tensor] | None:
            handle = node.inputs[0] if node.inputs else None
            if isinstance(node, Stock) and handle in values and handle not in self.unknown:
                if node.op in READS:
                    return read_from(values[handle], node, editor)
                if node.op == "AssignVariableOp" and node.inputs[1].value is not None:
                    values[handle] = node.inputs[1]
                    return []
            self.unknown.update(values.keys() & node.inputs)
            if not node.graphs:
                return None
            # Nothing says whether these run, or how often, so they must leave the values alone.
            ends = [dict(values) for _ in node.graphs]
            editor.add(dataclasses.replace(node, graphs=tuple(map(self._fold, node.graphs, ends))))
            self.unknown.update(*(_differing(values, end) for end in ends))
            return node.outputs

        folded = fold(graph, rule)
        self.unknown.update(values.keys() & folded.outputs)
        return folded


def _settles_after_one_call(graphs: Sequence[Graph], first: _Assumption) -> bool:
    """Whether the first call leads to values that stay, and with which each graph does the same."""
    after = next(end for end in first.ends if _differing(first.start, end))
    if any(_differing(first.start, end) and _differing(after, end) for end in first.ends):
        return False
    second = _Assumption(graphs, after)
    same = list(map(_spelling, first.graphs)) == list(map(_spelling, second.graphs))
    return same and not second.unknown and not second.changed


def _differing(a: _Values, b: _Values) -> set[Tensor]:
    return {handle for handle in a if _content(a[handle]) != _content(b[handle])}


def _content(tensor: Tensor) -> Hashable:
    assert tensor.value is not None
    return tensor.shape, tuple(tensor.value.flat) if tensor.dtype == tf.string else tensor.digest


def _spelling(graph: Graph) -> Hashable:
    computed = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
    places = {tensor: place for place, tensor in enumerate(computed)}

    def names(tensors: list[Tensor]) -> Hashable:
        return tuple(places.get(t, t) if t.value is None else _content(t) for t in tensors)

    nodes = tuple(
        (n.kind, n.fingerprint(), names(n.inputs), *map(_spelling, n.graphs)) for n in graph.nodes
    )
    return nodes, names(graph.outputs)
