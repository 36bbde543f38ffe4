"""The arguments that most model ops share."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tf_octet.ops.operand import TensorLike


@dataclasses.dataclass(frozen=True, eq=False)
class Epilogue:
    """What turns an op's sums `t` into its output, in the order of docs/internals/arithmetic.md.

    Attributes:
        scale: Multiplies `t`. Like `bias` and the other scales, a scalar or one per channel.
        bias: Added next.
        residual: A uint8 or float32 tensor, added after it is multiplied by `residual_scale`.
        residual_zero_point: Subtracted from a uint8 residual first.
        activation: "none", or a name such as "swish". Its result is times `activation_scale`.
        alpha: The slope of "leaky_relu".
        output_min: With `output_max`, bounds the value before it is rounded. ReLU is a 0 here.
        output_zero_point: Added to a uint8 output after rounding.
        out_type: `tf.uint8` or `tf.float32`.
    """

    scale: TensorLike
    bias: TensorLike = 0.0
    residual: TensorLike | None = None
    residual_scale: TensorLike = 1.0
    residual_zero_point: int = 0
    activation: str = "none"
    alpha: float = 0.0
    activation_scale: TensorLike = 1.0
    output_min: float = -math.inf
    output_max: float = math.inf
    output_zero_point: int = 0
    out_type: tf.DType = tf.uint8

    def as_arguments(self) -> dict[str, Any]:
        """The op's inputs and attributes, by name."""
        return {**vars(self), "residual": [] if self.residual is None else [self.residual]}
