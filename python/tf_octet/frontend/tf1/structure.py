"""Finds the branches and loops that TensorFlow 1 spells with Switch, Merge, Enter and Exit.

An op runs only under its *guard*: a set of conditions, and of loops that it is inside of.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable

import tensorflow as tf

# A predicate's tensor and its value, or a loop's frame and None.
Condition = tuple[str, bool | None]
Guard = frozenset[Condition]


def kind(op: tf.Operation) -> str:
    """Control flow passes references on as it does values."""
    return str(op.type).removeprefix("Ref")


def in_order(
    targets: Iterable[tf.Operation],
    needs: Callable[[tf.Operation], list[tf.Operation]],
    done: Container[tf.Operation] = (),
) -> list[tf.Operation]:
    """The targets and all that they need, each after what it needs."""
    ordered: dict[tf.Operation, None] = {}
    opened: set[tf.Operation] = set()
    stack = list(targets)[::-1]
    while stack:
        op = stack[-1]
        if op in opened or op in done:
            ordered.update({} if op in done else {op: None})
            stack.pop()
        else:
            opened.add(op)
            stack += [other for other in needs(op)[::-1] if other not in opened]
    return list(ordered)


def refuse(op: tf.Operation) -> ValueError:
    return ValueError(
        f"{op.name[-200:]!r} is TensorFlow 1 control flow ({op.type}) that neither tf.cond nor "
        "tf.while_loop made, which cannot be converted."
    )


class Structure:
    """Of one graph.

    Attributes:
        guards: Of each op. A Switch or an Enter has that of its input.
    """

    def __init__(self, graph: tf.Graph) -> None:
        self.guards: dict[tf.Operation, Guard] = {}
        self._enters: dict[str, list[tf.Operation]] = defaultdict(list)
        self._siblings: dict[tuple[str, Guard], list[tf.Operation]] = defaultdict(list)
        ops = in_order(graph.get_operations(), _forward_inputs)
        self._places = {op: place for place, op in enumerate(ops)}
        for op in ops:
            self.guards[op] = self._guard(op)
            if kind(op) == "Enter":
                self._enters[frame(op)].append(op)
            elif is_branch(op):
                self._siblings[op.name.rpartition("/")[0], self.guards[op]].append(op)
        self._groups: dict[tf.Operation, list[tf.Operation]] = {}

    def guard_of(self, tensor: tf.Tensor) -> Guard:
        op = tensor.op
        if kind(op) == "Switch":
            return self.guards[op] | {(_root(op.inputs[1]).name, bool(tensor.value_index))}
        return self.guards[op] | {(frame(op), None)} if kind(op) == "Enter" else self.guards[op]

    def needs(self, op: tf.Operation) -> list[tf.Operation]:
        """What must have run before. A loop or a branch needs all that any of its results does."""
        if kind(op) == "Exit":
            return self._enters[frame(enter_of(op))]
        ops = self.merges_with(op) if is_branch(op) else [op]
        return [other for each in ops for other in _forward_inputs(each)]

    def loop_of(self, exit_op: tf.Operation) -> list[tf.Operation]:
        """The Merge of each variable of the loop."""
        enters = self._enters[frame(enter_of(exit_op))]
        return [op for enter in enters for op in enter.outputs[0].consumers() if is_loop(op)]

    def choice(self, merge: tf.Operation) -> tuple[str, int]:
        """The name of a branch's predicate, and the input that the Merge takes if that is true."""
        if len(merge.inputs) == 2:
            first, second = map(self.guard_of, merge.inputs)
            for name, value in sorted(first - second, key=str):
                if value is not None and (name, not value) in second:
                    return name, int(not value)
        raise refuse(merge)

    def merges_with(self, merge: tf.Operation) -> list[tf.Operation]:
        """The Merges of one `tf.cond`, which may share the work of their branches."""
        if merge not in self._groups:
            alike = self._siblings[merge.name.rpartition("/")[0], self.guards[merge]]
            group = [op for op in alike if self.choice(op)[0] == self.choice(merge)[0]]
            first = self._places[group[0]]

            def later_inputs(op: tf.Operation) -> list[tf.Operation]:
                before = self.needs(op) if kind(op) == "Exit" else _forward_inputs(op)
                return [other for other in before if self._places[other] >= first]

            inputs = [other for op in group[1:] for other in later_inputs(op)]
            together = set(group).isdisjoint(in_order(inputs, later_inputs))
            self._groups.update({op: group if together else [op] for op in group})
        return self._groups[merge]

    def _guard(self, op: tf.Operation) -> Guard:
        inputs = [self.guard_of(t) for t in op.inputs if kind(t.op) != "NextIteration"]
        if kind(op) == "Merge":
            return frozenset.intersection(*inputs)
        if kind(op) == "Exit":
            return self.guards[enter_of(op)]
        controls = (
            self.guard_of(other.outputs[0]) if kind(other) == "Enter" else self.guards[other]
            for other in op.control_inputs
        )
        return frozenset().union(*inputs, *controls)


def is_loop(op: tf.Operation) -> bool:
    return kind(op) == "Merge" and any(kind(t.op) == "NextIteration" for t in op.inputs)


def is_branch(op: tf.Operation) -> bool:
    return kind(op) == "Merge" and len(op.inputs) > 1 and not is_loop(op)


def frame(enter: tf.Operation) -> str:
    return f"frame {enter.get_attr('frame_name').decode()}"


def input_of_kind(op: tf.Operation, wanted: str) -> tf.Operation:
    found = [t.op for t in op.inputs if kind(t.op) == wanted]
    if not found:
        raise refuse(op)
    return found[0]


def merge_of(exit_op: tf.Operation) -> tf.Operation:
    return input_of_kind(input_of_kind(exit_op, "Switch"), "Merge")


def enter_of(exit_op: tf.Operation) -> tf.Operation:
    return input_of_kind(merge_of(exit_op), "Enter")


def _forward_inputs(op: tf.Operation) -> list[tf.Operation]:
    return [*op.control_inputs, *(t.op for t in op.inputs if kind(t.op) != "NextIteration")]


def _root(tensor: tf.Tensor) -> tf.Tensor:
    """One predicate reaches its Switches through different copies."""
    while kind(tensor.op) in ("Identity", "Switch", "Enter"):
        tensor = tensor.op.inputs[0]
    return tensor
