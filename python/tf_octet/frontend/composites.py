"""Ragged and sparse inputs. Inside the converter each is the dense tensors that it consists of."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

SPECS = (tf.RaggedTensorSpec, tf.SparseTensorSpec)
VALUES = (tf.RaggedTensor, tf.SparseTensor)


def free_spec(value: Any) -> tf.TypeSpec:
    """The spec of batches like this one, with any number of rows."""
    dtype = tf.float32 if value.dtype.is_floating else value.dtype
    if isinstance(value, tf.SparseTensor):
        return tf.SparseTensorSpec([None, *value.shape[1:]], dtype)
    shape = [None] * (value.ragged_rank + 1) + value.flat_values.shape.as_list()[1:]
    return tf.RaggedTensorSpec(shape, dtype, value.ragged_rank, value.row_splits.dtype)


def as_kind(value: Any, spec: Any) -> Any:
    """Makes a ragged or sparse tensor from one, from a dense array or from nested lists.

    Raises `ValueError` or `TypeError` if there is none of the spec's kind.
    """
    if isinstance(spec, tf.SparseTensorSpec):
        return value if isinstance(value, tf.SparseTensor) else tf.sparse.from_dense(value)
    if isinstance(value, list | tuple):
        empty = not tf.nest.flatten(value)
        value = tf.ragged.constant(value, spec.dtype if empty else None, spec.ragged_rank)
    elif not isinstance(value, tf.RaggedTensor):
        value = tf.RaggedTensor.from_tensor(value, ragged_rank=spec.ragged_rank)
    if value.ragged_rank != spec.ragged_rank:
        raise ValueError(f"it has {value.ragged_rank} ragged axes, not {spec.ragged_rank}")
    return value.with_row_splits_dtype(spec.row_splits_dtype)


def row_count(value: Any) -> int:
    return int(value.dense_shape[0]) if isinstance(value, tf.SparseTensor) else int(value.shape[0])


def rows(value: Any, start: int, count: int) -> Any:
    """Up to `count` rows of a ragged, sparse or dense batch."""
    if not isinstance(value, tf.SparseTensor):
        return value[start : start + count]
    rest = value.dense_shape.numpy().tolist()[1:]
    return tf.sparse.slice(value, [start] + [0] * len(rest), [count, *rest])
