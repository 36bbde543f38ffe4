"""The product of two tensors."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Form, Lowering, Rule
from tf_octet.operators.cast import centred
from tf_octet.operators.fused import Fused, portable_epilogue, varying_operands
from tf_octet.operators.matmul import MatMul
from tf_octet.ops import Ops
from tf_octet.ops.operand import build


@dataclasses.dataclass(eq=False, kw_only=True)
class Mul(Fused):
    """The broadcast product of two tensors. The second is the smaller one, such as a gate."""

    by_row = True

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return operands[0] * operands[1]

    def output_sizes(self, sizes: Sizes) -> Found:
        return sizes.broadcast(list(map(sizes.of, self.inputs)))

    def prefers_floats(self, tensor: Tensor) -> bool:
        """A gate is small and scales all else, so rounding it would cost much and save nothing."""
        shape, full = tensor.shape or (), self.output.shape or ()
        broadcasts = len(shape) < len(full) or shape.count(1) > full.count(1)
        return tensor is self.inputs[1] and broadcasts

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        return ops.mul(*operands, **arguments)

    def lower_operands(
        self, lowering: Lowering
    ) -> tuple[list[Tensor], dict[str, Any], Array, Array]:
        inputs, arguments, scale, bias = super().lower_operands(lowering)
        y, encoding = lowering.either(self.inputs[1])
        arguments["y_zero_point"] = encoding.zero_point
        return [*inputs, y], arguments, scale * encoding.scale, bias

    def lower_float(self, lowering: Lowering) -> Node:
        """In a gated feed-forward layer it is an op of ours, so that the chain goes on."""
        layers = [lowering.producer(tensor) for tensor in self.inputs]
        int8 = [n for n in layers if isinstance(n, MatMul) and n in lowering.plan.placement.int8]
        alike = len(int8) == 2 and len({(n.inputs[0], n.out_channels) for n in int8}) == 1
        if not alike or not self.is_bare:
            return super().lower_float(lowering)

        def function(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
            return build(Ops.create().scope, "FloatMul", x=x, y=y)

        return self.call(function, list(map(lowering.real, self.inputs)), self.output)


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    inputs = varying_operands(node)
    return editor.build(Mul, node, inputs) if len(inputs) == 2 else None


def _portable(
    x: tf.Tensor, y: tf.Tensor, input_zero_point: int, y_zero_point: int, **rest: Any
) -> tf.Tensor:
    t = centred(x, input_zero_point) * centred(y, y_zero_point)
    return portable_epilogue(t, **rest)


RULES: dict[str, Rule] = {"Mul": _recognize}
FORMS: dict[str, Form] = {"OctetMul": _portable, "OctetFloatMul": tf.multiply}
