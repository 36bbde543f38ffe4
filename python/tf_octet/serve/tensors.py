"""Between `TensorProto` and NumPy."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array
from tf_octet.serve.errors import invalid

MOST_DIMENSIONS = 32

# Serving answers in these fields, and its clients read them.
_FIELDS = {
    tf.float32: "float_val",
    tf.float64: "double_val",
    **dict.fromkeys((tf.int8, tf.int16, tf.int32, tf.uint8, tf.uint16), "int_val"),
    tf.int64: "int64_val",
    tf.uint32: "uint32_val",
    tf.uint64: "uint64_val",
    tf.bool: "bool_val",
    tf.string: "string_val",
}


def read(name: str, proto: Any, dtype: tf.DType, most_bytes: int) -> Array:
    """A proto repeats its last value to fill its shape, so a small one can be a huge array."""
    if proto.dtype != dtype.as_datatype_enum:
        given = tf.compat.v1.AttrValue(type=proto.dtype)
        raise invalid(f"Input {name} must be {dtype.name}, but has the {str(given).strip()}.")
    shape = [dim.size for dim in proto.tensor_shape.dim]
    if min(shape, default=0) < 0 or proto.tensor_shape.unknown_rank:
        raise invalid(f"Input {name} has an unknown shape.")
    if len(shape) > MOST_DIMENSIONS:
        raise invalid(f"Input {name} has more than {MOST_DIMENSIONS} dimensions.")
    kind = np.dtype(dtype.as_numpy_dtype)
    size = math.prod(shape) * kind.itemsize
    if dtype == tf.string and proto.string_val:
        repeats = size // kind.itemsize - len(proto.string_val)
        size += repeats * len(proto.string_val[-1])
    if size > most_bytes:
        raise invalid(f"Input {name} would take {size} bytes, and the limit is {most_bytes}.")
    try:
        if content := proto.tensor_content:
            return np.frombuffer(content, kind).reshape(shape)
        return np.asarray(tf.make_ndarray(proto))
    except (OverflowError, TypeError, ValueError) as error:
        raise invalid(f"Input {name} does not hold a tensor of its shape: {error}") from error


def write(array: Array, proto: Any) -> None:
    dtype = tf.as_dtype(array.dtype)
    if dtype not in _FIELDS:
        proto.CopyFrom(tf.make_tensor_proto(array))
        return
    proto.dtype = dtype.as_datatype_enum
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    getattr(proto, _FIELDS[dtype]).extend(array.ravel().tolist())
