"""Attention. `rewrite/attention_pattern.py` finds it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import ROW_CODES, Coding, Scheme
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.operators.base import FLOAT_OP, LOOSE, Form, Lowering, OnFloats
from tf_octet.operators.cast import with_rank
from tf_octet.ops import Ops
from tf_octet.ops.operand import build

_ATTRS = ("heads", "key_size", "value_size", "scale", "starts", "group_size")
_TOKEN_CODES = Scheme(8, signed=True, axis=0, dynamic=True)
_KEY_BLOCK, _LARGEST_KEY = 64, 1024  # as in tf_ops/core/base/types.h
# In shorter attention the rounding takes back what the products save: 128 tokens tie on AVX2.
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
    group_size: int = 1

    @property
    def key_heads(self) -> int:
        return self.heads // self.group_size

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [self.attend(*self.by_head(inputs), *inputs[3:])]

    def emulate(self, weights: Weights | None, scale: Array, *inputs: tf.Tensor) -> tf.Tensor:
        query, key, value = self.by_head(inputs)
        query, key = (tf.multiply(*_coded(x, _TOKEN_CODES)) for x in (query, key))
        bias, gate = [*inputs[3:], None, None][:2]
        return self.attend(query, key, value, bias, gate, _mix_codes)

    def attend(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        value: tf.Tensor,
        bias: tf.Tensor | None = None,
        gate: tf.Tensor | None = None,
        mix: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = tf.matmul,
    ) -> tf.Tensor:
        """The three are `[batch, head, token, channel]`."""
        if self.group_size > 1:
            key, value = (tf.repeat(x, self.group_size, 1) for x in (key, value))
        scores = tf.matmul(query * self.scale, key, transpose_b=True)
        if gate is not None:
            scores = tf.where(gate == 0, 0.0, scores)
        if bias is not None:
            # A query with no key but masked ones gets no weights.
            alive = tf.reduce_any(bias != -np.inf, -1, keepdims=True)
            scores = scores + tf.where(alive, bias, 0.0)
        result = mix(tf.nn.softmax(scores), value)
        if bias is not None:
            result = tf.where(alive, result, 0.0)
        result = tf.transpose(result, (0, 2, 1, 3))
        batch, queries, _, _ = tf.unstack(tf.shape(result))
        return tf.reshape(result, (batch, queries, self.heads * self.value_size))

    def by_head(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        def split(x: tf.Tensor, start: int, heads: int, size: int) -> tf.Tensor:
            batch, tokens, _ = tf.unstack(tf.shape(x))
            part = x[..., start : start + heads * size]
            return tf.transpose(tf.reshape(part, (batch, tokens, heads, size)), (0, 2, 1, 3))

        heads = (self.heads, self.key_heads, self.key_heads)
        sizes = (self.key_size, self.key_size, self.value_size)
        return list(map(split, inputs, self.starts, heads, sizes))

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

    def cached(self, cache: Tensor, length: Tensor, slot: int) -> Node:
        """Its float32 op for a few tokens that follow `length` others, which are in `cache`."""
        return self._op("CachedAttention", {"cache": cache, "length": length}, slot=slot)

    def _lowered(self, lowering: Lowering, quantized: bool) -> Node:
        for tensor in self.inputs:
            lowering.real(tensor)
        return self._op("Attention", {}, quantized=quantized)

    def _op(self, op: str, more: dict[str, Tensor], **attrs: Any) -> Node:
        named = dict(zip(("query", "key", "value"), self.inputs, strict=False)) | more
        attrs |= {name: getattr(self, name) for name in _ATTRS} | {"gated": len(self.inputs) > 4}

        def function(*values: tf.Tensor) -> tf.Tensor:
            tensors = dict(zip(named, values, strict=False))
            return build(Ops.create().scope, op, **tensors, bias=values[len(named) :], **attrs)

        return self.call(function, [*named.values(), *self.inputs[3:]], self.output)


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


def _portable_cached(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    cache: tf.Tensor,
    length: tf.Tensor,
    bias: Sequence[tf.Tensor],
    gated: bool,
    slot: int,
    **attrs: Any,
) -> tf.Tensor:
    node = Attention(**LOOSE, **attrs)
    query, key, value = node.by_head([with_rank(x, 3) for x in (query, key, value)])
    pasts = tf.split(with_rank(cache, 4)[:, slot : slot + 2 * node.key_heads, :length], 2, 1)

    def after(past: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        zeros = tf.zeros([tf.maximum(tf.shape(past)[0], tf.shape(new)[0]), 1, 1, 1])
        return tf.concat([past + zeros, new + zeros], 2)

    key, value = map(after, pasts, (key, value))
    terms = [(b + tf.zeros([1]))[..., : tf.shape(key)[2]] for b in bias]
    return node.attend(query, key, value, *terms)


FORMS: dict[str, Form] = {"OctetAttention": _portable, "OctetCachedAttention": _portable_cached}
