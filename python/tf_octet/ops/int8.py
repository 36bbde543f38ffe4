"""The model ops, as `ops.int8`. docs/reference/model-ops.md is their reference."""

from __future__ import annotations

from collections.abc import Sequence

from tf_octet.ops.epilogue import Epilogue
from tf_octet.ops.operand import Operand, TensorLike, build
from tf_octet.ops.registry import operator
from tf_octet.ops.scope import Scope


@operator(group="int8")
class Quantize(Operand):
    """float32 to uint8."""

    @staticmethod
    def create(scope: Scope, x: TensorLike, step: TensorLike, *, zero_point: int = 0) -> Quantize:
        """Computes `clamp(round(x / step) + zero_point)`, with one `step` or one per channel."""
        return Quantize(build(scope, "Quantize", x=x, step=step, zero_point=zero_point))


@operator(group="int8")
class Dequantize(Operand):
    """uint8 to float32."""

    @staticmethod
    def create(scope: Scope, x: TensorLike, step: TensorLike, *, zero_point: int = 0) -> Dequantize:
        """Computes `(x - zero_point) * step`, with one `step` or one per channel."""
        return Dequantize(build(scope, "Dequantize", x=x, step=step, zero_point=zero_point))


@operator(group="int8")
class Lookup(Operand):
    """Any function of one code."""

    @staticmethod
    def create(scope: Scope, x: TensorLike, table: TensorLike) -> Lookup:
        """Computes `table[x]` for uint8 `x` and a uint8 table of 256 entries."""
        return Lookup(build(scope, "Lookup", x=x, table=table))


@operator(group="int8")
class Conv2D(Operand):
    """A convolution, grouped or not."""

    @staticmethod
    def create(
        scope: Scope,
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
        output = build(
            scope,
            "Conv2D",
            x=x,
            filter=filter,
            input_zero_point=input_zero_point,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            dilations=dilations,
            **epilogue.as_arguments(),
        )
        return Conv2D(output)


@operator(group="int8")
class DepthwiseConv2D(Operand):
    """A convolution of each channel alone."""

    @staticmethod
    def create(
        scope: Scope,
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
        output = build(
            scope,
            "DepthwiseConv2D",
            x=x,
            filter=filter,
            input_zero_point=input_zero_point,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            dilations=dilations,
            **epilogue.as_arguments(),
        )
        return DepthwiseConv2D(output)


@operator(name="matmul", group="int8")
class MatMul(Operand):
    """A product with a matrix of weights."""

    @staticmethod
    def create(
        scope: Scope,
        x: TensorLike,
        weights: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
    ) -> MatMul:
        """Multiplies uint8 `x` of shape `[..., k]` by int8 `weights` of shape `[k, n]`."""
        output = build(
            scope,
            "MatMul",
            x=x,
            weights=weights,
            input_zero_point=input_zero_point,
            **epilogue.as_arguments(),
        )
        return MatMul(output)


@operator(group="int8")
class Add(Operand):
    """A sum, or with no residual a per-channel affine map."""

    @staticmethod
    def create(
        scope: Scope, x: TensorLike, epilogue: Epilogue, *, input_zero_point: int = 0
    ) -> Add:
        """Applies the epilogue to uint8 `x`. Its residual is the second addend, and broadcasts."""
        output = build(
            scope, "Add", x=x, input_zero_point=input_zero_point, **epilogue.as_arguments()
        )
        return Add(output)


@operator(group="int8")
class Mul(Operand):
    """An element-wise product."""

    @staticmethod
    def create(
        scope: Scope,
        x: TensorLike,
        y: TensorLike,
        epilogue: Epilogue,
        *,
        input_zero_point: int = 0,
        y_zero_point: int = 0,
    ) -> Mul:
        """Multiplies uint8 `x` by uint8 or float32 `y`, with broadcasting."""
        output = build(
            scope,
            "Mul",
            x=x,
            y=y,
            input_zero_point=input_zero_point,
            y_zero_point=y_zero_point,
            **epilogue.as_arguments(),
        )
        return Mul(output)


@operator(group="int8")
class MaxPool(Operand):
    """The largest code of each window."""

    @staticmethod
    def create(
        scope: Scope,
        x: TensorLike,
        ksize: Sequence[int],
        *,
        strides: Sequence[int] = (1, 1),
        padding: str = "VALID",
        explicit_paddings: Sequence[int] = (),
        padding_code: int = 0,
    ) -> MaxPool:
        """Pools uint8 NHWC `x`. A padded cell counts as `padding_code`."""
        output = build(
            scope,
            "MaxPool",
            x=x,
            ksize=ksize,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            padding_code=padding_code,
        )
        return MaxPool(output)


@operator(group="int8")
class AvgPool(Operand):
    """The mean of each window."""

    @staticmethod
    def create(
        scope: Scope,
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
        output = build(
            scope,
            "AvgPool",
            x=x,
            ksize=ksize,
            input_zero_point=input_zero_point,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            count_padding=count_padding,
            **epilogue.as_arguments(),
        )
        return AvgPool(output)


@operator(group="int8")
class GlobalAvgPool(Operand):
    """The mean of each image."""

    @staticmethod
    def create(
        scope: Scope, x: TensorLike, epilogue: Epilogue, *, input_zero_point: int = 0
    ) -> GlobalAvgPool:
        """Pools uint8 NHWC `x` to shape `[batch, channels]`."""
        output = build(
            scope,
            "GlobalAvgPool",
            x=x,
            input_zero_point=input_zero_point,
            **epilogue.as_arguments(),
        )
        return GlobalAvgPool(output)
