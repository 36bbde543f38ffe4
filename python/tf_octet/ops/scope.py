"""The naming, placement and ordering that ops are built with."""

from __future__ import annotations

import contextlib
import copy
import re
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.-]*")


class Scope:
    """Settings that apply to every op built with it. A port of TensorFlow Java's `Scope`.

    Each `with_...` method returns a new scope and leaves this one alone. Not thread-safe.

    Args:
        graph: The graph that receives the ops. By default they go where TensorFlow's own would:
            into the graph being traced, or straight to eager execution.
    """

    def __init__(self, graph: tf.Graph | None = None) -> None:
        if not (graph is None or isinstance(graph, tf.Graph)):
            raise TypeError(f"graph must be a tf.Graph or None, not {type(graph).__name__}")
        self._graph = graph
        self._prefix: _Prefix | None = None
        self._name: str | None = None
        self._device: str | None = None
        self._controls: tuple[Any, ...] = ()

    def with_sub_scope(self, name: str) -> Scope:
        """Puts `name/` before the names of ops, with `name` made unique in the graph.

        A pending `with_name` is used in place of `name`, and then cleared.
        """
        _check_name(name)
        prefix = _Prefix(self._prefix, self._name or name)
        if (graph := self._target()) is not None:
            prefix.resolve(graph)  # Reserves the name now, in the order of the calls.
        return self._with(_prefix=prefix, _name=None)

    def with_name(self, name: str) -> Scope:
        """Replaces the default name of every op. Repeats become `name_1`, `name_2`, ..."""
        _check_name(name)
        return self._with(_name=name)

    def with_device(self, device: str | tf.DeviceSpec | None) -> Scope:
        """Places ops on `device`. This replaces the scope's earlier device; None clears it."""
        spec = tf.DeviceSpec.from_string(device) if isinstance(device, str) else device
        return self._with(_device=None if spec is None else spec.to_string())

    def with_control_dependencies(self, controls: Iterable[Any]) -> Scope:
        """Makes ops wait for `controls`, in place of the scope's earlier ones.

        A control is an operation, a tensor or the result of an `Ops` method. In eager mode it has
        already run, so this does nothing.
        """
        scope = self._with(_controls=tuple(_as_control(control) for control in controls))
        scope._check_controls()
        return scope

    @contextlib.contextmanager
    def op(self, default_name: str) -> Iterator[str]:
        """Applies the settings to ops built in the block, and yields the `name=` to give them."""
        _check_name(default_name)
        self._check_controls()
        with contextlib.ExitStack() as stack:
            if self._graph is not None:
                stack.enter_context(self._graph.as_default())
            if (graph := self._target()) is not None:
                if self._prefix is not None:
                    stack.enter_context(graph.name_scope(self._prefix.resolve(graph)))
                stack.enter_context(graph.control_dependencies(self._controls))
            if self._device is not None:
                stack.enter_context(tf.device(self._device))
            yield self._name or default_name

    def _with(self, **settings: Any) -> Scope:
        scope = copy.copy(self)
        vars(scope).update(settings)
        return scope

    def _target(self) -> tf.Graph | None:
        """The graph that an op built now would join, or None in eager mode."""
        if self._graph is not None:
            return self._graph
        return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    def _check_controls(self) -> None:
        target = self._target()
        for control in self._controls:
            graph = control.graph if isinstance(control, tf.Operation) else None
            if graph is not target:
                what = "an eager tensor" if graph is None else f"the op {control.name!r}"
                where = "eager mode" if target is None else "a graph that does not hold it"
                raise ValueError(f"{what} cannot be a control dependency in {where}")


class _Prefix:
    """A sub-scope's path. It is settled for each graph, so one scope can serve many traces."""

    def __init__(self, parent: _Prefix | None, name: str) -> None:
        self._parent = parent
        self._name = name
        self._paths: weakref.WeakKeyDictionary[tf.Graph, str] = weakref.WeakKeyDictionary()

    def resolve(self, graph: tf.Graph) -> str:
        """The path with a final slash, which `name_scope` re-enters as it stands."""
        if graph not in self._paths:
            with contextlib.ExitStack() as stack:
                if self._parent is not None:
                    stack.enter_context(graph.name_scope(self._parent.resolve(graph)))
                self._paths[graph] = stack.enter_context(graph.name_scope(self._name))
        return self._paths[graph]


def _check_name(name: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"{name!r} is not a valid name: it must match {_NAME.pattern}")


def _as_control(control: Any) -> Any:
    """The operation behind `control`, or an eager tensor."""
    if isinstance(control, tf.Operation):
        return control
    if isinstance(control, tuple) and control:
        return _as_control(control[0])  # All outputs of an op stand for that op.
    if not hasattr(control, "__tf_tensor__"):
        raise TypeError(f"a control must be an operation or a tensor, not {control!r}")
    tensor = control if isinstance(control, tf.Tensor) else control.__tf_tensor__()
    return tensor.op if tf.is_symbolic_tensor(tensor) else tensor
