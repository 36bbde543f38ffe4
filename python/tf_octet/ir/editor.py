"""The one way in which passes change a graph: a rule that looks back from each node in turn."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tf_octet.ir import importer
from tf_octet.ir.graph import Array, Graph, Node, Tensor, substitute
from tf_octet.ir.stock import Stock, is_op

N = TypeVar("N", bound=Node)
Rule = Callable[[N, "Editor"], Tensor | Sequence[Tensor] | None]

# Stand-ins for free dimensions. They differ, and leave different remainders.
_PROBE_SIZES = (61, 74, 91)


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

    def probe(self, tensor: Tensor, source: Tensor, shape: Sequence[int]) -> Array | None:
        """Evaluates `tensor` for one shape of `source`. None if it depends on anything else."""
        node = self.producer(tensor)
        if node is None:
            return tensor.value
        if is_op(node, "Shape") and node.inputs == [source]:
            return tf.constant(shape, tensor.dtype).numpy()
        if not (tensor.dtype.is_integer and isinstance(node, Stock) and node.pure):
            return None
        values = [self.probe(t, source, shape) for t in node.inputs]
        if any(value is None for value in values):
            return None
        result: Array = node.compute(*map(tf.constant, values))[node.outputs.index(tensor)].numpy()
        return result

    def redirect(self, node: Node, old: Tensor, new: Tensor) -> None:
        """Notes that the readers of `old`, an output of the dropped `node`, now read `new`."""
        new.refine(old.shape)
        self._reads[new] += self._reads[old] - (new in node.inputs)


def probe_shapes(tensor: Tensor) -> list[list[int]]:
    """A few shapes that `tensor` can have, for `Editor.probe`."""
    dims = list(enumerate(tensor.shape or ()))
    return [[n or size + 3 * axis for axis, n in dims] for size in _PROBE_SIZES]


def rewrite(graph: Graph, kind: type[N], rule: Rule[N]) -> Graph:
    """Returns a new graph in which `rule` has been offered each node of one kind, in order.

    The rule returns None to keep the node, or the tensors that replace its outputs.
    """
    editor = Editor(graph)
    replaced: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        node = dataclasses.replace(node, inputs=substitute(node.inputs, replaced))
        result = rule(node, editor) if isinstance(node, kind) else None
        if result is None:
            editor.add(node)
            continue
        outputs = [result] if isinstance(result, Tensor) else result
        for old, new in zip(node.outputs, outputs, strict=True):
            editor.redirect(node, old, new)
            replaced[old] = new
    return Graph(editor.nodes, graph.inputs, substitute(graph.outputs, replaced)).pruned()
