"""Attention. `rewrite/attention_pattern.py` finds it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import ROW_CODES, Coding, Scheme
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.operators.base import FLOAT_OP, LOOSE, Form, Lowering, OnFloats
from tf_octet.operators.cast import with_rank
from tf_octet.ops import Ops

_TOKEN_CODES = Scheme(8, signed=True, axis=0, dynamic=True)
_KEY_BLOCK, _LARGEST_KEY = 64, 1024  # as in tf_ops/core/base/types.h
# Shorter attention is so little of a model's work that int8 would cost more accuracy than it saves.
_FEWEST_TOKENS = 512
_SHORT = f"under {_FEWEST_TOKENS} tokens, {FLOAT_OP}"


@dataclasses.dataclass(eq=False, kw_only=True)
class Attention(OnFloats):
    """Takes queries, keys and values, then maybe a bias and its gate, as `OctetAttention` does."""

    codings = (Coding(None, None),)

    heads: int
    key_size: int
    value_size: int
    scale: float
    starts: tuple[int, ...] = (0, 0, 0)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [self._attend(inputs, lambda x: x, tf.matmul)]

    def emulate(self, weights: Weights | None, scale: Array, *inputs: tf.Tensor) -> tf.Tensor:
        return self._attend(inputs, lambda x: tf.multiply(*_coded(x, _TOKEN_CODES)), _mix_codes)

    def _attend(
        self,
        inputs: Sequence[tf.Tensor],
        rounded: Callable[[tf.Tensor], tf.Tensor],
        mix: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    ) -> tf.Tensor:
        sizes = (self.key_size, self.key_size, self.value_size)
        query, key, value = map(self._by_head, inputs, self.starts, sizes)
        scores = tf.matmul(rounded(query) * self.scale, rounded(key), transpose_b=True)
        if len(inputs) > 4:
            scores = tf.where(inputs[4] == 0, 0.0, scores)
        if len(inputs) > 3:
            # A query with no key but masked ones gets no weights.
            alive = tf.reduce_any(inputs[3] != -np.inf, -1, keepdims=True)
            scores = scores + tf.where(alive, inputs[3], 0.0)
        result = mix(tf.nn.softmax(scores), value)
        if len(inputs) > 3:
            result = tf.where(alive, result, 0.0)
        result = tf.transpose(result, (0, 2, 1, 3))
        batch, queries, _, _ = tf.unstack(tf.shape(result))
        return tf.reshape(result, (batch, queries, self.heads * self.value_size))

    def _by_head(self, x: tf.Tensor, start: int, size: int) -> tf.Tensor:
        batch, tokens, _ = tf.unstack(tf.shape(x))
        part = x[..., start : start + self.heads * size]
        return tf.transpose(tf.reshape(part, (batch, tokens, self.heads, size)), (0, 2, 1, 3))

    def output_sizes(self, sizes: Sizes) -> Found:
        dims = list(map(sizes.of, self.inputs))
        batches = [tokens[:1] for tokens in dims[:3]] + [bias[:-3] for bias in dims[3:]]
        return (*sizes.broadcast(batches), dims[0][1], None)

    def obstacle(self) -> str | None:
        return FLOAT_OP if self.key_size > _LARGEST_KEY else None

    def too_small(self, shapes: Sequence[Any] | None) -> str | None:
        if shapes is None:
            return FLOAT_OP
        return _SHORT if min(shapes[0][1], shapes[1][1]) < _FEWEST_TOKENS else None

    def multiply_adds(self, shapes: Sequence[Any]) -> int | None:
        pairs = math.prod(shapes[-1][:2]) * shapes[1][1]
        return int(pairs * self.heads * (self.key_size + self.value_size))

    def lower(self, lowering: Lowering) -> Node:
        return self._lowered(lowering, quantized=True)

    def lower_float(self, lowering: Lowering) -> Node:
        return self._lowered(lowering, quantized=False)

    def _lowered(self, lowering: Lowering, quantized: bool) -> Node:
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
                quantized=quantized,
            )
            return attention.output

        return self.call(function, list(map(lowering.real, self.inputs)), self.output)


def _coded(x: tf.Tensor, scheme: Scheme) -> tuple[tf.Tensor, tf.Tensor]:
    """The codes, and a scale for each run along the last axis."""
    scales = tf.maximum(tf.reduce_max(tf.abs(x), -1, keepdims=True), 2.0**-60) / scheme.largest
    return tf.math.rint(x / scales), scales


def _mix_codes(weights: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    codes, scales = _coded(value, _TOKEN_CODES)
    result = weights[..., :0] @ codes[..., :0, :]
    for first in range(0, value.shape[-2], _KEY_BLOCK):
        keys = slice(first, first + _KEY_BLOCK)
        block = _coded(weights[..., keys] * scales[..., None, keys, 0], ROW_CODES)
        result += tf.multiply(*block) @ codes[..., keys, :]
    return result


def _portable(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    bias: Sequence[tf.Tensor],
    gated: bool,
    quantized: bool,
    **attrs: Any,
) -> tf.Tensor:
    tokens = [with_rank(x, 3) for x in (query, key, value)]
    with_an_axis = [b + tf.zeros([1]) for b in bias]
    return Attention(**LOOSE, **attrs).compute(*tokens, *with_an_axis)[0]


FORMS: dict[str, Form] = {"OctetAttention": _portable}
