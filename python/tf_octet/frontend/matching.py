"""Matches one batch of data, in any of its forms, to a model's inputs."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.frontend import composites
from tf_octet.frontend.interface import named_leaves, without_ports
from tf_octet.ir.graph import Array

_MAX_DESCRIBED_ITEMS = 6
_MAX_DESCRIBED_DEPTH = 4
_LABEL_KEYS = frozenset({"label", "labels", "target", "targets", "y", "sample_weight"})


class MismatchError(Exception):
    """A piece of data does not fit the inputs. The caller adds both forms to the reason."""


def unwrap(specs: Any) -> Any:
    """Strips what only wraps the inputs: a list of one, or the empty half of (args, kwargs)."""
    if isinstance(specs, list | tuple):
        filled = [part for part in specs if tf.nest.flatten(part)]
        if len(filled) == 1:
            return unwrap(filled[0])
    return specs


def match_without_labels(element: Any, specs: Any) -> list[Array]:
    """Matches `element`, or else its first item, taking the rest for labels and weights."""
    try:
        return match(element, specs)
    except MismatchError:
        if not isinstance(element, list | tuple) or not 1 <= len(element) <= 3:
            raise
        if is_array(element[0]) and len(tf.nest.flatten(specs)) > 1:
            raise
        if isinstance(element, list) and np.isscalar(element[0]):
            raise
        return match(element[0], specs)


def match(value: Any, specs: Any) -> list[Array]:
    """The arrays in `value`, each with a batch axis, in the order of `tf.nest.flatten(specs)`."""
    specs = unwrap(specs)
    if isinstance(value, Mapping):
        return _match_names(value, specs)
    if isinstance(specs, composites.SPECS):
        return [_to_composite(value, specs)]
    if not tf.nest.is_nested(specs):
        return [_with_batch_axis(_to_array(value, specs), specs)]
    if isinstance(specs, Mapping) and len(specs) == 1:
        return match(value, next(iter(specs.values())))
    if not isinstance(value, list | tuple) or len(value) != len(specs):
        raise MismatchError(f"the model takes {len(specs)} inputs")
    if isinstance(specs, Mapping):
        return _match_names(dict(zip(specs, value, strict=True)), specs)
    return [array for pair in zip(value, specs, strict=True) for array in match(*pair)]


def _match_names(value: Mapping[Any, Any], specs: Any) -> list[Array]:
    if isinstance(specs, Mapping):
        # tf.nest orders a mapping by key, whatever order it was declared in.
        named = [(key, specs[key]) for key in sorted(specs)]
    else:
        named = list(named_leaves(specs))
    names = [name for name, _ in named]
    value = without_ports(value, names)
    given = [key for key in value if key in names or key not in _LABEL_KEYS]
    if len(given) == 1 and len(tf.nest.flatten(specs)) == 1:
        return match(value[given[0]], named[0][1])  # Nothing can be mixed up.
    faults = [f"input {name!r} is missing" for name in names if name not in given]
    faults += [f"{key!r} is not an input" for key in given if key not in names]
    if faults:
        raise MismatchError(", ".join(faults))
    return [array for name, spec in named for array in match(value[name], spec)]


def _to_composite(value: Any, spec: Any) -> Any:
    """Reads `value` as a batch, or a plain list or array as a lone sample."""
    for batch in (value, [value])[: 1 if isinstance(value, (*composites.VALUES, tuple)) else 2]:
        with contextlib.suppress(TypeError, ValueError, tf.errors.InvalidArgumentError):
            result = composites.as_kind(batch, spec)
            if spec.shape[1:].is_compatible_with(result.shape[1:]) and not isinstance(value, tuple):
                return result
    raise MismatchError(f"{name_of(spec)} has the wrong shape")


def _to_array(value: Any, spec: tf.TensorSpec) -> Array:
    if isinstance(value, tuple) and not all(isinstance(item, int | float) for item in value):
        raise MismatchError(f"{name_of(spec)} must be one array")
    if isinstance(value, composites.VALUES):
        raise MismatchError(f"{name_of(spec)} must be a dense array")
    try:
        # NumPy's own type for bytes would drop a zero byte at the end of a record.
        return np.asarray(value, object if spec.dtype == tf.string else None)
    except (ValueError, TypeError):
        raise MismatchError(f"{name_of(spec)} must be one rectangular array") from None


def _with_batch_axis(array: Array, spec: tf.TensorSpec) -> Array:
    """Reads `array` as a batch, a lone sample, or either without its last axis of size 1."""
    if spec.shape.rank is None:
        return np.atleast_1d(array)
    if spec.shape.rank == 0:
        return array
    dims = spec.shape.as_list()
    shapes = [array.shape, (1, *array.shape)]
    if dims[-1] == 1:
        shapes += [(*shape, 1) for shape in shapes]
    if dims[0] is not None and array.shape[1:2] == (dims[0],):
        shapes.append((len(array) * dims[0], *array.shape[2:]))  # An array of whole batches.
    for shape in shapes:
        if tf.TensorShape([None, *dims[1:]]).is_compatible_with(shape):
            return array.reshape(shape)
    raise MismatchError(f"{name_of(spec)} has the wrong shape")


def cast(array: Array, spec: tf.TensorSpec) -> Array:
    """Converts to the input's dtype. Only floats may be rounded on the way."""
    if array.size == 0:
        raise MismatchError(f"{name_of(spec)} has no values")
    is_text = isinstance(array.flat[0], str | bytes)
    if is_text != (spec.dtype == tf.string) or (
        array.dtype.kind == "c" and not spec.dtype.is_complex
    ):
        raise MismatchError(f"{name_of(spec)} has the wrong dtype")
    if is_text:
        texts = [tf.compat.as_bytes(text) for text in array.flat]
        return np.array(texts, dtype=object).reshape(array.shape)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            result: Array = array.astype(spec.dtype.as_numpy_dtype)
    except (ValueError, TypeError, OverflowError):
        raise MismatchError(f"{name_of(spec)} has the wrong dtype") from None
    if spec.dtype.is_floating or spec.dtype.is_complex:
        if not np.isfinite(result).all():
            raise MismatchError(f"{name_of(spec)} holds NaN or infinity as {spec.dtype.name}")
    elif not np.array_equal(result, array):
        raise MismatchError(f"{name_of(spec)} holds values that are not {spec.dtype.name}")
    return result


def is_array(value: Any) -> bool:
    dense = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return dense or isinstance(value, composites.VALUES)


def name_of(spec: tf.TensorSpec) -> str:
    return f"input {spec.name!r}" if getattr(spec, "name", None) else "the input"


def describe(value: Any, depth: int = 0) -> str:
    """Writes a structure of arrays or specs as, for example, `{'x': float32[None, 4]}`."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        shape = tf.TensorShape(value.shape)
        dims = "[...]" if shape.rank is None else shape.as_list()
        label = f"{value.name}: " if isinstance(value, tf.TensorSpec) and value.name else ""
        return f"{label}{getattr(value.dtype, 'name', value.dtype)}{dims}"
    if not isinstance(value, Mapping | list | tuple) or depth == _MAX_DESCRIBED_DEPTH:
        return type(value).__name__
    shown = itertools.islice(value, _MAX_DESCRIBED_ITEMS)
    if isinstance(value, Mapping):
        brackets = "{}"
        items = [f"{key!r}: {describe(_unnamed(value[key]), depth + 1)}" for key in shown]
    else:
        brackets = "[]" if isinstance(value, list) else "()"
        items = [describe(item, depth + 1) for item in shown]
    if len(value) > len(items):
        items.append(f"... {len(value)} in all")
    return brackets[0] + ", ".join(items) + brackets[1]


def _unnamed(value: Any) -> Any:
    return tf.TensorSpec(value.shape, value.dtype) if isinstance(value, tf.TensorSpec) else value
