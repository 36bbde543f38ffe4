"""Turns the many forms of calibration data into small batches that fit a model's inputs."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf_octet.frontend import composites
from tf_octet.frontend.matching import (
    MismatchError,
    cast,
    describe,
    is_array,
    match,
    match_without_labels,
    name_of,
    unwrap,
)
from tf_octet.frontend.spool import Whole
from tf_octet.ir.graph import Array

K = TypeVar("K")

# Large samples travel in smaller groups. `rewrite/rebatch.py` also counts their activations.
_MAX_BATCH = 8
_MAX_BATCH_VALUES = 2**21
# An endless source of empty batches would never reach the limit.
_MAX_EMPTY_BATCHES = 1000


def batches(data: Any, specs: Any, limit: int | None) -> Iterator[list[Array]]:
    """Yields `data` as lists of arrays in the order and dtypes of an interface's `flat_specs`.

    `specs` are its `keyed_specs`. `data` is read once, and no further
    than `limit` samples. The batches depend on the samples alone, not on the form that they came
    in. Raises `ValueError` for data that is empty, not finite or of the wrong form.
    """
    if limit is not None and limit < 1:
        raise ValueError(f"The number of samples must be at least 1, not {limit}.")
    specs = unwrap(specs)
    layout = _Layout(tf.nest.flatten(specs))
    samples = _up_to(limit, _samples(data, specs, layout))
    for key, similar in itertools.groupby(samples, key=layout.group_key):
        yield from (iter if key is None else layout.stack)(similar)


def _up_to(limit: int | None, samples: Iterator[list[Array]]) -> Iterator[list[Array]]:
    count = 0
    for sample in samples:
        yield sample
        count += sample.samples if isinstance(sample, Whole) else 1
        if limit is not None and count >= limit:
            return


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
    raise ValueError(f"The data is empty: received {describe(data)} with no samples.")


def _as_arrays(value: Any) -> Any:
    if isinstance(value, composites.VALUES):
        return value
    if isinstance(value, Mapping):
        return {key: _as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_arrays(item) for item in value)
    if isinstance(value, list) and any(map(is_array, tf.nest.flatten(value))):
        return [_as_arrays(item) for item in value]
    return np.asarray(value)


class _Layout:
    """Knows which inputs have a batch axis. The others, such as scalars, are passed whole."""

    def __init__(self, specs: list[Any]) -> None:
        leading = {
            index: None if spec.shape.rank is None else spec.shape[0]
            for index, spec in enumerate(specs)
            if spec.shape.rank != 0
        }
        self.specs = specs
        self.fixed_size = None if None in leading.values() else next(iter(leading.values()), 1)
        self.batched = [index for index, size in leading.items() if size == self.fixed_size]

    def split(self, arrays: list[Any]) -> Iterator[list[Array]]:
        """Yields the samples of one batch, each in the model's dtypes, or else `Whole`s."""
        for index, (array, spec) in enumerate(zip(arrays, self.specs, strict=True)):
            if index not in self.batched and not spec.shape.is_compatible_with(array.shape):
                raise MismatchError(f"{name_of(spec)} has the wrong shape")
        sizes = {composites.row_count(arrays[index]) for index in self.batched} or {1}
        count = min(sizes)
        if len(sizes) > 1 or self._has_batch_axis_elsewhere(arrays, count):
            yield self._whole(arrays, count)
            return
        if any(isinstance(array, composites.VALUES) for array in arrays):
            step = self.fixed_size or _MAX_BATCH
            for start in range(0, count, step):
                rows = [
                    composites.rows(array, start, step) if index in self.batched else array
                    for index, array in enumerate(arrays)
                ]
                yield self._whole(rows, min(step, count - start))
            return
        for row in range(count):
            yield [
                cast(array[row : row + 1] if index in self.batched else array, spec)
                for index, (array, spec) in enumerate(zip(arrays, self.specs, strict=True))
            ]

    def _has_batch_axis_elsewhere(self, arrays: list[Any], count: int) -> bool:
        """As in a recurrent state of `[layers, batch, units]`."""
        others = (
            pair
            for i, pair in enumerate(zip(self.specs, arrays, strict=True))
            if i not in self.batched
        )
        return any(
            (None, count) in zip(spec.shape, array.shape, strict=True) for spec, array in others
        )

    def _whole(self, values: list[Any], count: int) -> Whole:
        arrays = []
        for value, spec in zip(values, self.specs, strict=True):
            parts, specs = (tf.nest.flatten(x, expand_composites=True) for x in (value, spec))
            for part, part_spec in zip(map(np.asarray, parts), specs, strict=True):
                empty = part.astype(part_spec.dtype.as_numpy_dtype) if not part.size else None
                arrays.append(cast(part, part_spec) if empty is None else empty)
        return Whole(arrays, max(count, 1))

    def group_key(self, sample: list[Array]) -> list[Any] | None:
        """Samples can share a batch when their keys are equal, and not None."""
        if isinstance(sample, Whole):
            return None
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


def _samples(data: Any, specs: Any, layout: _Layout) -> Iterator[list[Array]]:
    count = empty_run = 0
    for element in _elements(data, specs):
        empty_run += 1
        try:
            for sample in layout.split(match_without_labels(element, specs)):
                count, empty_run = count + getattr(sample, "samples", 1), 0
                yield sample
        except MismatchError as error:
            raise ValueError(
                f"The data does not fit the model at sample {count}: {error}. "
                f"Expected {describe(specs)}, received {describe(element)}."
            ) from None
        if empty_run > _MAX_EMPTY_BATCHES:
            break
    if count == 0:
        hint = " A generator can be read only once." if isinstance(data, Iterator) else ""
        raise ValueError(
            f"The data is empty. Expected {describe(specs)}, received {describe(data)} "
            f"with no samples.{hint}"
        )


def _elements(data: Any, specs: Any) -> Iterable[Any]:
    """The batches or lone samples in `data`, which may itself be one batch."""
    if isinstance(data, Mapping) or is_array(data):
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
            f"Expected {describe(specs)}, received {describe(data)}."
        )
    elements: Iterator[Any] = iter(data)
    return elements


def _is_one_batch(data: list[Any] | tuple[Any, ...], specs: Any) -> bool:
    """Tells one array for each input, or (inputs, labels), from a sequence of batches."""
    if not data:
        return False
    if np.isscalar(data[0]):
        return True
    if isinstance(data, tuple) and len(data) in (2, 3) and is_array(data[1]):
        return True
    if len(tf.nest.flatten(specs)) == 1:
        return False
    if is_array(data[0]):
        return True
    try:
        match(data, specs)
    except MismatchError:
        return False
    return True


def _holds_arrays(value: Any) -> bool:
    """NumPy keeps samples of mixed sizes as a vector of objects."""
    return (
        isinstance(value, np.ndarray)
        and value.dtype == object
        and value.ndim == 1
        and any(isinstance(item, np.ndarray) for item in value[:1])
    )
