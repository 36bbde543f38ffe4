"""The nodes in which rounding could do far more harm than calibration would show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tf_octet.ir.control import Loop
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.stock import LINEAR_OPS
from tf_octet.operators import LINEAR, Fused, Lookup, Operator, Weighted
from tf_octet.operators.movement import moved_inputs

_ABRUPT = "a comparison, a guard or a pole after it needs unrounded values"
_PARTIAL = "its rounding error could make the input of a logarithm or a root negative"
_UNBOUNDED = "it scales by an inverse deviation, whose range has no bound"
_DEVIATION = "it is part of a normalization, which magnifies its error on a flat sample"
_CARRIED = "a loop carries its result into the next step, so its errors would add up"
_POSITIONS = "it works on positions, which a longer input takes out of any calibrated range"
_SUMS = ("Add", "AddV2", "MaxPool", "Mean", "Subsample", "Sum")
# What passes positions on. `moved_inputs` knows only the moves of floats.
_PASSING = LINEAR_OPS | {"Cast", "ExpandDims", "Reshape", "StridedSlice"}


def needing_floats(graph: Graph, able: Sequence[Operator]) -> dict[Node, str]:
    """Gives each a reason. `able` are the nodes that could be int8."""
    return {
        **dict.fromkeys(_carrying_state(graph), _CARRIED),
        **dict.fromkeys(_finding_deviations(graph), _DEVIATION),
        **dict.fromkeys(_after_inverse_roots(graph), _UNBOUNDED),
        **dict.fromkeys(_before_abrupt_ops(graph, able), _ABRUPT),
        **dict.fromkeys(_before_partial_ops(graph), _PARTIAL),
        **dict.fromkeys(_on_positions(graph), _POSITIONS),
    }


def _carrying_state(graph: Graph) -> Iterator[Node]:
    """The nodes through which a loop's variables reach their next values, with no layer between."""
    for body in (node.graphs[1] for node in graph.nodes if isinstance(node, Loop)):
        changing = [(a, b) for a, b in zip(body.inputs, body.outputs, strict=True) if a is not b]
        old, new = {a for a, _ in changing if a.dtype.is_floating}, {b for _, b in changing}
        for node in body.nodes:
            read = node.inputs[1:] if isinstance(node, Weighted) else node.inputs  # A residual.
            if not old.isdisjoint(read):
                old.update(node.outputs)
        for node in reversed(body.nodes):
            if any(t in old and t in new for t in node.outputs):
                new.update(node.inputs[1:] if isinstance(node, Weighted) else node.inputs)
                if not node.has_weights:
                    yield node


def _before_abrupt_ops(graph: Graph, able: Sequence[Operator]) -> Iterator[Node]:
    """The nodes that would round the values that such an op sees.

    Once a layer has made the values inexact, it is enough that the last epilogue writes floats.
    """
    operators: dict[Node, Operator] = {node: node for node in able}
    inexact: set[Tensor] = set()
    for node in graph.nodes:
        if (node in operators and operators[node].has_weights) or inexact.intersection(node.inputs):
            inexact.update(node.outputs)
    unrounded: set[Tensor] = set()
    for node in reversed(graph.nodes):
        rounds = node in operators and not (
            operators[node].writes_floats and node.output in inexact
        )
        if rounds and not unrounded.isdisjoint(node.outputs):
            yield node
            unrounded.update(node.inputs)
        unrounded.update(node.unrounded_inputs())


def _before_partial_ops(graph: Graph) -> Iterator[Node]:
    """The layers that a logarithm or a root reads with nothing but sums and moves between.

    A mel filter bank's results are positive only because its inputs and weights are.
    """
    bounded: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if not bounded.isdisjoint(node.outputs):
            linear = isinstance(node, Fused) and node.activation == LINEAR
            if linear and isinstance(node, Weighted):
                yield node
            elif (linear and node.kind != "Mul") or node.kind in _SUMS or moved_inputs(node):
                bounded.update(node.inputs)
        bounded.update(node.bounded_inputs())


def _on_positions(graph: Graph) -> Iterator[Node]:
    """The nodes that read only linear functions of a range of free length, such as phases."""
    positions: set[Tensor] = set()
    for node in graph.nodes:
        moved = moved_inputs(node)
        read = moved or [t for t in node.inputs if t.value is None]
        reads = bool(read) and positions.issuperset(read)
        if reads and isinstance(node, Fused | Lookup):
            yield node
        linear = node.activation == LINEAR if isinstance(node, Fused) else node.kind in _PASSING
        if node.kind == "Range" or (reads and (linear or moved)):
            positions.update(node.outputs)


def _after_inverse_roots(graph: Graph) -> Iterator[Node]:
    """The products of a normalization that has no fused op. A flat sample makes them huge."""
    inverses: set[Tensor] = set()
    for node in graph.nodes:
        reads = not inverses.isdisjoint(node.inputs)
        if reads and node.kind == "Mul":
            yield node
        passes = reads and (node.kind == "Mul" or moved_inputs(node))
        if passes or _inverts(node):
            inverses.update(node.outputs)


def _finding_deviations(graph: Graph) -> Iterator[Node]:
    """The nodes of such a normalization from its mean to its inverse root."""
    nodes = [node for node in graph.nodes if not node.has_weights and not node.graphs]
    after_mean: set[Tensor] = set()
    for node in nodes:
        averages = node.kind == "Mean" or (isinstance(node, Operator) and node.averages)
        if averages or not after_mean.isdisjoint(node.inputs):
            after_mean.update(node.outputs)
    before_root: set[Tensor] = set()
    for node in reversed(nodes):
        if _inverts(node) or not before_root.isdisjoint(node.outputs):
            before_root.update(node.inputs)
            if not after_mean.isdisjoint(node.outputs):
                yield node


def _inverts(node: Node) -> bool:
    return node.kind == "Rsqrt" or (isinstance(node, Lookup) and node.inverts)
