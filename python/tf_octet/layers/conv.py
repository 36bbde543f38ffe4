"""Convolutions of uint8 codes with an int8 kernel."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tf_octet.ir.scheme import WEIGHT_CODES
from tf_octet.keras_base import register
from tf_octet.layers.base import Encoding, Layer, as_range
from tf_octet.ops import Epilogue, Ops

# By Keras's name. The others need no function in the epilogue, only bounds.
_FUNCTIONS = {
    "gelu": "gelu",
    "hard_sigmoid": "hard_sigmoid",
    "hard_silu": "hard_swish",
    "leaky_relu": "leaky_relu",
    "sigmoid": "sigmoid",
    "silu": "swish",
    "tanh": "tanh",
}
_BOUNDS = {"linear": (-np.inf, np.inf), "relu": (0.0, np.inf), "relu6": (0.0, 6.0)}
_LEAKY_RELU_SLOPE = 0.2  # the default of keras.activations.leaky_relu
_GEOMETRY = ("filters", "kernel_size", "strides", "padding", "dilation_rate", "groups")


class _Convolution(Layer):
    """The geometry of `keras.layers.Conv2D`, and an int8 kernel with a scale for each filter."""

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        *,
        input_range: Sequence[float],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        dilation_rate: int | Sequence[int] = 1,
        groups: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        checked = keras.layers.Conv2D(
            filters, kernel_size, strides, padding, dilation_rate=dilation_rate, groups=groups
        )
        for name in _GEOMETRY:
            setattr(self, name, getattr(checked, name))
        self.input_range = as_range(input_range)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Sequence[int | None]) -> None:
        channels = input_shape[-1]
        if not channels or channels % self.groups:
            raise ValueError(
                f"{self.name} needs a known number of channels that {self.groups} groups divide, "
                f"not the input shape {tuple(input_shape)}"
            )
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = self._frozen_weight("kernel", shape, "zeros", "int8")
        self.kernel_step = self._frozen_weight("kernel_step", (self.filters,), "ones", "float32")
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: channels})

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in (*_GEOMETRY, "input_range")}
        return {**super().get_config(), **config}

    def _frozen_weight(self, name: str, shape: Sequence[int], initializer: str, dtype: str) -> Any:
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer,
            dtype=dtype,
            trainable=False,
            autocast=False,
        )

    @classmethod
    def _like(cls, layer: keras.layers.Conv2D, **settings: Any) -> Self:
        """A built layer with the geometry and the rounded kernel of `layer`."""
        new = cls(**{name: getattr(layer, name) for name in _GEOMETRY}, **settings)
        kernel = np.asarray(layer.kernel, np.float32)
        new.build((None, None, None, kernel.shape[2] * layer.groups))
        scale = np.maximum(WEIGHT_CODES.scales(kernel).ravel(), np.float32(2.0**-60))
        new.kernel.assign(WEIGHT_CODES.round(kernel / scale))
        new.kernel_step.assign(scale)
        return new


@register
class QuantizedConv2D(_Convolution):
    """A `keras.layers.Conv2D` from uint8 codes to uint8 codes, with its bias and activation.

    Args:
        input_range: The (min, max) that the input codes cover.
        output_range: The (min, max) that the output codes cover. Results beyond it saturate.
        activation: None, "relu", "relu6", "leaky_relu", "sigmoid", "hard_sigmoid", "silu",
            "hard_silu", "tanh" or "gelu".
        filters, kernel_size, strides, padding, dilation_rate, groups: As in Keras.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        *,
        input_range: Sequence[float],
        output_range: Sequence[float],
        activation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, input_range=input_range, **kwargs)
        self.output_range = as_range(output_range)
        self.activation = _activation_name(activation)

    @classmethod
    def from_float(
        cls,
        layer: keras.layers.Conv2D,
        samples: Any,
        *,
        input_range: Sequence[float] | None = None,
    ) -> Self:
        """The counterpart of a trained layer.

        Args:
            samples: A batch of the layer's float inputs. The ranges are their extremes and those
                of the layer's outputs for them.
            input_range: The range of the codes that will come in, if an earlier layer fixes it.
        """
        _check_float_layer(layer)
        samples = np.asarray(samples, np.float32)
        if samples.ndim != 4 or not samples.size or not np.isfinite(samples).all():
            raise ValueError(f"samples must be a batch of finite images, got shape {samples.shape}")
        outputs = np.asarray(layer(samples), np.float32)
        new = cls._like(
            layer,
            input_range=(samples.min(), samples.max()) if input_range is None else input_range,
            output_range=(outputs.min(), outputs.max()),
            activation=layer.activation,
        )
        if layer.use_bias:
            new.bias.assign(np.asarray(layer.bias, np.float32))
        return new

    def build(self, input_shape: Sequence[int | None]) -> None:
        super().build(input_shape)
        self.bias = self._frozen_weight("bias", (self.filters,), "zeros", "float32")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        self._check_codes(inputs)
        encoding = Encoding.of(self.input_range)
        conv = Ops.create().int8.conv2d(
            inputs,
            self.kernel.value,
            self._epilogue(self.kernel_step * encoding.scale),
            input_zero_point=encoding.zero_point,
            strides=self.strides,
            padding=self.padding.upper(),
            dilations=self.dilation_rate,
        )
        return conv.output

    def get_config(self) -> dict[str, Any]:
        config = {"output_range": self.output_range, "activation": self.activation}
        return {**super().get_config(), **config}

    def _epilogue(self, scale: tf.Tensor) -> Epilogue:
        out = Encoding.of(self.output_range)
        if self.activation in _FUNCTIONS:
            return Epilogue(
                scale,
                self.bias.value,
                activation=_FUNCTIONS[self.activation],
                alpha=_LEAKY_RELU_SLOPE,
                activation_scale=1 / out.scale,
                output_zero_point=out.zero_point,
            )
        low, high = _BOUNDS[self.activation]
        return Epilogue(
            scale / out.scale,
            self.bias / out.scale,
            output_min=low / out.scale,
            output_max=high / out.scale,
            output_zero_point=out.zero_point,
        )


@register
class QuantizedConv2DAndRelu(_Convolution):
    """The op of that name: convolves uint8 codes, with no bias, and applies ReLU.

    The output is float32. It holds the op's exact sums times their scale, so it needs no range.

    Args:
        input_range: The (min, max) that the input codes cover.
        filters, kernel_size, strides, padding, dilation_rate, groups: As in Keras.
    """

    @classmethod
    def from_float(cls, layer: keras.layers.Conv2D, input_range: Sequence[float]) -> Self:
        """The counterpart of a trained layer that has ReLU and no bias."""
        _check_float_layer(layer)
        if layer.activation is not keras.activations.relu or (
            layer.use_bias and np.any(layer.bias)
        ):
            raise ValueError(
                f"{layer.name} must have ReLU and no bias; QuantizedConv2D takes other layers"
            )
        return cls._like(layer, input_range=input_range)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        self._check_codes(inputs)
        conv = Ops.create().nn.quantized_conv2d_and_relu(
            tf.bitcast(inputs, tf.quint8),
            tf.bitcast(self.kernel.value, tf.qint8),
            *Encoding.of(self.input_range).ends,
            self.kernel_step * WEIGHT_CODES.lowest,
            self.kernel_step * WEIGHT_CODES.largest,
            strides=(1, *self.strides, 1),
            padding=self.padding.upper(),
            dilations=(1, *self.dilation_rate, 1),
        )
        return tf.cast(tf.bitcast(conv.output, tf.int32), tf.float32) * (conv.max_output / 2.0**31)


def _activation_name(activation: Any) -> str:
    function = keras.activations.get(activation)
    for name in (*_BOUNDS, *_FUNCTIONS):
        if function is keras.activations.get(name):
            return name
    raise ValueError(
        f"the activation {getattr(function, '__name__', function)} has no int8 form; "
        f"these do: {', '.join([*_BOUNDS, *_FUNCTIONS])}"
    )


def _check_float_layer(layer: Any) -> None:
    if not isinstance(layer, keras.layers.Conv2D):
        raise TypeError(f"expected a keras.layers.Conv2D, not {type(layer).__name__}")
    if not layer.built:
        raise ValueError(f"{layer.name} has no weights yet")
    if layer.data_format != "channels_last":
        raise ValueError(f"{layer.name} is channels_first: convert its model with octet.quantize")
    if not all(np.isfinite(weights).all() for weights in layer.get_weights()):
        raise ValueError(f"{layer.name} has weights that are not finite")
