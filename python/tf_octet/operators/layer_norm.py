"""Layer and RMS normalization. `rewrite/layer_norm.py` finds them."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tf_octet.ir.graph import Array, Node
from tf_octet.operators.base import FLOAT_OP, LOOSE, Form, Lowering, Operator
from tf_octet.ops import Ops


@dataclasses.dataclass(eq=False, kw_only=True)
class LayerNorm(Operator):
    """Normalizes the last axis. Without `center` the mean stays, as in RMS normalization."""

    scale: Array = dataclasses.field(repr=False)
    bias: Array = dataclasses.field(repr=False)
    epsilon: float
    center: bool

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        [x] = inputs
        if self.center:
            x = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(x), -1, keepdims=True)
        return [x * tf.math.rsqrt(variance + self.epsilon) * self.scale + self.bias]

    def obstacle(self) -> str | None:
        return FLOAT_OP

    def lower_float(self, lowering: Lowering) -> Node:
        def function(x: tf.Tensor) -> tf.Tensor:
            ops = Ops.create().int8
            return ops.layer_norm(x, self.scale, self.bias, self.epsilon, center=self.center).output

        return self.call(function, [lowering.real(self.inputs[0])], self.output)


def _portable(x: tf.Tensor, **rest: Any) -> tf.Tensor:
    return LayerNorm(**LOOSE, **rest).compute(x)[0]


FORMS: dict[str, Form] = {"OctetLayerNorm": _portable}
