"""4-bit weights. Each block of 32 weights of one output has 16 evenly spaced int8 levels.

Matrices here are `[inputs, outputs]`, in units of each output's int8 scale.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array
from tf_octet.ir.scheme import BLOCK_CODES, WEIGHT_CODES

INPUTS, BYTES = 32, 18  # as in tf_ops/core/base/blocks.h
_TOP = BLOCK_CODES.largest
_LARGEST_MULTIPLIER = (WEIGHT_CODES.largest - WEIGHT_CODES.lowest) // _TOP
# Levels are tried with multipliers that clip a little, and moved by these parts of a step.
_SHRINKS, _MOVES = (0, 1), (-1 / 3, 0, 1 / 3)
_ELEMENTS_AT_ONCE = 2**16  # They stay in the cache.


class Levels(NamedTuple):
    """A weight is `code * multiplier + offset`. Both are int8, `[block, output]`."""

    multipliers: Array
    offsets: Array

    def spread(self, depth: int) -> list[Array]:
        """The two for each weight."""
        return [np.repeat(each, INPUTS, 0)[:depth] for each in self]


def stored_bytes(depth: int, outputs: int) -> int:
    return -(-depth // INPUTS) * BYTES * outputs


def snap(values: Array, multipliers: Array, offsets: Array) -> Array:
    """The nearest levels. The multipliers are above 0."""
    snapped: Array = np.rint((values - offsets) / multipliers).clip(0, _TOP) * multipliers + offsets
    return snapped


def spacings(matrix: Array) -> Array:
    """About how far apart each block's levels will be, in the units of any matrix."""
    spacing: Array = np.ptp(_by_block(matrix), axis=1) / _TOP
    return spacing


def fit(matrix: Array) -> tuple[Array, Levels]:
    """The levels with the least squared error, and the int8 weights on them."""
    width = max(_ELEMENTS_AT_ONCE // len(matrix), 64)
    parts = [_fit(_by_block(matrix[:, n : n + width])) for n in range(0, matrix.shape[1], width)]
    weights, multipliers, offsets = (np.hstack(each) for each in zip(*parts, strict=True))
    return weights[: len(matrix)], Levels(multipliers, offsets)


def _fit(blocks: Array) -> tuple[Array, Array, Array]:
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    covering = np.ceil((high - low) / _TOP - 0.01)  # Rounding noise must not widen whole numbers.
    best, least = np.ones((2, *low.shape), np.float32), np.full_like(low, np.inf)
    for shrink, move in itertools.product(_SHRINKS, _MOVES):
        step = (covering - shrink).clip(1, _LARGEST_MULTIPLIER)
        first = np.rint((low + high - _TOP * step) / 2 + move * step)
        first = first.clip(WEIGHT_CODES.lowest, WEIGHT_CODES.largest - _TOP * step)
        difference = snap(blocks, step, first) - blocks
        error = np.einsum("bkn,bkn->bn", difference, difference)[:, None]
        best, least = np.where(error < least, (step, first), best), np.minimum(error, least)
    weights = snap(blocks, *best).reshape(-1, blocks.shape[-1]).astype(np.int8)
    return weights, best[0, :, 0].astype(np.int8), best[1, :, 0].astype(np.int8)


def _by_block(matrix: Array) -> Array:
    """The last row fills up the last block."""
    filled = np.pad(matrix, [(0, -len(matrix) % INPUTS), (0, 0)], "edge")
    return filled.reshape(-1, INPUTS, matrix.shape[1])


def pack(weights: Array, levels: Levels) -> Array:
    """The stored form, `[output, block, byte]`, of int8 weights that lie on `levels`."""
    multipliers, offsets = (each[:, None] for each in levels)
    codes = ((_by_block(weights).astype(np.int16) - offsets) // multipliers).astype(np.uint8)
    pairs = codes[:, : INPUTS // 2] | codes[:, INPUTS // 2 :] << 4
    blocks = np.concatenate([pairs.view(np.int8), multipliers, offsets], 1)
    return np.ascontiguousarray(blocks.transpose(2, 0, 1))


def unpack(blocks: tf.Tensor, depth: int | tf.Tensor) -> tf.Tensor:
    """From `[..., block, byte]` to the weights as float32 `[..., depth]`, in stock ops."""
    pairs, multipliers, offsets = tf.split(tf.cast(blocks, tf.float32), [INPUTS // 2, 1, 1], -1)
    high = tf.floor(pairs / 16)  # Negative where the byte's top bit is set.
    codes = tf.concat([pairs - 16 * high, high - 16 * tf.floor(high / 16)], -1)
    shape = tf.shape(blocks)
    rows = tf.reshape(
        codes * multipliers + offsets, tf.concat([shape[:-2], shape[-2:-1] * INPUTS], 0)
    )
    return rows[..., :depth]
