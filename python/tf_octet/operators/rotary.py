"""Rotary position embeddings. `rewrite/rotary.py` finds them."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tf_octet.ir.graph import Node
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.operators.base import FLOAT_OP, LOOSE, Form, Lowering, Operator
from tf_octet.operators.cast import with_rank
from tf_octet.ops import Ops
from tf_octet.ops.operand import build


@dataclasses.dataclass(eq=False, kw_only=True)
class Rotary(Operator):
    """Turns the first `heads` heads of each token by cosines and sines, as `OctetRotary` does."""

    by_row = True

    heads: int

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        x, cos, sin = inputs
        (batch, tokens, _), size = tf.unstack(tf.shape(x)), tf.shape(cos)[2]
        end = self.heads * size
        heads = tf.reshape(x[..., :end], (batch, tokens, self.heads, size))
        first, second = tf.split(heads, 2, -1)
        turned = heads * cos[:, :, None] + tf.concat([-second, first], -1) * sin[:, :, None]
        return [tf.concat([tf.reshape(turned, (batch, tokens, end)), x[..., end:]], -1)]

    def output_sizes(self, sizes: Sizes) -> Found:
        return sizes.of(self.inputs[0])

    def obstacle(self) -> str | None:
        return FLOAT_OP

    def lower_float(self, lowering: Lowering) -> Node:
        def function(x: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
            return build(Ops.create().scope, "Rotary", x=x, cos=cos, sin=sin, heads=self.heads)

        return self.call(function, list(map(lowering.real, self.inputs)), self.output)


def _portable(x: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor, heads: int) -> tf.Tensor:
    return Rotary(**LOOSE, heads=heads).compute(*(with_rank(t, 3) for t in (x, cos, sin)))[0]


FORMS: dict[str, Form] = {"OctetRotary": _portable}
