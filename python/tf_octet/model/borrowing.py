"""Lets a call read a NumPy array where it lies. Copying a batch of images costs up to a tenth."""

from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ir.importer import CALLS
from tf_octet.operators.cast import QUANTIZERS

# A smaller array is copied sooner than it is wrapped.
_MIN_BYTES = 2**16


def can_borrow(function: Any) -> bool:
    """Whether a concrete function's first input may be memory that TensorFlow does not own.

    Stock kernels need more alignment than NumPy gives, and may return their input as an output.
    The model ops do neither. A GPU may still be reading after the call.
    """
    return not tf.config.list_logical_devices("GPU") and all(
        map(_only_model_ops_read, function.inputs[:1])
    )


def _only_model_ops_read(tensor: tf.Tensor) -> bool:
    def harmless(op: tf.Operation, index: int) -> bool:
        if op.type in CALLS:
            [callee] = _tf_private.called_functions(op)
            return _only_model_ops_read(callee.graph.inputs[index])
        return op.type in QUANTIZERS and index == 0

    uses = [(op, i) for op in tensor.consumers() for i, x in enumerate(op.inputs) if x is tensor]
    returned = any(output is tensor for output in tensor.graph.outputs)
    return bool(uses) and not returned and all(harmless(*use) for use in uses)


def suits(array: Any) -> bool:
    # DLPack without a version cannot mark an array as read-only, so NumPy refuses those.
    return bool(array.nbytes >= _MIN_BYTES and array.flags.carray)
