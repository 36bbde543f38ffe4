"""What the operator classes share."""

import dataclasses
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_octet.ops import library
from tf_octet.ops.scope import Scope

# Whatever `tf.convert_to_tensor` takes, an `Operand` included.
TensorLike: TypeAlias = Any


@dataclasses.dataclass(frozen=True, eq=False)
class Operand:
    """An op with one output. TensorFlow and NumPy accept it in place of that output."""

    output: tf.Tensor

    @property
    def dtype(self) -> tf.DType:
        return self.output.dtype

    @property
    def shape(self) -> tf.TensorShape:
        return self.output.shape

    def numpy(self) -> Any:
        return self.output.numpy()

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.convert_to_tensor(self.output, dtype, name=name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype)


def build(scope: Scope, op: str, /, **arguments: Any) -> Any:
    """Builds the library's op `Octet<op>`, whose default name is `op`."""
    with scope.op(op) as name:
        return getattr(library.load(), f"Octet{op}")(**arguments, name=name)
