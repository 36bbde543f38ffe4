"""The hand-written bases of the generated `Ops` and its groups."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import tensorflow as tf

from tf_octet.ops import registry
from tf_octet.ops.scope import Scope


class Group:
    """The ops under one path, such as `ops.nn`, bound to a scope."""

    def __init__(self, scope: Scope, path: registry.Path = ()) -> None:
        self._scope = scope
        self._path = path

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._members()})

    def _members(self) -> set[str]:
        depth = len(self._path)
        return {path[depth] for path in registry.endpoints if path[:depth] == self._path}

    if not TYPE_CHECKING:  # Hidden, so that type checkers still catch a misspelt op.

        def __getattr__(self, name: str) -> Any:
            """Reaches classes that were decorated after the code was generated."""
            if name.startswith("_") or name not in self._members():
                raise AttributeError(f"{type(self).__name__} has no op or group {name!r}")
            path = (*self._path, name)
            if path not in registry.endpoints:
                return Group(self._scope, path)
            create = registry.endpoints[path].cls.create
            method = functools.partial(create, self._scope)
            method.__doc__ = create.__doc__
            return method


class Root(Group):
    """The part of `Ops` that handles its scope."""

    @classmethod
    def create(cls, graph: tf.Graph | None = None) -> Self:
        """Builds ops in `graph`, or by default wherever TensorFlow's own would go."""
        return cls(Scope(graph))

    @property
    def scope(self) -> Scope:
        """The scope that every method passes to its op's `create`."""
        return self._scope

    def with_sub_scope(self, name: str) -> Self:
        """A copy that puts `name/` before the names of ops. See `Scope.with_sub_scope`."""
        return type(self)(self._scope.with_sub_scope(name))

    def with_name(self, name: str) -> Self:
        """A copy that gives every op this name. See `Scope.with_name`."""
        return type(self)(self._scope.with_name(name))

    def with_device(self, device: str | tf.DeviceSpec | None) -> Self:
        """A copy that places ops on `device`. See `Scope.with_device`."""
        return type(self)(self._scope.with_device(device))

    def with_control_dependencies(self, controls: Iterable[Any]) -> Self:
        """A copy whose ops wait for `controls`. See `Scope.with_control_dependencies`."""
        return type(self)(self._scope.with_control_dependencies(controls))
