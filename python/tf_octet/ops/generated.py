"""The typed `Ops`. Written by `python -m tf_octet.ops.processor`: do not edit."""

from __future__ import annotations

from collections.abc import Sequence
from tf_octet.ops import groups as _groups
from tf_octet.ops.epilogue import Epilogue
from tf_octet.ops.int8 import Add
from tf_octet.ops.int8 import AvgPool
from tf_octet.ops.int8 import Conv2D
from tf_octet.ops.int8 import DepthwiseConv2D
from tf_octet.ops.int8 import Dequantize
from tf_octet.ops.int8 import GlobalAvgPool
from tf_octet.ops.int8 import Lookup
from tf_octet.ops.int8 import MatMul
from tf_octet.ops.int8 import MaxPool
from tf_octet.ops.int8 import Mul
from tf_octet.ops.int8 import Quantize
from tf_octet.ops.operand import TensorLike
from tf_octet.ops.stock import DataFormatVecPermute
from tf_octet.ops.stock import MergeSummary
from tf_octet.ops.stock import QuantizedConv2DAndRelu
from tf_octet.ops.stock import QuantizedReluX
from tf_octet.ops.transformer import Attention
from tf_octet.ops.transformer import DynamicMatMul
from tf_octet.ops.transformer import LayerNorm
import tensorflow as tf


class Ops(_groups.Root):
    """Builds ops with the settings of a `Scope`. Start at `Ops.create()`."""

    @property
    def int8(self) -> Int8Ops:
        return Int8Ops(self._scope, (*self._path, "int8"))

    @property
    def nn(self) -> NnOps:
        return NnOps(self._scope, (*self._path, "nn"))

    @property
    def summary(self) -> SummaryOps:
        return SummaryOps(self._scope, (*self._path, "summary"))


class Int8Ops(_groups.Group):
    """The ops under `ops.int8`."""

    def add(
        self,
        x: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
    ) -> Add:
        """Applies the epilogue to uint8 `x`. Its residual is the second addend, and broadcasts."""
        return Add.create(
            self._scope,
            x,
            epilogue,
            input_zero_point=input_zero_point,
        )

    def attention(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        *,
        heads: int,
        key_size: int,
        value_size: int,
        scale: float = 1.0,
        bias: TensorLike | None = None,
        starts: Sequence[int] = (0, 0, 0),
        gate: TensorLike | None = None,
        quantized: bool = False,
    ) -> Attention:
        """Computes `softmax(query @ key.T * scale + bias) @ value` for each head.

        The three are `[batch, tokens, channels]`, with their heads side by side from the channels
        `starts` on. `bias` broadcasts to `[batch, heads, queries, keys]`. `gate` has the
        shape of `bias`, and where it is 0 a score is the bias alone. With `quantized`, both
        products are in int8, with scales found at run time.
        """
        return Attention.create(
            self._scope,
            query,
            key,
            value,
            heads=heads,
            key_size=key_size,
            value_size=value_size,
            scale=scale,
            bias=bias,
            starts=starts,
            gate=gate,
            quantized=quantized,
        )

    def avg_pool(
        self,
        x: TensorLike,
        ksize: Sequence[int],
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
        strides: Sequence[int] = (1, 1),
        padding: str = "VALID",
        explicit_paddings: Sequence[int] = (),
        count_padding: bool = False,
    ) -> AvgPool:
        """Pools uint8 NHWC `x`. Padded cells are counted only with `count_padding`."""
        return AvgPool.create(
            self._scope,
            x,
            ksize,
            epilogue,
            input_zero_point=input_zero_point,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            count_padding=count_padding,
        )

    def conv2d(
        self,
        x: TensorLike,
        filter: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
        strides: Sequence[int] = (1, 1),
        padding: str = "VALID",
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] = (1, 1),
    ) -> Conv2D:
        """Convolves uint8 NHWC `x` with an int8 filter `[height, width, in / groups, out]`."""
        return Conv2D.create(
            self._scope,
            x,
            filter,
            epilogue,
            input_zero_point=input_zero_point,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            dilations=dilations,
        )

    def depthwise_conv2d(
        self,
        x: TensorLike,
        filter: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
        strides: Sequence[int] = (1, 1),
        padding: str = "VALID",
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] = (1, 1),
    ) -> DepthwiseConv2D:
        """Convolves uint8 NHWC `x` with an int8 filter `[height, width, in, multiplier]`."""
        return DepthwiseConv2D.create(
            self._scope,
            x,
            filter,
            epilogue,
            input_zero_point=input_zero_point,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            dilations=dilations,
        )

    def dequantize(
        self,
        x: TensorLike,
        step: TensorLike,
        *,
        zero_point: int = 0,
    ) -> Dequantize:
        """Computes `(x - zero_point) * step`, with one `step` or one per channel."""
        return Dequantize.create(
            self._scope,
            x,
            step,
            zero_point=zero_point,
        )

    def dynamic_matmul(
        self,
        x: TensorLike,
        weights: TensorLike,
        epilogue: Epilogue,
        *,
        input_scale: TensorLike = 1.0,
        input_bias: TensorLike = 0.0,
    ) -> DynamicMatMul:
        """Multiplies float32 `x * input_scale + input_bias` by int8 `weights` of shape `[k, n]`."""
        return DynamicMatMul.create(
            self._scope,
            x,
            weights,
            epilogue,
            input_scale=input_scale,
            input_bias=input_bias,
        )

    def global_avg_pool(
        self,
        x: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
    ) -> GlobalAvgPool:
        """Pools uint8 NHWC `x` to shape `[batch, channels]`."""
        return GlobalAvgPool.create(
            self._scope,
            x,
            epilogue,
            input_zero_point=input_zero_point,
        )

    def layer_norm(
        self,
        x: TensorLike,
        scale: TensorLike,
        bias: TensorLike,
        epsilon: float,
        *,
        center: bool = True,
    ) -> LayerNorm:
        """Normalizes the last axis. Without `center` the mean stays, as in RMS normalization."""
        return LayerNorm.create(
            self._scope,
            x,
            scale,
            bias,
            epsilon,
            center=center,
        )

    def lookup(
        self,
        x: TensorLike,
        table: TensorLike,
    ) -> Lookup:
        """Computes `table[x]` for uint8 `x` and a uint8 table of 256 entries."""
        return Lookup.create(
            self._scope,
            x,
            table,
        )

    def matmul(
        self,
        x: TensorLike,
        weights: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
    ) -> MatMul:
        """Multiplies uint8 `x` of shape `[..., k]` by int8 `weights` of shape `[k, n]`."""
        return MatMul.create(
            self._scope,
            x,
            weights,
            epilogue,
            input_zero_point=input_zero_point,
        )

    def max_pool(
        self,
        x: TensorLike,
        ksize: Sequence[int],
        *,
        strides: Sequence[int] = (1, 1),
        padding: str = "VALID",
        explicit_paddings: Sequence[int] = (),
        padding_code: int = 0,
    ) -> MaxPool:
        """Pools uint8 NHWC `x`. A padded cell counts as `padding_code`."""
        return MaxPool.create(
            self._scope,
            x,
            ksize,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            padding_code=padding_code,
        )

    def mul(
        self,
        x: TensorLike,
        y: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
        y_zero_point: int = 0,
    ) -> Mul:
        """Multiplies uint8 `x` by uint8 or float32 `y`, with broadcasting."""
        return Mul.create(
            self._scope,
            x,
            y,
            epilogue,
            input_zero_point=input_zero_point,
            y_zero_point=y_zero_point,
        )

    def quantize(
        self,
        x: TensorLike,
        step: TensorLike,
        *,
        zero_point: int = 0,
    ) -> Quantize:
        """Computes `clamp(round(x / step) + zero_point)`, with one `step` or one per channel."""
        return Quantize.create(
            self._scope,
            x,
            step,
            zero_point=zero_point,
        )


class NnOps(_groups.Group):
    """The ops under `ops.nn`."""

    def data_format_vec_permute(
        self,
        x: TensorLike,
        *,
        src_format: str = "NHWC",
        dst_format: str = "NCHW",
    ) -> DataFormatVecPermute:
        """Reorders the rows of `x`, one per axis or per spatial axis, into `dst_format`."""
        return DataFormatVecPermute.create(
            self._scope,
            x,
            src_format=src_format,
            dst_format=dst_format,
        )

    def quantized_conv2d_and_relu(
        self,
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
        return QuantizedConv2DAndRelu.create(
            self._scope,
            input,
            filter,
            min_input,
            max_input,
            min_filter,
            max_filter,
            strides,
            padding,
            out_type=out_type,
            dilations=dilations,
            padding_list=padding_list,
        )

    def quantized_relu_x(
        self,
        features: TensorLike,
        max_value: TensorLike,
        min_features: TensorLike,
        max_features: TensorLike,
        *,
        out_type: tf.DType = tf.quint8,
    ) -> QuantizedReluX:
        """Clamps the values of quantized `features` to `[0, max_value]`."""
        return QuantizedReluX.create(
            self._scope,
            features,
            max_value,
            min_features,
            max_features,
            out_type=out_type,
        )


class SummaryOps(_groups.Group):
    """The ops under `ops.summary`."""

    def merge_summary(
        self,
        inputs: Sequence[TensorLike],
    ) -> MergeSummary:
        """Joins the values of serialized `Summary` protocol buffers. No tag may repeat."""
        return MergeSummary.create(
            self._scope,
            inputs,
        )
