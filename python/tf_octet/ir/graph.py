"""Tensors, nodes and graphs. Tensors and nodes compare by identity, so they can be dict keys."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

Array = npt.NDArray[Any]
Shape = tuple[int | None, ...]


@dataclasses.dataclass(eq=False)
class Tensor:
    """An edge of the graph.

    Attributes:
        name: For messages only; it need not be unique.
        dtype: The element type.
        shape: None for an unknown rank, and a None entry for a free dimension.
        value: The content of a constant. A constant has no producer.
        capture: An eager tensor from outside the graph, such as the handle of a variable or of a
            lookup table. It has no producer either.
    """

    name: str
    dtype: tf.DType
    shape: Shape | None
    value: Array | None = dataclasses.field(default=None, repr=False)
    capture: tf.Tensor | None = dataclasses.field(default=None, repr=False)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def channels(self) -> int | None:
        """The length of the last axis, if it is known."""
        return self.shape[-1] if self.shape else None

    @property
    def is_known(self) -> bool:
        """Whether it is a constant or a capture, which any graph can read."""
        return self.value is not None or self.capture is not None

    @functools.cached_property
    def digest(self) -> bytes:
        """Tells numeric constants of one dtype and shape apart by their content."""
        return hashlib.sha256(np.asarray(self.value).tobytes()).digest()

    def refine(self, shape: Shape | None) -> None:
        """Takes in what else is known about the shape."""
        if self.shape is None:
            self.shape = shape
        elif shape is not None and len(shape) == len(self.shape):
            self.shape = tuple(
                b if a is None else a for a, b in zip(self.shape, shape, strict=True)
            )

    def like(self, **changes: Any) -> Tensor:
        """Returns a new, computed tensor that resembles this one."""
        return dataclasses.replace(self, value=None, capture=None, **changes)


def constant(value: npt.ArrayLike, dtype: tf.DType, name: str = "constant") -> Tensor:
    array = np.asarray(value, dtype.as_numpy_dtype)
    return Tensor(name, dtype, array.shape, value=array)


def as_array(value: tf.Tensor) -> Array:
    """The content of an eager tensor, as an array even if it is a scalar."""
    return np.asarray(value.numpy(), value.dtype.as_numpy_dtype)


@dataclasses.dataclass(eq=False, kw_only=True)
class Node:
    """An operation.

    Attributes:
        name: The Keras layer's name, after those of the nested models that hold it, as in
            `backbone/conv1`. Outside Keras it is the op's name. Nodes can share a name.
        inputs: The operands, in the order that `compute` takes them.
        outputs: The results.
        float_reason: Why the node cannot or may not be int8, if that is so.
        graphs: Those that a loop or a branch holds. They share only constants and captures with
            the graph around them.
    """

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    float_reason: str | None = None
    graphs: tuple[Graph, ...] = dataclasses.field(default=(), repr=False)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def kind(self) -> str:
        """What the node does, in one word for reports."""
        return type(self).__name__

    @property
    def stateful(self) -> bool:
        """Whether the node must run, and in its place, even if nothing reads its outputs."""
        return False

    @property
    def has_weights(self) -> bool:
        """Whether it is a layer whose weights can be int8, or holds one."""
        return any(node.has_weights for graph in self.graphs for node in graph.nodes)

    @property
    def holds_layers(self) -> bool:
        """Whether it is a loop or a branch whose nodes are calibrated and planned one by one."""
        return bool(self.graphs) and self.has_weights

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """Runs the node eagerly, or adds it to the graph that is being traced."""
        raise NotImplementedError

    def unrounded_inputs(self) -> list[Tensor]:
        """Those whose least change can change the result by much, as at a jump or a pole."""
        return []

    def bounded_inputs(self) -> list[Tensor]:
        """Those for which some finite values give NaN, as negative ones do in a logarithm."""
        return []

    def fingerprint(self) -> Hashable:
        """Equal for nodes that compute the same function of their computed inputs."""
        names = [f.name for f in dataclasses.fields(self)][len(dataclasses.fields(Node)) :]
        values = (getattr(self, name) for name in names)
        return tuple(v.tobytes() if isinstance(v, np.ndarray) else v for v in values)


class Links(NamedTuple):
    """Who writes and who reads each tensor, at the moment when `Graph.links` was called."""

    producer: dict[Tensor, Node]
    consumers: defaultdict[Tensor, list[Node]]
    outputs: set[Tensor]


@dataclasses.dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run, between flat lists of inputs and outputs."""

    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]

    def all_graphs(self) -> Iterator[Graph]:
        """This graph, and those inside its loops and branches at any depth."""
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.all_graphs()

    def all_nodes(self) -> Iterator[Node]:
        return (node for graph in self.all_graphs() for node in graph.nodes)

    def flat(self) -> Graph:
        """A view for analysis, which cannot run. A node that holds layers follows its own nodes."""
        flat = Graph([], list(self.inputs), list(self.outputs))
        for node in self.nodes:
            for inner in map(Graph.flat, node.graphs if node.holds_layers else ()):
                flat.nodes += inner.nodes
                flat.inputs += inner.inputs
                flat.outputs += inner.outputs
            flat.nodes.append(node)
        return flat

    def everywhere(self, change: Callable[[Graph], Graph]) -> Graph:
        """Applies `change` to this graph, and then to each graph inside the result."""
        graph = change(self)
        nodes = [
            dataclasses.replace(n, graphs=tuple(g.everywhere(change) for g in n.graphs))
            if n.graphs
            else n
            for n in graph.nodes
        ]
        return Graph(nodes, graph.inputs, graph.outputs)

    def with_inputs_as(self, replacements: dict[Tensor, Tensor]) -> Graph:
        """Returns the graph without some inputs, whose readers read other tensors instead."""
        nodes = [
            dataclasses.replace(n, inputs=substitute(n.inputs, replacements)) for n in self.nodes
        ]
        inputs = [tensor for tensor in self.inputs if tensor not in replacements]
        return Graph(nodes, inputs, substitute(self.outputs, replacements))

    def links(self) -> Links:
        links = Links({}, defaultdict(list), set(self.outputs))
        for node in self.nodes:
            links.producer.update(dict.fromkeys(node.outputs, node))
            for tensor in node.inputs:
                links.consumers[tensor].append(node)
        return links

    def pruned(self, outputs: Sequence[Tensor] | None = None) -> Graph:
        """Returns the part that computes `outputs`, sharing its nodes with this graph."""
        outputs = list(self.outputs if outputs is None else outputs)
        needed = set(outputs)
        kept = []
        for node in reversed(self.nodes):
            if node.stateful or needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Graph(kept[::-1], list(self.inputs), outputs)


def substitute(tensors: Iterable[Tensor], replacements: dict[Tensor, Tensor]) -> list[Tensor]:
    return [replacements.get(tensor, tensor) for tensor in tensors]
