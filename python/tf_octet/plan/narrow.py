"""Chooses the layers that get 4-bit weights. Those that would lose most for a byte keep 8."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container

import numpy as np

from tf_octet.calibrate.sensitivity import Sensitivity
from tf_octet.ir import blocks
from tf_octet.ir.graph import Graph, Node
from tf_octet.ir.scheme import Coding
from tf_octet.operators import Operator, Weighted
from tf_octet.operators.embedding import Embedding
from tf_octet.plan import tied

# The weights may take this many bits on average. The rest of a folder adds up to 0.5.
_BITS = 4.8


def narrow_codings(
    graph: Graph, int8: Container[Node], loss: Callable[[Operator], float] | None = None
) -> dict[Node, Coding]:
    """`loss` is the output error that 4 bits add in a node. Without it, none keeps 8 by choice."""
    nodes = [n for n in graph.flat().nodes if isinstance(n, Operator) and n.narrow_coding]
    groups = _sharing_weights(graph, [node for node in nodes if node in int8])
    room = sum((_BITS / 8 - 1) * math.prod(_shape(group[0])) for group in groups)
    groups = [group for group in groups if _saving(group[0]) > 0]
    room += sum(_saving(group[0]) for group in groups)
    chosen = groups
    if loss:
        chosen = []
        for group in sorted(groups, key=lambda each: -sum(map(loss, each)) / _saving(each[0])):
            if _saving(group[0]) <= room:
                room -= _saving(group[0])
            else:
                chosen.append(group)
    return {node: node.narrow_coding for node in itertools.chain(*chosen) if node.narrow_coding}


def table_loss(node: Embedding, found: Sensitivity) -> float:
    """For a sample, if all rows are read equally often."""
    noise = np.square(blocks.spacings(node.table.T)).mean(1) / 12
    gains = np.add.reduceat(found.anywhere, range(0, len(found.anywhere), blocks.INPUTS))
    return float(noise @ gains) / max(found.samples, 1)


def _sharing_weights(graph: Graph, nodes: list[Operator]) -> list[list[Operator]]:
    leaders: dict[Node, Node] = {n: group[0] for group in tied.repeated(graph) for n in group}
    for table, (head, _) in tied.heads_of(graph).items():
        leaders[table] = leaders.get(head, head)
    groups: dict[Node, list[Operator]] = {}
    for node in nodes:
        groups.setdefault(leaders.get(node, node), []).append(node)
    return list(groups.values())


def _shape(node: Operator) -> tuple[int, ...]:
    """Inputs and outputs."""
    assert isinstance(node, Weighted | Embedding)
    return node.weights.shape if isinstance(node, Weighted) else node.table.shape[::-1]


def _saving(node: Operator) -> int:
    depth, outputs = _shape(node)
    return depth * outputs - blocks.stored_bytes(depth, outputs)
