"""Reads an op's axis, and moves axes in the TensorFlow code that passes give to `Editor.trace`."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Tensor


def is_last(axis: Array | int | None, tensor: Tensor) -> bool:
    """Whether `axis` is known, and names the last axis of `tensor` and no other."""
    return axis is not None and np.ravel(axis).tolist() in ([-1], [(tensor.rank or 0) - 1])


def reorder(x: tf.Tensor, labels: Sequence[str], wanted: Sequence[str]) -> tf.Tensor:
    """Transposes axes that are called `labels` into the order `wanted`."""
    order = [labels.index(label) for label in wanted]
    return x if order == sorted(order) else tf.transpose(x, order)


def regroup(x: tf.Tensor, kept: int, ends: list[int], like: tf.Tensor | None = None) -> tf.Tensor:
    """Reshapes to the first `kept` axes of `like`, or of `x` itself, followed by `ends`."""
    like = x if like is None else like
    leading = [n or tf.shape(like)[axis] for axis, n in enumerate(like.shape.as_list()[:kept])]
    return tf.reshape(x, leading + ends or tf.zeros([0], tf.int32))
