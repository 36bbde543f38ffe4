"""The stock-compatible ops, as `ops.nn` and `ops.summary`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_octet.ops.operand import Operand, TensorLike, build
from tf_octet.ops.registry import operator
from tf_octet.ops.scope import Scope


@operator(group="nn")
class QuantizedReluX(NamedTuple):
    """Clamped codes and their range.

    `features` has any quantized type and shape, and the ranges are scalars. `max_value` is at
    least 0, and infinity gives a plain ReLU. Each code is raised to the code of 0, then lowered to
    that of `max_value`. A bound outside the range saturates, and a range of no width gives the
    lowest code.

    The output keeps the input's range, not `[0, max_value]`, so pass qint32 sums through Requantize
    before narrowing them. Another `out_type` gets the nearest codes. A wider one also widens the
    range by up to half an input step, so that it holds the values of the end codes.
    """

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
    """A rectified convolution and its range.

    The operands have any quantized types, and groups follow from their shapes. `padding_list`,
    `[0, 0, top, bottom, left, right, 0, 0]`, replaces `padding`.

    An output starts as `max(sum((x - input_zero_point) * (w - filter_zero_point)), 0)`, in units
    of `input_step * filter_step`. The peak is the largest in the batch, for each channel if the
    filter has a range for each. A sum never wraps or saturates:

    - qint32 has the exact sums, with a range of 2^31 units each way. If the peak does not fit,
      they are halved and rounded until it does, and the range doubles as often.
    - Narrower types get the nearest code in `[0, max(peak, 1)]` units, a half rounding up.

    8-bit operands whose input range holds 0 run on the int8 kernels, unless a sum could leave
    int32; 33,025 products always fit. All else runs in float64, which is exact below 2^53.

    A range of `[0, 0]` stands for zeros. Refused are other ranges of no width, ranges whose product
    overflows float32, an empty filter or one larger than the padded input, a size above 2^24, and
    an output of over 2^48 elements.
    """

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
    """Sizes or paddings in another data format, as from the stock op.

    `x` is int32 or int64, of shape `[n]` or `[n, 2]`. The formats have the same 4 or 5 letters,
    each once. With two rows fewer than letters, they are cut down to `D`, `H` and `W`.
    """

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
    """One serialized `Summary`, byte for byte as from the stock op.

    It has the values of all elements, in list order and then row-major order. An empty string adds
    nothing, and empty tags may repeat. An element that does not parse is refused.
    """

    @property
    def summary(self) -> tf.Tensor:
        return self.output

    @staticmethod
    def create(scope: Scope, inputs: Sequence[TensorLike]) -> MergeSummary:
        """Joins the values of serialized `Summary` protocol buffers. No tag may repeat."""
        return MergeSummary(build(scope, "MergeSummary", inputs=inputs))
