"""The `@operator` decorator and the table of classes that it fills."""

import dataclasses
import inspect
import keyword
import re
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tf_octet.ops.scope import Scope

Path = tuple[str, ...]
_Class = TypeVar("_Class", bound=type)

# What `Ops` itself defines.
_RESERVED = {"create", "scope", *(name for name in vars(Scope) if name.startswith("with_"))}


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """A class and its place in `Ops`: the groups, then the method's name."""

    cls: Any
    path: Path

    @property
    def origin(self) -> str:
        return _full_name(self.cls)


endpoints: dict[Path, Endpoint] = {}


@overload
def operator(cls: _Class, /) -> _Class: ...
@overload
def operator(*, name: str | None = None, group: str = "") -> Callable[[_Class], _Class]: ...
def operator(cls: Any = None, /, *, name: str | None = None, group: str = "") -> Any:
    """Makes a class's static `create(scope, ...)` a method of `Ops`.

    Args:
        name: The method's name. By default, the class's name in snake case.
        group: Where the method goes: "nn" gives `ops.nn.<name>`, and dots nest. By default, on
            `Ops` itself.

    Raises:
        TypeError: The target is not a class with such a factory.
        ValueError: A name is not a public identifier, or is taken.
    """

    def register(target: _Class) -> _Class:
        _check_factory(target)
        groups = group.split(".") if group else []
        method = _snake_case(target.__name__) if name is None else name
        endpoint = Endpoint(target, (*groups, method))
        _check_path(endpoint)
        endpoints[endpoint.path] = endpoint
        return target

    return register if cls is None else register(cls)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _snake_case(name: str) -> str:
    """Splits words but not "2D": QuantizedConv2DAndRelu gives quantized_conv2d_and_relu."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()


def _check_factory(cls: Any) -> None:
    if not inspect.isclass(cls):
        raise TypeError(f"@operator goes on classes only, not on {cls!r}")
    factory = inspect.getattr_static(cls, "create", None)
    if not isinstance(factory, staticmethod):
        raise TypeError(f"{_full_name(cls)} needs a @staticmethod `create(scope: Scope, ...)`")
    first = next(iter(inspect.signature(factory.__func__).parameters.values()), None)
    if first is None or not _is_scope(first):
        raise TypeError(f"the first parameter of {_full_name(cls)}.create must be a Scope")


def _is_scope(parameter: inspect.Parameter) -> bool:
    if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
        return False
    if parameter.annotation is parameter.empty:
        return parameter.name == "scope"
    if isinstance(parameter.annotation, str):
        return parameter.annotation.split(".")[-1] == "Scope"
    return parameter.annotation is Scope


def _check_path(new: Endpoint) -> None:
    for part in new.path:
        if not part.isidentifier() or keyword.iskeyword(part) or part.startswith("_"):
            raise ValueError(f"{new.origin}: {part!r} is not a public Python identifier")
    if new.path[0] in _RESERVED:
        raise ValueError(f"{new.origin}: Ops already has {new.path[0]!r}")
    for old in endpoints.values():
        redefined = (old.path, old.origin) == (new.path, new.origin)  # as a notebook does
        shared = min(len(old.path), len(new.path))
        if old.path[:shared] == new.path[:shared] and not redefined:
            taken = ".".join(new.path[:shared])
            raise ValueError(f"{new.origin}: ops.{taken} is taken by {old.origin}")
