"""Attention. `rewrite/attention_pattern.py` finds it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Node
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.operators.base import FLOAT_OP, LOOSE, Form, Lowering, Operator
from tf_octet.operators.cast import with_rank
from tf_octet.ops import Ops


@dataclasses.dataclass(eq=False, kw_only=True)
class Attention(Operator):
    """Takes queries, keys and values, then maybe a bias and its gate, as `OctetAttention` does."""

    heads: int
    key_size: int
    value_size: int
    scale: float
    starts: tuple[int, ...] = (0, 0, 0)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        sizes = (self.key_size, self.key_size, self.value_size)
        query, key, value = map(self._by_head, inputs, self.starts, sizes)
        scores = tf.matmul(query * self.scale, key, transpose_b=True)
        if len(inputs) > 4:
            scores = tf.where(inputs[4] == 0, 0.0, scores)
        if len(inputs) > 3:
            # A query with no key but masked ones gets no weights.
            alive = tf.reduce_any(inputs[3] != -np.inf, -1, keepdims=True)
            scores = scores + tf.where(alive, inputs[3], 0.0)
        result = tf.matmul(tf.nn.softmax(scores), value)
        if len(inputs) > 3:
            result = tf.where(alive, result, 0.0)
        result = tf.transpose(result, (0, 2, 1, 3))
        batch, queries, _, _ = tf.unstack(tf.shape(result))
        return [tf.reshape(result, (batch, queries, self.heads * self.value_size))]

    def _by_head(self, x: tf.Tensor, start: int, size: int) -> tf.Tensor:
        batch, tokens, _ = tf.unstack(tf.shape(x))
        part = x[..., start : start + self.heads * size]
        return tf.transpose(tf.reshape(part, (batch, tokens, self.heads, size)), (0, 2, 1, 3))

    def output_sizes(self, sizes: Sizes) -> Found:
        dims = list(map(sizes.of, self.inputs))
        batches = [tokens[:1] for tokens in dims[:3]] + [bias[:-3] for bias in dims[3:]]
        return (*sizes.broadcast(batches), dims[0][1], None)

    def obstacle(self) -> str | None:
        return FLOAT_OP

    def multiply_adds(self, shapes: Sequence[Any]) -> int | None:
        pairs = math.prod(shapes[-1][:2]) * shapes[1][1]
        return int(pairs * self.heads * (self.key_size + self.value_size))

    def lower_float(self, lowering: Lowering) -> Node:
        def function(
            query: tf.Tensor,
            key: tf.Tensor,
            value: tf.Tensor,
            bias: tf.Tensor | None = None,
            gate: tf.Tensor | None = None,
        ) -> tf.Tensor:
            attention = Ops.create().int8.attention(
                query,
                key,
                value,
                heads=self.heads,
                key_size=self.key_size,
                value_size=self.value_size,
                scale=self.scale,
                bias=bias,
                starts=self.starts,
                gate=gate,
            )
            return attention.output

        return self.call(function, list(map(lowering.real, self.inputs)), self.output)


def _portable(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    bias: Sequence[tf.Tensor],
    gated: bool,
    **attrs: Any,
) -> tf.Tensor:
    tokens = [with_rank(x, 3) for x in (query, key, value)]
    with_an_axis = [b + tf.zeros([1]) for b in bias]
    return Attention(**LOOSE, **attrs).compute(*tokens, *with_an_axis)[0]


FORMS: dict[str, Form] = {"OctetAttention": _portable}
