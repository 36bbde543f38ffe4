"""The nodes of a lowered graph. Each holds its final numbers and exports through `Ops`."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tf_octet.ir.graph import Array, Node
from tf_octet.ir.plan import Encoding
from tf_octet.operators import nodes
from tf_octet.ops import Epilogue, Ops


@dataclasses.dataclass(eq=False, kw_only=True)
class Quantize(Node):
    encoding: Encoding

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        step, zero_point = self.encoding.step, self.encoding.zero_point
        return [Ops.create().int8.quantize(inputs[0], step, zero_point=zero_point).output]


@dataclasses.dataclass(eq=False, kw_only=True)
class Dequantize(Node):
    encoding: Encoding

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        step, zero_point = self.encoding.step, self.encoding.zero_point
        return [Ops.create().int8.dequantize(inputs[0], step, zero_point=zero_point).output]


@dataclasses.dataclass(eq=False, kw_only=True)
class Table(Node):
    table: Array

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [Ops.create().int8.lookup(inputs[0], self.table).output]


@dataclasses.dataclass(eq=False, kw_only=True)
class Int8MaxPool(Node):
    layer: nodes.MaxPool
    padding_code: int

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        window: dict[str, Any] = {**_window(self.layer.window), "padding_code": self.padding_code}
        return [Ops.create().int8.max_pool(inputs[0], self.layer.ksize, **window).output]


@dataclasses.dataclass(eq=False, kw_only=True)
class Int8Layer(Node):
    """A model op with an epilogue. Its inputs are `x`, the filter or `y`, then the residual.

    Attributes:
        layer: The float node, which says what op this is and gives its window.
        epilogue: Complete but for the residual tensor.
        encodings: What the op is told of its leading inputs, by argument name: their zero points,
            or with per-row scales `input_scale` and `input_bias`.
    """

    layer: nodes.Fused
    epilogue: Epilogue
    encodings: dict[str, Any]

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        epilogue = self.epilogue
        if self.layer.has_residual:
            epilogue, inputs = dataclasses.replace(epilogue, residual=inputs[-1]), inputs[:-1]
        op, attrs = _model_op(self.layer, self.inputs[0].dtype)
        return [op(*inputs, epilogue=epilogue, **attrs, **self.encodings).output]


@dataclasses.dataclass(eq=False, kw_only=True)
class Int8Embedding(Node):
    """Its inputs are the codes, a column of steps and the indexes. Stock ops do this exactly."""

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        codes, steps, indexes = inputs
        return [tf.cast(tf.gather(codes, indexes), tf.float32) * tf.gather(steps, indexes)]


@dataclasses.dataclass(eq=False, kw_only=True)
class FloatKernel(Node):
    """A model op that computes in float32."""

    layer: nodes.LayerNorm | nodes.Attention

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        ops, own = Ops.create().int8, self.layer
        if isinstance(own, nodes.LayerNorm):
            norm = ops.layer_norm(inputs[0], own.scale, own.bias, own.epsilon, center=own.center)
            return [norm.output]
        query, key, value, *bias = inputs
        attention = ops.attention(
            query,
            key,
            value,
            heads=own.heads,
            key_size=own.key_size,
            value_size=own.value_size,
            scale=own.scale,
            bias=bias[0] if bias else None,
            starts=own.starts,
        )
        return [attention.output]


@dataclasses.dataclass(eq=False, kw_only=True)
class FloatLayer(Node):
    """A weighted layer that stays float. Its weights are its first input, so they get stored."""

    layer: nodes.Weighted

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        weights, x, *residual = inputs
        return [self.layer.finish(self.layer.linear(x, weights) + self.layer.bias, *residual)]


def _model_op(layer: nodes.Fused, input_type: tf.DType) -> tuple[Any, dict[str, Any]]:
    ops = Ops.create().int8
    if isinstance(layer, nodes.Conv | nodes.Depthwise):
        op = ops.conv2d if isinstance(layer, nodes.Conv) else ops.depthwise_conv2d
        return op, _window(layer.window) | {"dilations": layer.window.dilations}
    if isinstance(layer, nodes.AvgPool):
        own = {"ksize": layer.ksize, "count_padding": layer.window.padding == "EXPLICIT"}
        return ops.avg_pool, _window(layer.window) | own
    plain = {
        nodes.MatMul: ops.matmul if input_type == tf.uint8 else ops.dynamic_matmul,
        nodes.Affine: ops.add,
        nodes.Mul: ops.mul,
        nodes.GlobalAvgPool: ops.global_avg_pool,
    }
    return plain[type(layer)], {}


def _window(window: nodes.Window) -> dict[str, Any]:
    return {"strides": window.strides, "padding": window.padding, "explicit_paddings": window.pads}
