"""Traces a function with TensorFlow 1 ops again, with those of TensorFlow 2 in their place."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend.endpoint import Endpoint, Source
from tf_octet.frontend.tf1 import state, structure
from tf_octet.frontend.tf1.structure import Condition, Guard, Structure, kind
from tf_octet.ir.importer import CALLS

_OLD = {"Switch", "Merge", "Enter", "PlaceholderWithDefault", state.TENSOR_ARRAY, *state.RESOURCES}
_PASSING = ("Switch", "Merge", "Enter", "LoopCond", "NextIteration", "PlaceholderWithDefault")
_TABLE_OPS = ("LookupTableFind", "LookupTableSize", "LookupTableInsert", "LookupTableExport")
_TABLE_WRITES = ("LookupTableInsert", "LookupTableRemove", "LookupTableImport")


def translate(source: Source) -> Source:
    resources = state.Resources()
    endpoints = {id(e): e for e in source.endpoints.values() if _is_old(e.function.graph)}
    translators = {key: _Translator(resources) for key in endpoints}
    functions = {key: translators[key].function(e.function) for key, e in endpoints.items()}
    # The old ops' state cannot be reset between runs, so the translation then is the oracle too.
    writes = any(translator.writes for translator in translators.values())
    new = {
        key: Endpoint(e.interface, functions[key], None if writes else e.function)
        for key, e in endpoints.items()
    }
    return dataclasses.replace(
        source,
        endpoints={key: new.get(id(e), e) for key, e in source.endpoints.items()},
        created=list(resources.copies.values()),
    )


def _is_old(graph: tf.Graph) -> bool:
    return any(
        kind(op) in _OLD or (op.type in CALLS and _is_old(_callee(op)))
        for op in graph.get_operations()
    )


def _callee(call: tf.Operation) -> tf.Graph:
    return _tf_private.called_functions(call)[0].graph


@dataclasses.dataclass
class _Scope:
    """The new values of a graph's ops, at a place where the conditions in `guard` hold."""

    structure: Structure
    guard: Guard
    values: ChainMap[tf.Operation, list[Any]]

    def inner(self, *conditions: Condition) -> _Scope:
        return _Scope(self.structure, self.guard.union(conditions), self.values.new_child())

    def __getitem__(self, tensor: tf.Tensor) -> Any:
        if tensor.op not in self.values:
            raise structure.refuse(tensor.op)
        return self.values[tensor.op][tensor.value_index]


class _Translator:
    def __init__(self, resources: state.Resources) -> None:
        self._resources = resources
        self.writes = False

    def function(self, old: Any) -> Any:
        def translated(*inputs: tf.Tensor) -> list[tf.Tensor]:
            return self._inline(old.graph, [*inputs, *old.captured_inputs])

        count = len(old.inputs) - len(old.captured_inputs)
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in old.inputs[:count]]
        return tf.function(translated, autograph=False).get_concrete_function(*specs)

    def _inline(self, graph: Any, arguments: Sequence[Any]) -> list[Any]:
        values = {t.op: [value] for t, value in zip(graph.inputs, arguments, strict=True)}
        scope = _Scope(Structure(graph), frozenset(), ChainMap(values))
        self._run(scope, graph.control_outputs)
        return self._read(scope, graph.outputs)

    def _read(self, scope: _Scope, tensors: Sequence[tf.Tensor]) -> list[Any]:
        self._run(scope, (tensor.op for tensor in tensors))
        return [_as_value(scope[tensor]) for tensor in tensors]

    def _run(self, scope: _Scope, targets: Iterable[tf.Operation]) -> None:
        """Adds what the targets need. An op under a further guard comes with its branch."""
        for op in structure.in_order(targets, scope.structure.needs, scope.values):
            if op in scope.values or not scope.structure.guards[op] <= scope.guard:
                continue
            if kind(op) == "Exit":
                self._loop(scope, op)
            elif structure.is_branch(op):
                self._branch(scope, op)
            else:
                scope.values[op] = _shaped(op, self._emit(scope, op))

    def _emit(self, scope: _Scope, op: tf.Operation) -> list[Any]:
        if kind(op) in _PASSING:
            return [scope[op.inputs[0]]] * len(op.outputs)
        if op.type in state.RESOURCES:
            return [self._resources.of(op)]
        inputs = [scope[tensor] for tensor in op.inputs]
        if op.type in state.ON_REFERENCES:
            self.writes = True
            return state.ON_REFERENCES[op.type](op, inputs[0], *map(_as_value, inputs[1:]))
        inputs = list(map(_as_value, inputs))
        if op.type in state.ON_ARRAYS:
            result = state.ON_ARRAYS[op.type](op, *inputs)
            return list(result) if isinstance(result, list | tuple) else [result]
        if kind(op) in ("Identity", "IdentityN", "NoOp"):
            return inputs
        if op.type in CALLS and _is_old(_callee(op)):
            return self._inline(_callee(op), inputs)
        if op.type.startswith("TensorArray") or any(
            t.dtype != t.dtype.base_dtype for t in op.outputs
        ):
            raise ValueError(
                f"{op.name[-200:]!r} is a TensorFlow 1 op ({op.type}) that cannot be converted."
            )
        self.writes |= op.type.startswith((*_TABLE_WRITES, "Assign", "ResourceScatter"))
        return _copy(op, inputs)

    def _branch(self, scope: _Scope, merge: tf.Operation) -> None:
        merges = scope.structure.merges_with(merge)
        name, _ = scope.structure.choice(merge)

        def branch(value: bool) -> list[Any]:
            indexes = [scope.structure.choice(op)[1] ^ (not value) for op in merges]
            taken = [op.inputs[index] for op, index in zip(merges, indexes, strict=True)]
            return self._read(scope.inner((name, value)), taken) + list(map(tf.constant, indexes))

        [predicate] = self._read(scope, [merge.graph.get_tensor_by_name(name)])
        known = next((v for n, v in scope.guard if n == name), tf.get_static_value(predicate))
        if known is None:
            results = tf.cond(predicate, lambda: branch(True), lambda: branch(False))
        else:
            results = branch(bool(known))
        for index, op in enumerate(merges):
            scope.values[op] = _shaped(op, results[index :: len(merges)])

    def _loop(self, scope: _Scope, exit_op: tf.Operation) -> None:
        merges = scope.structure.loop_of(exit_op)
        enters = [structure.input_of_kind(op, "Enter") for op in merges]
        steps = [structure.input_of_kind(op, "NextIteration").inputs[0] for op in merges]
        condition = structure.input_of_kind(exit_op, "Switch").inputs[1]
        frame = structure.frame(enters[0]), None

        def inside(values: Sequence[Any], *more: Condition) -> _Scope:
            inner = scope.inner(frame, *more)
            inner.values.update({op: [value, 0] for op, value in zip(merges, values, strict=True)})
            return inner

        def body(*values: Any) -> list[Any]:
            results = self._read(inside(values, (condition.name, True)), steps)
            return [_shaped(op, [value])[0] for op, value in zip(merges, results, strict=True)]

        results = tf.while_loop(
            lambda *values: self._read(inside(values), [condition])[0],
            body,
            [
                _shaped(op, [_as_value(scope[e.outputs[0]])])[0]
                for op, e in zip(merges, enters, strict=True)
            ],
            [op.outputs[0].shape for op in merges],
        )
        for merge, result in zip(merges, results, strict=True):
            switches = (op for op in merge.outputs[0].consumers() if kind(op) == "Switch")
            for op in (op for switch in switches for op in switch.outputs[0].consumers()):
                scope.values[op] = _shaped(op, [result])


def _as_value(value: Any) -> Any:
    """A reference variable is read where it is used."""
    return value.read_value() if isinstance(value, tf.Variable) else value


def _shaped(op: tf.Operation, values: list[Any]) -> list[Any]:
    """Keeps what the old graph knew of the shapes. Handles and flows have changed their dtype."""
    for old, new in zip(op.outputs, values, strict=False):
        if tf.is_symbolic_tensor(new) and new.dtype == old.dtype:
            new.set_shape(old.shape)
    return values


def _copy(op: tf.Operation, inputs: list[Any]) -> list[Any]:
    graph = tf.compat.v1.get_default_graph()
    for function in _tf_private.called_functions(op):
        _tf_private.add_function(graph, function)
    attrs = {k: v for k, v in op.node_def.attr.items() if k not in ("_class", "_output_shapes")}
    with graph.name_scope(None):
        new_type = f"{op.type}V2" if op.type in _TABLE_OPS else op.type
        return list(_tf_private.add_op(new_type, inputs, attrs, op.name).outputs)
