"""The stock-compatible ops, as `ops.nn` and `ops.summary`. docs/ops/ has a page for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_octet.ops.operand import Operand, TensorLike, build
from tf_octet.ops.registry import operator
from tf_octet.ops.scope import Scope


@operator(group="nn")
class QuantizedReluX(NamedTuple):
    """Clamped codes and their range."""

    activations: tf.Tensor
    min_activations: tf.Tensor
    max_activations: tf.Tensor

    @staticmethod
    def create(
        scope: Scope,
        features: TensorLike,
        max_value: TensorLike,
        min_features: TensorLike,
        max_features: TensorLike,
        *,
        out_type: tf.DType = tf.quint8,
    ) -> QuantizedReluX:
        """Clamps the values of quantized `features` to `[0, max_value]`."""
        outputs = build(
            scope,
            "QuantizedReluX",
            features=features,
            max_value=max_value,
            min_features=min_features,
            max_features=max_features,
            out_type=out_type,
        )
        return QuantizedReluX(*outputs)


@operator(group="nn")
class QuantizedConv2DAndRelu(NamedTuple):
    """A rectified convolution and its range."""

    output: tf.Tensor
    min_output: tf.Tensor
    max_output: tf.Tensor

    @staticmethod
    def create(
        scope: Scope,
        input: TensorLike,
        filter: TensorLike,
        min_input: TensorLike,
        max_input: TensorLike,
        min_filter: TensorLike,
        max_filter: TensorLike,
        strides: Sequence[int],
        padding: str,
        *,
        out_type: tf.DType = tf.qint32,
        dilations: Sequence[int] = (1, 1, 1, 1),
        padding_list: Sequence[int] = (),
    ) -> QuantizedConv2DAndRelu:
        """Convolves quantized NHWC `input` with a quantized HWIO `filter`, then applies ReLU.

        The filter has one range, or one per output channel. The output's range has that shape too.
        """
        outputs = build(
            scope,
            "QuantizedConv2DAndRelu",
            input=input,
            filter=filter,
            min_input=min_input,
            max_input=max_input,
            min_filter=min_filter,
            max_filter=max_filter,
            strides=strides,
            padding=padding,
            out_type=out_type,
            dilations=dilations,
            padding_list=padding_list,
        )
        return QuantizedConv2DAndRelu(*outputs)


@operator(group="nn")
class DataFormatVecPermute(Operand):
    """Sizes or paddings in another data format."""

    @property
    def y(self) -> tf.Tensor:
        return self.output

    @staticmethod
    def create(
        scope: Scope, x: TensorLike, *, src_format: str = "NHWC", dst_format: str = "NCHW"
    ) -> DataFormatVecPermute:
        """Reorders the rows of `x`, one per axis or per spatial axis, into `dst_format`."""
        y = build(scope, "DataFormatVecPermute", x=x, src_format=src_format, dst_format=dst_format)
        return DataFormatVecPermute(y)


@operator(group="summary")
class MergeSummary(Operand):
    """One serialized `Summary`."""

    @property
    def summary(self) -> tf.Tensor:
        return self.output

    @staticmethod
    def create(scope: Scope, inputs: Sequence[TensorLike]) -> MergeSummary:
        """Joins the values of serialized `Summary` protocol buffers. No tag may repeat."""
        return MergeSummary(build(scope, "MergeSummary", inputs=inputs))
