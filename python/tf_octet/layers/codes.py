"""Layers that make, clamp and read uint8 codes."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_octet.keras_base import register
from tf_octet.layers.base import Encoding, Layer, as_range
from tf_octet.ops import Ops


class _OverRange(Layer):
    """An element-wise layer whose codes cover `value_range`."""

    def __init__(self, value_range: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value_range = as_range(value_range)
        self._coding = Encoding.of(value_range)
        self.supports_masking = True

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "value_range": self.value_range}


@register
class Quantize(_OverRange):
    """Turns floats into uint8 codes that cover `value_range`, a (min, max). Others saturate."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        x, encoding = tf.cast(inputs, tf.float32), self._coding
        return Ops.create().int8.quantize(x, encoding.scale, zero_point=encoding.zero_point).output


@register
class Dequantize(_OverRange):
    """Turns uint8 codes that cover `value_range`, a (min, max), into float32."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        self._check_codes(inputs)
        encoding = self._coding
        return (
            Ops.create()
            .int8.dequantize(inputs, encoding.scale, zero_point=encoding.zero_point)
            .output
        )


@register
class QuantizedReluX(_OverRange):
    """Clamps the values of uint8 codes to `[0, max_value]`. The codes keep their range.

    Args:
        value_range: The (min, max) that the codes cover.
        max_value: The upper bound. None gives a plain ReLU.
    """

    def __init__(
        self, value_range: Sequence[float], max_value: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(value_range, **kwargs)
        if max_value is not None and not max_value >= 0:
            raise ValueError(f"max_value must be at least 0, not {max_value}")
        self.max_value = None if max_value in (None, math.inf) else float(max_value)

    @classmethod
    def from_float(cls, layer: keras.layers.ReLU, value_range: Sequence[float]) -> "QuantizedReluX":
        """The counterpart of a `keras.layers.ReLU`, for codes that cover `value_range`."""
        if not isinstance(layer, keras.layers.ReLU):
            raise TypeError(f"expected a keras.layers.ReLU, not {type(layer).__name__}")
        if layer.negative_slope or layer.threshold:
            raise ValueError(f"{layer.name} has a negative_slope or threshold, which ReluX lacks")
        return cls(value_range, layer.max_value)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        self._check_codes(inputs)
        max_value = math.inf if self.max_value is None else self.max_value
        codes = tf.bitcast(inputs, tf.quint8)  # Keras admits no quantized dtype between layers.
        relu = Ops.create().nn.quantized_relu_x(codes, max_value, *self._coding.ends)
        return tf.bitcast(relu.activations, tf.uint8)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "max_value": self.max_value}
