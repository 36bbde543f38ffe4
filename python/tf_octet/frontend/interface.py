"""How a model is called: the names and structure around its flat lists of tensors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Key(NamedTuple):
    """Names a method of a model, or one of its signatures."""

    name: str
    is_signature: bool = False


CALL = Key("__call__")


@dataclasses.dataclass(frozen=True)
class Interface:
    """The arguments and results of a function.

    Attributes:
        parameters: A structure of named `tf.TensorSpec`s for each parameter, in declared order.
        outputs: A structure of type specs.
    """

    parameters: dict[str, Any]
    outputs: Any = None

    @staticmethod
    def create(parameters: dict[str, Any]) -> Interface:
        """Names the specs that have no name, after their place."""
        return Interface({name: _named(specs, name) for name, specs in parameters.items()})

    @property
    def specs(self) -> list[Any]:
        return list(self.parameters.values())

    @functools.cached_property
    def flat_specs(self) -> list[tf.TensorSpec]:
        return list(tf.nest.flatten(self.specs))

    @functools.cached_property
    def _array_form(self) -> tuple[Any, list[int | None]] | None:
        """The NumPy dtype and the sizes of the input, if there is just one and it is numeric."""
        spec = self.specs[0] if len(self.specs) == 1 else None
        if not isinstance(spec, tf.TensorSpec) or not spec.dtype.is_numeric or not spec.shape.rank:
            return None
        return np.dtype(spec.dtype.as_numpy_dtype), spec.shape.as_list()

    def fits_as_it_is(self, value: Any) -> bool:
        """Whether `value` is a NumPy array that needs no conversion to be the only input."""
        if type(value) is not np.ndarray or self._array_form is None:
            return False
        dtype, sizes = self._array_form
        pairs = zip(sizes, value.shape, strict=False)
        same_kind = value.dtype == dtype and value.ndim == len(sizes)
        return same_kind and all(size in (None, actual) for size, actual in pairs)

    def pack_inputs(self, flat: Sequence[Any]) -> list[Any]:
        return list(tf.nest.pack_sequence_as(self.specs, list(flat)))

    def pack_outputs(self, flat: Sequence[tf.Tensor]) -> Any:
        values = iter(flat)
        leaves = tf.nest.flatten(self.outputs, expand_composites=True)
        filled = [None if leaf is None else next(values) for leaf in leaves]
        return tf.nest.pack_sequence_as(self.outputs, filled, expand_composites=True)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tf.Tensor]:
        """Checks the arguments of a call, and returns them as a flat list of tensors."""
        names = list(self.parameters)
        if len(args) == 1 and not kwargs:
            values = _flatten(args[0], self.specs if len(names) > 1 else self.specs[0])
        elif len(args) + len(kwargs) == len(names) and set(kwargs) == set(names[len(args) :]):
            values = _flatten([*args, *(kwargs[name] for name in names[len(args) :])], self.specs)
        elif not args:
            values = _flatten(kwargs, self.specs if len(names) > 1 else self.specs[0])
        else:
            raise TypeError(
                f"The model takes the arguments {names}, but received {len(args)} by position and "
                f"{list(kwargs)} by name."
            )
        return [_to_tensor(*pair) for pair in zip(values, self.flat_specs, strict=True)]


def _named(specs: Any, name: str) -> Any:
    if isinstance(specs, Mapping):
        return {key: _named(value, str(key)) for key, value in specs.items()}
    if isinstance(specs, list | tuple):
        items = [_named(value, f"{name}_{i}") for i, value in enumerate(specs)]
        return type(specs)(*items) if hasattr(specs, "_fields") else type(specs)(items)
    return tf.TensorSpec(specs.shape, specs.dtype, specs.name or name)


def _flatten(value: Any, specs: Any) -> list[Any]:
    """Like `tf.nest.flatten`, but a dict also matches a list of specs, by their names."""
    if isinstance(specs, tf.TensorSpec):
        if isinstance(value, Mapping) and len(value) == 1:
            return list(value.values())
        wrapped = isinstance(value, list | tuple) and len(value) == 1 and hasattr(value[0], "shape")
        return [value[0] if wrapped and len(value[0].shape) == specs.shape.rank else value]
    if isinstance(value, Mapping):
        keyed = isinstance(specs, Mapping)
        named = sorted(specs.items()) if keyed else [(s.name, s) for s in tf.nest.flatten(specs)]
        if set(value) != {name for name, _ in named}:
            raise ValueError(
                f"The model takes the inputs {[name for name, _ in named]}, not {list(value)}."
            )
        return [leaf for name, spec in named for leaf in _flatten(value[name], spec)]
    if len(specs) == 1 and not isinstance(value, list | tuple):
        return _flatten(value, next(iter(specs.values() if isinstance(specs, Mapping) else specs)))
    if isinstance(specs, Mapping):
        raise ValueError(f"The model takes a dict with the keys {list(specs)}.")
    if not isinstance(value, list | tuple) or len(value) != len(specs):
        names = [spec.name for spec in tf.nest.flatten(specs)]
        raise ValueError(f"The model takes {len(specs)} inputs, {names}, as a list or by name.")
    return [leaf for pair in zip(value, specs, strict=True) for leaf in _flatten(*pair)]


def _to_tensor(value: Any, spec: tf.TensorSpec) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value, dtype_hint=spec.dtype)
    if tensor.dtype != spec.dtype:
        whole, takes_whole = (d.is_integer or d.is_bool for d in (tensor.dtype, spec.dtype))
        numeric = whole or tensor.dtype.is_floating
        if not ((whole and takes_whole) or (numeric and spec.dtype.is_floating)):
            raise TypeError(f"Input {spec.name!r} is {spec.dtype.name}, not {tensor.dtype.name}.")
        tensor = tf.cast(tensor, spec.dtype)
    if not spec.shape.is_compatible_with(tensor.shape):
        raise ValueError(f"Input {spec.name!r} has shape {spec.shape}, not {tensor.shape}.")
    return tensor
