"""Finds groups of ops that together compute a function of one tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Links, Node, Tensor
from tf_octet.ir.stock import Stock

Choice = TypeVar("Choice")


def collapse(
    graph: Graph,
    allowed: Callable[[Node], bool],
    choose: Callable[[list[Graph]], tuple[Graph, Choice] | None],
    build: Callable[[Editor, Node, Tensor, Graph, Choice], Tensor],
) -> Graph:
    """Replaces regions of `allowed` nodes.

    `choose` gets the ever larger regions that end in one node, and may pick one. `build` then gets
    that last node, the tensor that the region reads, the region and the choice.
    """
    links = graph.links()
    order = {node: i for i, node in enumerate(graph.nodes)}
    members = set(filter(allowed, graph.nodes))
    found: dict[Tensor, tuple[Graph, Choice]] = {}
    absorbed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in members and node not in absorbed and node.output.dtype == tf.float32:
            choice = choose(list(_regions(node, members, links, order)))
            if choice is not None:
                found[node.output] = choice
                absorbed.update(choice[0].nodes)
    results: dict[Tensor, Tensor] = {}

    def rule(node: Stock, editor: Editor) -> Tensor | None:
        if len(node.outputs) != 1 or node.output not in found:
            return None
        source = found[node.output][0].inputs[0]
        results[node.output] = build(editor, node, results.get(source, source), *found[node.output])
        return results[node.output]

    return rewrite(graph, Stock, rule)


def _regions(
    last: Node, allowed: set[Node], links: Links, order: dict[Node, int]
) -> Iterator[Graph]:
    members = {last}
    edge = {t for t in last.inputs if t.value is None}

    def is_private(tensor: Tensor) -> bool:
        """Arithmetic on shapes is cheap, so others may read it too."""
        unread = tensor not in links.outputs and members.issuperset(links.consumers[tensor])
        return unread or tensor.dtype.is_integer

    while True:
        if len(edge) == 1 and next(iter(edge)).dtype == tf.float32:
            yield Graph(sorted(members, key=order.__getitem__), list(edge), last.outputs)
        producers = (links.producer[t] for t in edge if t in links.producer)
        inner = [n for n in producers if n in allowed and all(map(is_private, n.outputs))]
        if not inner:
            return
        node = max(inner, key=order.__getitem__)
        members.add(node)
        edge = edge.difference(node.outputs) | {t for t in node.inputs if t.value is None}
