"""The nodes of a lowered graph. Each holds its final numbers and exports through `Ops`."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tf_octet.graph import nodes
from tf_octet.graph.ir import Array, Node
from tf_octet.graph.plan import Encoding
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
        zero_points: The op's zero points for its leading inputs, by attribute name.
    """

    layer: nodes.Fused
    epilogue: Epilogue
    zero_points: dict[str, int]

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        epilogue = self.epilogue
        if self.layer.has_residual:
            epilogue, inputs = dataclasses.replace(epilogue, residual=inputs[-1]), inputs[:-1]
        op, attrs = _model_op(self.layer)
        return [op(*inputs, epilogue=epilogue, **attrs, **self.zero_points).output]


@dataclasses.dataclass(eq=False, kw_only=True)
class FloatLayer(Node):
    """A weighted layer that stays float. Its weights are its first input, so they get stored."""

    layer: nodes.Weighted

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        weights, x, *residual = inputs
        return [self.layer.finish(self.layer.linear(x, weights) + self.layer.bias, *residual)]


def _model_op(layer: nodes.Fused) -> tuple[Any, dict[str, Any]]:
    ops = Ops.create().int8
    if isinstance(layer, nodes.Conv | nodes.Depthwise):
        op = ops.conv2d if isinstance(layer, nodes.Conv) else ops.depthwise_conv2d
        return op, _window(layer.window) | {"dilations": layer.window.dilations}
    if isinstance(layer, nodes.AvgPool):
        own = {"ksize": layer.ksize, "count_padding": layer.window.padding == "EXPLICIT"}
        return ops.avg_pool, _window(layer.window) | own
    plain = {
        nodes.MatMul: ops.matmul,
        nodes.Affine: ops.add,
        nodes.Mul: ops.mul,
        nodes.GlobalAvgPool: ops.global_avg_pool,
    }
    return plain[type(layer)], {}


def _window(window: nodes.Window) -> dict[str, Any]:
    return {"strides": window.strides, "padding": window.padding, "explicit_paddings": window.pads}
