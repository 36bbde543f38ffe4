"""Turns the many forms of calibration data into small batches that fit a model's inputs."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array

K = TypeVar("K")

# Calibration keeps every activation of a batch, so large samples travel in smaller groups.
_MAX_BATCH = 8
_MAX_BATCH_VALUES = 2**21
# An endless source of empty batches would never reach the limit.
_MAX_EMPTY_BATCHES = 1000
_MAX_DESCRIBED_ITEMS = 6
_MAX_DESCRIBED_DEPTH = 4
_LABEL_KEYS = frozenset({"label", "labels", "target", "targets", "y", "sample_weight"})


class _MismatchError(Exception):
    """A piece of data does not fit the inputs. The caller adds both forms to the reason."""


def batches(data: Any, specs: Any, limit: int | None) -> Iterator[list[Array]]:
    """Yields `data` as lists of arrays in the order and dtypes of `tf.nest.flatten(specs)`.

    `specs` is the model's input structure of `tf.TensorSpec`s. `data` is read once, and no further
    than `limit` samples. The batches depend on the samples alone, not on the form that they came
    in. Raises `ValueError` for data that is empty, not finite or of the wrong form.
    """
    if limit is not None and limit < 1:
        raise ValueError(f"The number of samples must be at least 1, not {limit}.")
    specs = _unwrap(specs)
    layout = _Layout(tf.nest.flatten(specs))
    samples = itertools.islice(_samples(data, specs, layout), limit)
    for _, similar in itertools.groupby(samples, key=layout.group_key):
        yield from layout.stack(similar)


def first_fit(
    data: Any, candidates: Mapping[K, Any], limit: int | None
) -> tuple[K, Iterator[list[Array]]]:
    """Finds the first of several input structures that `data` fits, and gives its `batches`."""
    errors = []
    seen: list[Any] = []  # `itertools.tee` would hold on to dozens of batches for good.
    choosing = True

    def replay() -> Iterator[Any]:
        yield from tuple(seen)
        for element in data:
            if choosing:
                seen.append(element)
            yield element

    for key, specs in candidates.items():
        stream = batches(replay() if isinstance(data, Iterator) else data, specs, limit)
        try:
            first = next(stream)
        except ValueError as error:
            errors.append(error)
        else:
            choosing = False
            return key, itertools.chain([first], stream)
    raise errors[0]


def check_limit(max_samples: Any) -> None:
    if not isinstance(max_samples, numbers.Integral) or max_samples < 1:
        raise ValueError(f"max_samples must be a positive integer, not {max_samples!r}.")


def peek(data: Any) -> tuple[Any, Any]:
    """For models that declare no inputs: returns the first batch of `data`, and all of the data.

    The batch is a structure of arrays, labels included. A list is taken for a list of batches.
    """
    expected = tf.TensorSpec(None)
    elements = _elements(data, expected)
    iterator = iter(elements)
    for first in iterator:
        whole = itertools.chain([first], iterator) if iterator is elements else data
        return _as_arrays(first), whole
    raise ValueError(f"The data is empty: received {_describe(data)} with no samples.")


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_arrays(item) for item in value)
    if isinstance(value, list) and any(map(_is_array, tf.nest.flatten(value))):
        return [_as_arrays(item) for item in value]
    return np.asarray(value)


class _Layout:
    """Knows which inputs have a batch axis. The others, such as scalars, are passed whole."""

    def __init__(self, specs: list[tf.TensorSpec]) -> None:
        leading = {
            index: None if spec.shape.rank is None else spec.shape[0]
            for index, spec in enumerate(specs)
            if spec.shape.rank != 0
        }
        self.specs = specs
        self.fixed_size = None if None in leading.values() else next(iter(leading.values()), 1)
        self.batched = [index for index, size in leading.items() if size == self.fixed_size]

    def split(self, arrays: list[Array]) -> Iterator[list[Array]]:
        """Yields the samples of one batch, each in the model's dtypes."""
        for index, (array, spec) in enumerate(zip(arrays, self.specs, strict=True)):
            if index not in self.batched and not spec.shape.is_compatible_with(array.shape):
                raise _MismatchError(f"{_name(spec)} has the wrong shape")
        sizes = {len(arrays[index]) for index in self.batched} or {1}
        if len(sizes) > 1:
            raise _MismatchError("the inputs hold different numbers of samples")
        for row in range(sizes.pop()):
            yield [
                _cast(array[row : row + 1] if index in self.batched else array, spec)
                for index, (array, spec) in enumerate(zip(arrays, self.specs, strict=True))
            ]

    def group_key(self, sample: list[Array]) -> list[Any]:
        """Samples can share a batch when their keys are equal."""
        return [
            array.shape if index in self.batched else array.tolist()
            for index, array in enumerate(sample)
        ]

    def stack(self, samples: Iterator[list[Array]]) -> Iterator[list[Array]]:
        """Joins samples with equal keys. Repeats fill up the last batch of a fixed size."""
        for first in samples:
            fitting = _MAX_BATCH_VALUES // max(1, sum(array.size for array in first))
            size = self.fixed_size or max(1, min(_MAX_BATCH, fitting))
            group = [first, *itertools.islice(samples, size - 1)]
            if self.fixed_size:
                group = list(itertools.islice(itertools.cycle(group), size))
            yield [
                np.concatenate(column) if index in self.batched else column[0]
                for index, column in enumerate(zip(*group, strict=True))
            ]


def _unwrap(specs: Any) -> Any:
    """Strips what only wraps the inputs: a list of one, or the empty half of (args, kwargs)."""
    if isinstance(specs, list | tuple):
        filled = [part for part in specs if tf.nest.flatten(part)]
        if len(filled) == 1:
            return _unwrap(filled[0])
    return specs


def _samples(data: Any, specs: Any, layout: _Layout) -> Iterator[list[Array]]:
    count = empty_run = 0
    for element in _elements(data, specs):
        empty_run += 1
        try:
            for sample in layout.split(_match_without_labels(element, specs)):
                count, empty_run = count + 1, 0
                yield sample
        except _MismatchError as error:
            raise ValueError(
                f"The data does not fit the model at sample {count}: {error}. "
                f"Expected {_describe(specs)}, received {_describe(element)}."
            ) from None
        if empty_run > _MAX_EMPTY_BATCHES:
            break
    if count == 0:
        hint = " A generator can be read only once." if isinstance(data, Iterator) else ""
        raise ValueError(
            f"The data is empty. Expected {_describe(specs)}, received {_describe(data)} "
            f"with no samples.{hint}"
        )


def _elements(data: Any, specs: Any) -> Iterable[Any]:
    """The batches or lone samples in `data`, which may itself be one batch."""
    if isinstance(data, Mapping) or _is_array(data):
        return data if _holds_arrays(data) else [data]
    if isinstance(data, list | tuple):
        return [data] if _is_one_batch(data, specs) else data
    if callable(data) and not isinstance(data, Iterable):
        data = data()  # A generator function, as LiteRT's converter takes.
    if isinstance(data, str | bytes) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise ValueError(
            f"The data must be an array of samples or an iterable of batches. "
            f"Expected {_describe(specs)}, received {_describe(data)}."
        )
    elements: Iterator[Any] = iter(data)
    return elements


def _is_one_batch(data: list[Any] | tuple[Any, ...], specs: Any) -> bool:
    """Tells one array for each input, or (inputs, labels), from a sequence of batches."""
    if not data:
        return False
    if np.isscalar(data[0]):
        return True
    if isinstance(data, tuple) and len(data) in (2, 3) and _is_array(data[1]):
        return True
    if len(tf.nest.flatten(specs)) == 1:
        return False
    if _is_array(data[0]):
        return True
    try:
        _match(data, specs)
    except _MismatchError:
        return False
    return True


def _match_without_labels(element: Any, specs: Any) -> list[Array]:
    """Matches `element`, or else its first item, taking the rest for labels and weights."""
    try:
        return _match(element, specs)
    except _MismatchError:
        if not isinstance(element, list | tuple) or not 1 <= len(element) <= 3:
            raise
        if _is_array(element[0]) and len(tf.nest.flatten(specs)) > 1:
            raise
        if isinstance(element, list) and np.isscalar(element[0]):
            raise
        return _match(element[0], specs)


def _match(value: Any, specs: Any) -> list[Array]:
    """The arrays in `value`, each with a batch axis, in the order of `tf.nest.flatten(specs)`."""
    specs = _unwrap(specs)
    if isinstance(value, Mapping):
        return _match_names(value, specs)
    if not tf.nest.is_nested(specs):
        return [_with_batch_axis(_to_array(value, specs), specs)]
    if isinstance(specs, Mapping) and len(specs) == 1:
        return _match(value, next(iter(specs.values())))
    if not isinstance(value, list | tuple) or len(value) != len(specs):
        raise _MismatchError(f"the model takes {len(specs)} inputs")
    if isinstance(specs, Mapping):
        return _match_names(dict(zip(specs, value, strict=True)), specs)
    return [array for pair in zip(value, specs, strict=True) for array in _match(*pair)]


def _match_names(value: Mapping[Any, Any], specs: Any) -> list[Array]:
    if isinstance(specs, Mapping):
        # tf.nest orders a mapping by key, whatever order it was declared in.
        named = [(key, specs[key]) for key in sorted(specs)]
    else:
        named = [(spec.name, spec) for spec in tf.nest.flatten(specs)]
    names = [name for name, _ in named]
    given = [key for key in value if key in names or key not in _LABEL_KEYS]
    if len(given) == 1 and len(tf.nest.flatten(specs)) == 1:
        return _match(value[given[0]], named[0][1])  # Nothing can be mixed up.
    faults = [f"input {name!r} is missing" for name in names if name not in given]
    faults += [f"{key!r} is not an input" for key in given if key not in names]
    if faults:
        raise _MismatchError(", ".join(faults))
    return [array for name, spec in named for array in _match(value[name], spec)]


def _to_array(value: Any, spec: tf.TensorSpec) -> Array:
    if isinstance(value, tuple) and not all(isinstance(item, int | float) for item in value):
        raise _MismatchError(f"{_name(spec)} must be one array")
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        raise _MismatchError(f"{_name(spec)} must be a dense array")
    try:
        return np.asarray(value)
    except (ValueError, TypeError):
        raise _MismatchError(f"{_name(spec)} must be one rectangular array") from None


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
    raise _MismatchError(f"{_name(spec)} has the wrong shape")


def _cast(array: Array, spec: tf.TensorSpec) -> Array:
    """Converts to the input's dtype. Only floats may be rounded on the way."""
    if array.size == 0:
        raise _MismatchError(f"{_name(spec)} has no values")
    is_text = isinstance(array.flat[0], str | bytes)
    if is_text != (spec.dtype == tf.string) or (
        array.dtype.kind == "c" and not spec.dtype.is_complex
    ):
        raise _MismatchError(f"{_name(spec)} has the wrong dtype")
    if is_text:
        texts = [tf.compat.as_bytes(text) for text in array.flat]
        return np.array(texts, dtype=object).reshape(array.shape)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            result: Array = array.astype(spec.dtype.as_numpy_dtype)
    except (ValueError, TypeError, OverflowError):
        raise _MismatchError(f"{_name(spec)} has the wrong dtype") from None
    if spec.dtype.is_floating or spec.dtype.is_complex:
        if not np.isfinite(result).all():
            raise _MismatchError(f"{_name(spec)} holds NaN or infinity as {spec.dtype.name}")
    elif not np.array_equal(result, array):
        raise _MismatchError(f"{_name(spec)} holds values that are not {spec.dtype.name}")
    return result


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _holds_arrays(value: Any) -> bool:
    """NumPy keeps samples of mixed sizes as a vector of objects."""
    return (
        isinstance(value, np.ndarray)
        and value.dtype == object
        and value.ndim == 1
        and any(isinstance(item, np.ndarray) for item in value[:1])
    )


def _name(spec: tf.TensorSpec) -> str:
    return f"input {spec.name!r}" if spec.name else "the input"


def _describe(value: Any, depth: int = 0) -> str:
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
        items = [f"{key!r}: {_describe(_unnamed(value[key]), depth + 1)}" for key in shown]
    else:
        brackets = "[]" if isinstance(value, list) else "()"
        items = [_describe(item, depth + 1) for item in shown]
    if len(value) > len(items):
        items.append(f"... {len(value)} in all")
    return brackets[0] + ", ".join(items) + brackets[1]


def _unnamed(value: Any) -> Any:
    return tf.TensorSpec(value.shape, value.dtype) if isinstance(value, tf.TensorSpec) else value
