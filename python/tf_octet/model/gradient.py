"""Rounding has no useful gradient, and that of a model's float parts alone would be wrong."""

from collections.abc import Callable
from typing import Any, NoReturn

import tensorflow as tf

from tf_octet import _tf_private


def stopped(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.stop_gradient(t) if t.dtype.is_floating else t for t in tensors]


def refusing(call: Callable[[list[tf.Tensor]], Any], inputs: list[tf.Tensor]) -> Any:
    """Returns `call(inputs)`. An eager tape that goes back through it raises LookupError.

    A traced function gets no gradient instead: TensorFlow would ask for one for all of the
    function's inputs, even to train only what follows.
    """
    result = call(stopped(inputs))
    floats = [tensor for tensor in inputs if tensor.dtype.is_floating]
    if not (floats and tf.executing_eagerly() and _tf_private.is_recording()):
        return result

    def mark(output: Any) -> Any:
        is_float = output is not None and output.dtype.is_floating
        return _barrier(output, *floats) if is_float else output

    return tf.nest.map_structure(mark, result, expand_composites=True)


@tf.custom_gradient
def _barrier(output: tf.Tensor, *_inputs: tf.Tensor) -> Any:
    def refuse(_: tf.Tensor) -> NoReturn:
        raise LookupError(
            "An int8 model has no gradient. Use the float model, or pass the int8 model's inputs "
            "through tf.stop_gradient."
        )

    return tf.identity(output), refuse
