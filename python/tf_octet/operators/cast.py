"""Quantize and Dequantize, which go where floats and codes meet."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Tensor
from tf_octet.ir.plan import Encoding
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.operators.activation import Activation
from tf_octet.operators.base import Call, Form
from tf_octet.ops import Ops

# The model ops by which floats enter the int8 part of a model, as their first input.
QUANTIZERS = ("OctetQuantize", "OctetAffine", "OctetDynamicMatMul")


def cast(name: str, source: Tensor, target: Tensor, encoding: Encoding) -> Call:
    quantizes = target.dtype == tf.uint8

    def function(x: tf.Tensor) -> tf.Tensor:
        ops = Ops.create().int8
        op: Any = ops.quantize if quantizes else ops.dequantize
        return op(x, encoding.scale, zero_point=encoding.zero_point).output

    label = "Quantize" if quantizes else "Dequantize"
    return Call(name=name, inputs=[source], outputs=[target], function=function, label=label)


def centred(x: tf.Tensor, zero_point: int) -> tf.Tensor:
    return x - float(zero_point) if zero_point else x


def with_rank(x: tf.Tensor, rank: int, zero_point: int = 0) -> tf.Tensor:
    return centred(tf.ensure_shape(x, [None] * rank), zero_point)


def clamped(
    codes: tf.Tensor, zero_point: int, low: float = -np.inf, high: float = np.inf
) -> tf.Tensor:
    """`codes` include the zero point, and the bounds do not."""
    low, high = ACTIVATION_CODES.round([low, high], zero_point).astype(float)
    return Activation(low=low, high=high)(codes)


def rounded(codes: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.math.rint(refusing_nan(codes)), dtype)


def refusing_nan(v: tf.Tensor) -> tf.Tensor:
    return tf.debugging.check_numerics(v, "x holds a value that has no int8 form")


def _quantize(x: tf.Tensor, step: tf.Tensor, zero_point: int) -> tf.Tensor:
    v, top = x * (1.0 / step) + float(zero_point), float(ACTIVATION_CODES.largest)
    return refusing_nan(tf.clip_by_value(v, 0.0, top))  # Infinities saturate, and NaN stays.


def _dequantize(x: tf.Tensor, step: tf.Tensor, zero_point: int) -> tf.Tensor:
    return centred(x, zero_point) * step


FORMS: dict[str, Form] = {"OctetQuantize": _quantize, "OctetDequantize": _dequantize}
