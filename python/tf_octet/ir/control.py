"""Loops and branches, which hold graphs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Generator, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tf_octet.ir.graph import Graph, Node, Shape, Tensor

Values = list[tf.Tensor]
# Adds a graph to the function that is being traced.
Run = Callable[[Graph, Sequence[tf.Tensor]], Values]
# Runs a graph eagerly. It yields whatever its caller wants to see, and returns the outputs.
Enter = Callable[[Graph, Sequence[tf.Tensor]], Generator[Any, None, Values]]


@dataclasses.dataclass(eq=False, kw_only=True)
class Handover(Node):
    """Values that pass into a nested graph or out of one. It exists only during a walk."""


@dataclasses.dataclass(eq=False, kw_only=True)
class Control(Node):
    """A node that runs its `graphs`. `op` is the type of the stock op that it came from."""

    op: str

    @property
    def kind(self) -> str:
        return self.op

    @property
    def stateful(self) -> bool:
        return any(node.stateful for graph in self.graphs for node in graph.nodes)

    def unrounded_inputs(self) -> list[Tensor]:
        """All of them, if an op inside has a jump or a pole."""
        abrupt = (node.unrounded_inputs() for graph in self.graphs for node in graph.nodes)
        return self.inputs if any(t.dtype.is_floating for each in abrupt for t in each) else []

    def fingerprint(self) -> Hashable:
        return tuple(node.fingerprint() for graph in self.graphs for node in graph.nodes)

    def is_condition(self, graph: Graph) -> bool:
        return isinstance(self, Loop) and graph is self.graphs[0]

    def trace(self, run: Run, inputs: Values) -> Values:
        """Adds the node to the function that is being traced."""
        raise NotImplementedError

    def interpret(self, enter: Enter, inputs: Values) -> Generator[Any, None, Values]:
        """Runs the node in Python, so that the caller sees each node of each iteration."""
        raise NotImplementedError

    def trimmed(self, read: Collection[Tensor]) -> tuple[Control, dict[Tensor, Tensor]]:
        """Moves constants and captures inside, and drops the work for outputs outside `read`.

        Also returns the tensors that replace the outputs which only passed such an input on.
        """
        raise NotImplementedError


@dataclasses.dataclass(eq=False, kw_only=True)
class Loop(Control):
    """Holds a condition and a body. Its inputs and outputs are the loop's variables.

    Attributes:
        shapes: What holds for each variable's shape in every iteration.
    """

    shapes: tuple[Shape | None, ...]

    def trace(self, run: Run, inputs: Values) -> Values:
        condition, body = self.graphs

        def shaped(values: Sequence[tf.Tensor]) -> Values:
            for value, shape in zip(values, self.shapes, strict=True):
                value.set_shape(shape)
            return list(values)

        results = tf.while_loop(
            lambda *values: run(condition, values)[0],
            lambda *values: shaped(run(body, values)),
            shaped(inputs),
            list(map(tf.TensorShape, self.shapes)),
        )
        return list(results)

    def interpret(self, enter: Enter, inputs: Values) -> Generator[Any, None, Values]:
        condition, body = self.graphs
        while (yield from enter(condition, inputs))[0]:
            inputs = yield from enter(body, inputs)
        return inputs

    def trimmed(self, read: Collection[Tensor]) -> tuple[Control, dict[Tensor, Tensor]]:
        body = self.graphs[1]
        # The first variable counts the iterations, and stays: a loop needs one.
        fixed = [
            i for i, t in enumerate(self.inputs) if i and t.is_known and _is_passed_on(body, i)
        ]
        live = sorted(self._live({0, *(i for i, t in enumerate(self.outputs) if t in read)}))
        live = [i for i in live if i not in fixed]

        def cut(graph: Graph, outputs: list[Tensor]) -> Graph:
            known = {graph.inputs[i]: self.inputs[i] for i in fixed}
            inputs = [graph.inputs[i] for i in live]
            return Graph(graph.nodes, inputs, outputs).with_inputs_as(known).pruned()

        loop = dataclasses.replace(
            self,
            inputs=[self.inputs[i] for i in live],
            outputs=[self.outputs[i] for i in live],
            shapes=tuple(self.shapes[i] for i in live),
            graphs=(
                cut(self.graphs[0], self.graphs[0].outputs),
                cut(body, [body.outputs[i] for i in live]),
            ),
        )
        return loop, {self.outputs[i]: self.inputs[i] for i in fixed}

    def _live(self, wanted: set[int]) -> set[int]:
        """Adds the variables that those of `wanted`, the condition or a side effect depend on."""
        condition, body = self.graphs
        live = wanted | _used_inputs(condition)
        while not (more := _used_inputs(body.pruned([body.outputs[i] for i in live]))) <= live:
            live |= more
        return live


@dataclasses.dataclass(eq=False, kw_only=True)
class Branch(Control):
    """Its first input picks a graph, which takes the others.

    True picks the first of two. An index that is out of range picks the last.
    """

    def trace(self, run: Run, inputs: Values) -> Values:
        choice, *arguments = inputs
        calls = [lambda graph=graph: run(graph, arguments) for graph in self.graphs]
        results = (
            tf.cond(choice, *calls) if choice.dtype == tf.bool else tf.switch_case(choice, calls)
        )
        return list(tf.nest.flatten(results))

    def interpret(self, enter: Enter, inputs: Values) -> Generator[Any, None, Values]:
        return (yield from enter(self.picked_by(inputs[0]), inputs[1:]))

    def picked_by(self, choice: Any) -> Graph:
        index = int(not choice) if self.inputs[0].dtype == tf.bool else int(choice)
        return self.graphs[index if 0 <= index < len(self.graphs) else -1]

    def trimmed(self, read: Collection[Tensor]) -> tuple[Control, dict[Tensor, Tensor]]:
        choice, *arguments = self.inputs
        live = [i for i, tensor in enumerate(self.outputs) if tensor in read]
        graphs = [graph.pruned([graph.outputs[i] for i in live]) for graph in self.graphs]
        used = sorted(set().union(*map(_used_inputs, graphs)))
        passed = [i for i in used if not arguments[i].is_known]

        def cut(graph: Graph) -> Graph:
            known = {graph.inputs[i]: arguments[i] for i in used if i not in passed}
            inputs = [graph.inputs[i] for i in passed]
            return Graph(graph.nodes, inputs, graph.outputs).with_inputs_as(known)

        branch = dataclasses.replace(
            self,
            inputs=[choice, *(arguments[i] for i in passed)],
            outputs=[self.outputs[i] for i in live],
            graphs=tuple(map(cut, graphs)),
        )
        return branch, {}


def trim(graph: Graph) -> Graph:
    """Trims the graph's loops and branches. With `Graph.everywhere`, constants sink all the way."""
    read = {tensor for node in graph.nodes for tensor in node.inputs} | set(graph.outputs)
    nodes: list[Node] = []
    replaced: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node, Control):
            inputs = [replaced.get(tensor, tensor) for tensor in node.inputs]
            node, passed_on = dataclasses.replace(node, inputs=inputs).trimmed(read)
            replaced |= passed_on
        nodes.append(node)
    return Graph(nodes, graph.inputs, graph.outputs).with_inputs_as(replaced).pruned()


def _is_passed_on(body: Graph, index: int) -> bool:
    return body.outputs[index] is body.inputs[index]


def _used_inputs(graph: Graph) -> set[int]:
    used = {tensor for node in graph.nodes for tensor in node.inputs} | set(graph.outputs)
    return {i for i, tensor in enumerate(graph.inputs) if tensor in used}
