"""The base of the layers with weights."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tf_octet.ir import blocks
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Node, Tensor, constant
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import WEIGHT_CODES, Coding, Scheme
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Lowering
from tf_octet.operators.fused import Fused
from tf_octet.operators.window import Sliding

# With more products than this for one output, full-scale codes could overflow int32.
MAX_PRODUCTS = 65_793


@dataclasses.dataclass(eq=False, kw_only=True)
class Weighted(Fused):
    """A layer with constant float32 weights. Its `scale` is 1 and its `bias` is a full vector."""

    codings: ClassVar[tuple[Coding, ...]] = (Coding(weights=WEIGHT_CODES),)
    # Whether an output sums over several input channels.
    mixes_channels: ClassVar[bool] = True

    weights: Array = dataclasses.field(repr=False)

    @property
    def group_count(self) -> int:
        """The number of equal sets of input channels, each with output channels of its own."""
        return 1

    @property
    def out_channels(self) -> int:
        return int(self.weights.shape[-1])

    def matrix(self, weights: Array) -> Array:
        """Views an array shaped like the weights as `[products per output, output channels]`."""
        return weights.reshape(-1, self.out_channels)

    def times_inputs(self, factor: Array) -> Array:
        """Returns the weights times one factor, or one for each input channel that they read."""
        return self.weights * np.reshape(factor, (-1, 1))

    def linear(self, x: tf.Tensor, weights: Array | tf.Tensor) -> tf.Tensor:
        """The sum of products with the given weights, without bias."""
        raise NotImplementedError

    def adjoint(self, shape: list[int], gradient: tf.Tensor) -> tf.Tensor | None:
        """Sends a gradient at the sums back to an input of this shape. None leaves it to a tape."""
        return None

    def patches(self, x: Array, output_shape: tuple[int, ...], positions: Array) -> Array:
        """The `[patch, ..., channel]` inputs that the outputs at these flat positions read."""
        raise NotImplementedError

    def uses_per_input(self) -> float:
        return self.weights.size / (self.inputs[0].channels or 1)

    def unrounded_codes(self, scheme: Scheme, input_scale: Array) -> tuple[Array, Array]:
        """Folds the input's scales in. Returns the weights over their scales, and those."""
        folded = self.matrix(self.times_inputs(input_scale))
        scale = WEIGHT_CODES.scales(folded) if scheme.in_blocks else scheme.scales_on_grid(folded)
        scale = scale[0].astype(np.float32)
        return (folded / scale).reshape(self.weights.shape), scale

    def nearest(self, scheme: Scheme, input_scale: Array) -> Weights:
        exact, scale = self.unrounded_codes(scheme, input_scale)
        if not scheme.in_blocks:
            return Weights(scheme.round(exact), scale, self.bias)
        codes, levels = blocks.fit(exact)
        return Weights(codes, scale, self.bias, levels=levels)

    def emulate(self, weights: Weights | None, scale: Array, *inputs: tf.Tensor) -> tf.Tensor:
        assert weights is not None  # They hold `scale`.
        sums = self.linear(inputs[0], weights.codes.astype(np.float32))
        return self.finish(sums * weights.scale + weights.bias, *inputs[1:])

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return self.linear(operands[0], self.weights)

    @classmethod
    def replacing(
        cls, node: Stock, editor: Editor, weights: Array, channels: int, **fields: Any
    ) -> Tensor:
        """Adds a layer with `channels` outputs in the place of a stock op."""
        bias = np.zeros(channels, np.float32)
        output = editor.build(cls, node, node.inputs[:1], weights=weights, bias=bias, **fields)
        set_channels(output, channels)
        return output

    def obstacle(self) -> str | None:
        return too_deep(self.matrix(self.weights))

    def multiply_adds(self, shapes: Sequence[Any]) -> int | None:
        return int(math.prod(shapes[-1])) * len(self.matrix(self.weights))

    def lower_input(self, lowering: Lowering) -> tuple[Tensor, dict[str, Any]]:
        """The op's first operand, and the arguments that describe it."""
        x = self.inputs[0]
        return lowering.codes(x), {"input_zero_point": lowering.encoding(x).zero_point}

    def lower_operands(
        self, lowering: Lowering
    ) -> tuple[list[Tensor], dict[str, Any], Array, Array]:
        (x, arguments), weights = self.lower_input(lowering), lowering.plan.weights[self]
        stored = blocks.pack(weights.codes, weights.levels) if weights.levels else weights.codes
        return [x, constant(stored, tf.int8, self.name)], arguments, weights.scale, weights.bias

    def lower_float(self, lowering: Lowering) -> Node:
        """The weights are an input, so that they get stored."""

        def function(weights: tf.Tensor, x: tf.Tensor, *residual: tf.Tensor) -> tf.Tensor:
            return self.finish(self.linear(x, weights) + self.bias, *residual)

        inputs = [constant(self.weights, tf.float32, self.name), *map(lowering.real, self.inputs)]
        return self.call(function, inputs, self.output, "FloatLayer")


@dataclasses.dataclass(eq=False, kw_only=True)
class Filter(Weighted, Sliding):
    """A convolution of any kind. Its weights start with the axes of height and width."""

    def kernel_size(self) -> tuple[int, ...]:
        return self.weights.shape[:2]

    def patches(self, x: Array, output_shape: tuple[int, ...], positions: Array) -> Array:
        return self.window.patches(x, self.kernel_size(), output_shape, positions)

    def window_attrs(self) -> dict[str, Any]:
        return self.window.attrs() | {"dilations": self.window.dilations}


def too_deep(matrix: Array) -> str | None:
    if len(matrix) <= MAX_PRODUCTS:
        return None
    return f"it sums more than {MAX_PRODUCTS} products, which could overflow int32"


def constant_weights(node: Stock) -> Array | None:
    weights = node.inputs[1].value
    usable = weights is not None and weights.size and np.isfinite(weights).all()
    return weights if usable and node.inputs[0].rank else None


def set_channels(tensor: Tensor, channels: int) -> None:
    tensor.refine((*(tensor.shape or ())[:-1], channels))
