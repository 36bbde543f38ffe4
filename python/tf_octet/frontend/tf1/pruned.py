"""Functions that were cut from a TensorFlow 1 graph: `prune`'s, and a loaded model's signatures."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_octet.frontend.endpoint import Endpoint, example_of, from_concrete, trace


def from_pruned(function: Any, data: Any, names: Sequence[str] = ()) -> tuple[Endpoint, Any]:
    """Also returns the data. Without `names`, the inputs keep the function's own."""
    signature = function.structured_input_signature
    if (
        not names
        and signature
        and any(not isinstance(s, tf.TensorSpec) for s in tf.nest.flatten(signature))
    ):
        return from_concrete(function), data
    keywords = dict(signature[1]) if signature and not signature[0] else {}
    feeds = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    specs = keywords or {
        name: tf.TensorSpec(feed.shape, feed.dtype)
        for name, feed in zip(names or [t.op.name for t in feeds], feeds, strict=True)
    }
    specs, data = _with_ranks(specs, data)

    def call(*values: tf.Tensor) -> Any:
        return function(**dict(zip(specs, values, strict=True))) if keywords else function(*values)

    return trace(call, specs), data


def _with_ranks(specs: dict[str, Any], data: Any) -> tuple[dict[str, Any], Any]:
    """A placeholder often has no shape. It takes the data's rank, and a float one its channels."""
    if data is None or all(spec.shape.rank is not None for spec in specs.values()):
        return specs, data
    data, copy = _twice(data)
    with contextlib.suppress(ValueError):  # The data is for another function.
        example, _ = example_of(copy, list(specs))
        specs = {
            name: _shaped(spec, tf.nest.flatten(example[name])[0]) for name, spec in specs.items()
        }
    return specs, data


def _twice(data: Any) -> tuple[Any, Any]:
    if not isinstance(data, Iterator):
        return data, data
    first = list(itertools.islice(data, 1))
    return itertools.chain(first, data), iter(first)


def _shaped(spec: tf.TensorSpec, array: Any) -> tf.TensorSpec:
    if spec.shape.rank is not None or spec.dtype == tf.string or array.dtype.kind in "OSU":
        return spec
    shape: list[int | None] = [None] * array.ndim
    if spec.dtype.is_floating and array.ndim > 1:
        shape[-1] = array.shape[-1]
    return tf.TensorSpec(shape, spec.dtype, spec.name)
