"""The one way in which passes change a graph: a rule that looks back from each node in turn."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tf_octet.ir import importer
from tf_octet.ir.graph import Graph, Node, Tensor, substitute
from tf_octet.ir.stock import Stock

N = TypeVar("N", bound=Node)
Rule = Callable[[N, "Editor"], Tensor | Sequence[Tensor] | None]


class Editor:
    """Shows a rule the rewritten graph up to its node, and takes the nodes that it adds."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self._producers: dict[Tensor, Node] = {}
        self._reads = Counter([t for node in graph.nodes for t in node.inputs] + graph.outputs)

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor)

    def stock(self, tensor: Tensor, *ops: str) -> Stock | None:
        """Returns the producer of `tensor`, if it is one of these ops."""
        node = self.producer(tensor)
        return node if isinstance(node, Stock) and node.op in ops else None

    def read_once(self, tensor: Tensor) -> bool:
        """Whether a rule can absorb the producer of `tensor` without computing it twice."""
        return self._reads[tensor] <= 1

    def add(self, node: Node) -> Tensor | None:
        """Appends a node, and returns its first output."""
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))
        return next(iter(node.outputs), None)

    def build(self, kind: type[Node], like: Node, inputs: list[Tensor], **fields: Any) -> Tensor:
        """Adds a node that has the name, the float reason and the output shape of `like`."""
        fields = {"outputs": [like.output.like()], "float_reason": like.float_reason} | fields
        node = kind(name=like.name, inputs=inputs, **fields)
        self.add(node)
        return node.output

    def copy(self, node: Node, **changes: Any) -> Tensor:
        """Adds a changed copy of a node. The original is dropped if nothing else reads it."""
        node = dataclasses.replace(node, **{"outputs": [node.output.like()], **changes})
        self.add(node)
        return node.output

    def trace(self, like: Node, function: Callable[..., Any], *inputs: Tensor) -> list[Tensor]:
        """Adds the ops that `function` applies to `inputs`, under the name of `like`."""
        graph = importer.trace(function, inputs)
        for node in graph.nodes:
            node.name, node.float_reason = like.name, like.float_reason
            self.add(node)
        return graph.outputs

    def redirect(self, node: Node, old: Tensor, new: Tensor) -> None:
        """Notes that the readers of `old`, an output of the dropped `node`, now read `new`."""
        new.refine(old.shape)
        self._reads[new] += self._reads[old] - (new in node.inputs)

    def offer(
        self, graph: Graph, inputs: Sequence[Tensor], kind: type[N], rule: Rule[N]
    ) -> list[Tensor]:
        """Adds what `rule` makes of a graph on these inputs, and returns its outputs."""
        replaced = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            node = dataclasses.replace(node, inputs=substitute(node.inputs, replaced))
            result = rule(node, self) if isinstance(node, kind) else None
            if result is None:
                self.add(node)
                continue
            outputs = [result] if isinstance(result, Tensor) else result
            for old, new in zip(node.outputs, outputs, strict=True):
                self.redirect(node, old, new)
                replaced[old] = new
        return substitute(graph.outputs, replaced)


def rewrite(graph: Graph, kind: type[N], rule: Rule[N]) -> Graph:
    """Returns a new graph in which `rule` has been offered each node of one kind, in order.

    The rule returns None to keep the node, or the tensors that replace its outputs.
    """
    editor = Editor(graph)
    outputs = editor.offer(graph, graph.inputs, kind, rule)
    return Graph(editor.nodes, graph.inputs, outputs).pruned()
