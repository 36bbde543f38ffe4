"""Where a conversion runs, and where a model's weights go."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ops import library


@contextlib.contextmanager
def as_without_gpu() -> Iterator[None]:
    """A GPU would round products to TF32, and Keras would trace other ops for it."""
    with tf.device("/CPU:0"), _tf_private.keras_seeing_no_gpu():
        yield


def for_weights() -> Any:
    """A device scope. Weights on a GPU that the ops have left would be copied on every call."""
    return tf.device("/CPU:0") if gpu_is_refused() else contextlib.nullcontext()


def has_usable_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU")) and not gpu_is_refused()


@functools.cache
def gpu_is_refused() -> bool:
    if not tf.config.list_logical_devices("GPU"):
        return False
    if not library.cuda_targets():
        return True

    @tf.function(autograph=False)
    def probe(x: tf.Tensor) -> tf.Tensor:
        with tf.device("/GPU:0"):
            return library.load().OctetFloatMul(x=x, y=x)

    with tf.init_scope(), tf.device("/CPU:0"):
        probe(tf.ones([1]))
    return library.has_refused_a_gpu()
