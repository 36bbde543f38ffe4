"""How a model is called: the names and structure around its flat lists of tensors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.frontend import composites


class Key(NamedTuple):
    """Names a method of a model, or one of its signatures."""

    name: str
    is_signature: bool = False


CALL = Key("__call__")


@dataclasses.dataclass(frozen=True)
class Interface:
    """The arguments and results of a function.

    Attributes:
        parameters: A structure of specs for each, in declared order. Dense ones are named.
        outputs: A structure of type specs.
        by_sample: The function takes a batch of one, and its method calls it on each sample.
    """

    parameters: dict[str, Any]
    outputs: Any = None
    by_sample: bool = False

    @staticmethod
    def create(parameters: dict[str, Any]) -> Interface:
        """Names the specs that have no name, after their place."""
        return Interface({name: _named(specs, name) for name, specs in parameters.items()})

    @property
    def specs(self) -> list[Any]:
        return list(self.parameters.values())

    @functools.cached_property
    def flat_specs(self) -> list[tf.TensorSpec]:
        """A ragged or sparse input gives one for each of its components."""
        flat = []
        for name, spec in named_leaves(self.keyed_specs):
            parts = tf.nest.flatten(spec, expand_composites=True)
            names = [name, *(f"{name}_{i}" for i in range(1, len(parts)))]
            flat += [tf.TensorSpec(p.shape, p.dtype, n) for p, n in zip(parts, names, strict=True)]
        return flat

    @functools.cached_property
    def keyed_specs(self) -> list[Any]:
        """`specs`, where each ragged or sparse one, which has no name, is in a dict under one."""
        return [_keyed(specs, name) for name, specs in self.parameters.items()]

    @functools.cached_property
    def _array_forms(self) -> list[tuple[Any, tuple[int | None, ...]]]:
        """Each input's NumPy dtype and sizes. Empty unless all are numeric or Boolean arrays."""
        specs = [spec for _, spec in self._leaves]
        if not all(
            isinstance(s, tf.TensorSpec)
            and (s.dtype.is_numeric or s.dtype.is_bool)
            and s.shape.rank
            for s in specs
        ):
            return []
        return [(np.dtype(s.dtype.as_numpy_dtype), tuple(s.shape.as_list())) for s in specs]

    def as_arrays(self, values: Sequence[Any]) -> list[Any] | None:
        """The flat inputs, if `values` are NumPy arrays that fit. Quicker than `to_tensors`."""
        if not self._array_forms:
            return None
        arrays = []
        for value, (dtype, sizes) in zip(values, self._array_forms, strict=True):
            if type(value) is not np.ndarray or value.ndim != len(sizes):
                return None
            for size, actual in zip(sizes, value.shape, strict=True):
                if size is not None and size != actual:
                    return None
            # Tokenizers give int64, where most models take int32.
            if value.dtype is dtype:
                arrays.append(value)
            elif value.dtype == dtype or (value.dtype.kind in "biu" and dtype.kind in "biu"):
                arrays.append(value.astype(dtype, copy=False))
            else:
                return None
        return arrays

    @property
    def output_names(self) -> list[str]:
        """For the flat list of outputs: the keys of a plain dict, or else numbers."""
        leaves = tf.nest.flatten(self.outputs, expand_composites=True)
        count = sum(leaf is not None for leaf in leaves)
        if isinstance(self.outputs, Mapping) and len(self.outputs) == count:
            return list(map(str, sorted(self.outputs)))
        return [f"output_{i}" for i in range(count)]

    def pack_inputs(self, flat: Sequence[Any]) -> list[Any]:
        return list(tf.nest.pack_sequence_as(self.specs, list(flat), expand_composites=True))

    def pack_outputs(self, flat: Sequence[tf.Tensor]) -> Any:
        values = iter(flat)
        leaves = tf.nest.flatten(self.outputs, expand_composites=True)
        filled = [None if leaf is None else next(values) for leaf in leaves]
        return tf.nest.pack_sequence_as(self.outputs, filled, expand_composites=True)

    def values_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The arguments of a call as they are, one for each input."""
        if len(args) == 1 and not kwargs:  # The commonest calls come first, and cost least.
            value, keys = args[0], self._dense_keys
            if type(value) is np.ndarray and len(keys) == 1:
                return [value]
            if type(value) is dict and len(keys) > 1 and value.keys() == keys.keys():
                values = [value[key] for key in keys]
                if set(map(type, values)) == {np.ndarray}:
                    return values
        names, specs = list(self.parameters), self.keyed_specs
        if len(args) == 1 and not kwargs and names:
            return _flatten(args[0], specs if len(names) > 1 else specs[0])
        if len(args) + len(kwargs) == len(names) and set(kwargs) == set(names[len(args) :]):
            return _flatten([*args, *(kwargs[name] for name in names[len(args) :])], specs)
        if not args and names:
            return _flatten(kwargs, specs if len(names) > 1 else specs[0])
        raise TypeError(
            f"The model takes the arguments {names}, but received {len(args)} by position and "
            f"{list(kwargs)} by name."
        )

    def to_tensors(self, values: Sequence[Any]) -> list[tf.Tensor]:
        """Checks what `values_of` gave, and returns it as a flat list of tensors."""
        pairs = zip(values, self._leaves, strict=True)
        return [part for value, leaf in pairs for part in _to_tensors(value, *leaf)]

    @functools.cached_property
    def _dense_keys(self) -> dict[Any, None]:
        """The keys of a dict of the inputs, in order. Empty unless each holds a dense tensor."""
        named = _by_key(self.keyed_specs[0] if len(self.parameters) == 1 else self.keyed_specs)
        keys = {key: None for key, spec in named if isinstance(spec, tf.TensorSpec)}
        return keys if len(keys) == len(named) else {}

    @functools.cached_property
    def _leaves(self) -> list[tuple[str, Any]]:
        return list(named_leaves(self.keyed_specs))


def with_batch(spec: tf.TensorSpec, size: int | None) -> tf.TensorSpec:
    return tf.TensorSpec([size, *spec.shape[1:]], spec.dtype, spec.name)


def named_leaves(specs: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    """The specs in the order of `tf.nest.flatten`, each with its name or else its dict key."""
    if isinstance(specs, Mapping):
        for name in sorted(specs):
            yield from named_leaves(specs[name], name)
    elif isinstance(specs, list | tuple):
        for item in specs:
            yield from named_leaves(item, key)
    else:
        yield getattr(specs, "name", None) or key, specs


def without_ports(values: Mapping[Any, Any], names: Container[Any]) -> dict[Any, Any]:
    """Lets a TensorFlow 1 tensor's name, such as `image:0`, stand for the input `image`."""
    return {
        key[:-2] if str(key).endswith(":0") and key not in names else key: value
        for key, value in values.items()
    }


def _keyed(specs: Any, name: str, in_dict: bool = False) -> Any:
    if isinstance(specs, Mapping):
        return {key: _keyed(value, str(key), True) for key, value in specs.items()}
    if isinstance(specs, list | tuple):
        return [_keyed(value, f"{name}_{i}") for i, value in enumerate(specs)]
    return {name: specs} if isinstance(specs, composites.SPECS) and not in_dict else specs


def _named(specs: Any, name: str) -> Any:
    if isinstance(specs, Mapping):
        return {key: _named(value, str(key)) for key, value in specs.items()}
    if isinstance(specs, list | tuple):
        items = [_named(value, f"{name}_{i}") for i, value in enumerate(specs)]
        return type(specs)(*items) if hasattr(specs, "_fields") else type(specs)(items)
    if isinstance(specs, composites.SPECS):
        return specs
    return tf.TensorSpec(specs.shape, specs.dtype, specs.name or name)


def _by_key(specs: Any) -> list[tuple[Any, Any]]:
    """The keys that a dict for `specs` must have, in order, each with the specs of its value."""
    return sorted(specs.items()) if isinstance(specs, Mapping) else list(named_leaves(specs))


def _flatten(value: Any, specs: Any) -> list[Any]:
    """Like `tf.nest.flatten`, but a dict also matches a list of specs, by their names."""
    if isinstance(specs, tf.TypeSpec):
        if isinstance(value, Mapping) and len(value) == 1:
            return list(value.values())
        wrapped = isinstance(value, list | tuple) and len(value) == 1 and hasattr(value[0], "shape")
        return [value[0] if wrapped and len(value[0].shape) == specs.shape.rank else value]
    if isinstance(value, Mapping):
        named = _by_key(specs)
        value = without_ports(value, dict(named))
        if set(value) != {name for name, _ in named}:
            raise ValueError(
                f"The model takes the inputs {[name for name, _ in named]}, not {list(value)}."
            )
        return [leaf for name, spec in named for leaf in _flatten(value[name], spec)]
    only = next(iter(specs.values() if isinstance(specs, Mapping) else specs), None)
    takes_lists = isinstance(specs, Mapping) and isinstance(only, composites.SPECS)
    if len(specs) == 1 and (takes_lists or not isinstance(value, list | tuple)):
        return _flatten(value, only)
    if isinstance(specs, Mapping):
        raise ValueError(f"The model takes a dict with the keys {list(specs)}.")
    if not isinstance(value, list | tuple) or len(value) != len(specs):
        names = [name for name, _ in named_leaves(specs)]
        raise ValueError(f"The model takes {len(specs)} inputs, {names}, as a list or by name.")
    return [leaf for pair in zip(value, specs, strict=True) for leaf in _flatten(*pair)]


def _to_tensors(value: Any, name: str, spec: Any) -> list[tf.Tensor]:
    """One tensor, or the components of a ragged or sparse one."""
    dense = isinstance(spec, tf.TensorSpec)
    tensor = (
        tf.convert_to_tensor(value, dtype_hint=spec.dtype)
        if dense
        else composites.as_kind(value, spec)
    )
    if tensor.dtype != spec.dtype:
        whole, takes_whole = (d.is_integer or d.is_bool for d in (tensor.dtype, spec.dtype))
        numeric = whole or tensor.dtype.is_floating
        if not ((whole and takes_whole) or (numeric and spec.dtype.is_floating)):
            raise TypeError(f"Input {name!r} is {spec.dtype.name}, not {tensor.dtype.name}.")
        tensor = tf.cast(tensor, spec.dtype)
    if not spec.shape.is_compatible_with(tensor.shape):
        raise ValueError(f"Input {name!r} has shape {spec.shape}, not {tensor.shape}.")
    return [tensor] if dense else tf.nest.flatten(tensor, expand_composites=True)
