"""An embedding table. Stock ops read its int8 form exactly."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir import blocks
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Node, Tensor, constant
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import BLOCK_CODES, TABLE_CODES, Coding, Scheme
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Lowering, OnFloats, Rule

# A smaller table saves too little, and narrower rows are outweighed by their scales.
_SMALLEST_TABLE, _NARROWEST_TABLE = 4096, 8


@dataclasses.dataclass(eq=False, kw_only=True)
class Embedding(OnFloats):
    """Picks rows of a constant table. Its inputs are the table and the indexes."""

    codings = (Coding(None, TABLE_CODES),)
    narrow_coding = Coding(None, BLOCK_CODES)

    @property
    def table(self) -> Array:
        return np.asarray(self.inputs[0].value)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [tf.gather(*inputs)]

    def output_sizes(self, sizes: Sizes) -> Found:
        return (*sizes.of(self.inputs[1]), None)

    def nearest(self, scheme: Scheme, input_scale: Array) -> Weights:
        whole = TABLE_CODES if scheme.in_blocks else scheme
        scale, bias = whole.scales(self.table).astype(np.float32), np.zeros((), np.float32)
        if not scheme.in_blocks:
            return Weights(scheme.round(self.table / scale), scale, bias)
        codes, levels = blocks.fit((self.table / scale).T)
        return Weights(codes.T, scale, bias, levels=levels)

    def emulate(self, weights: Weights | None, scale: Array, *inputs: tf.Tensor) -> tf.Tensor:
        assert weights is not None
        rows = np.asarray(inputs[1])
        columns = 1 if weights.column_scale is None else weights.column_scale
        return tf.constant(weights.codes[rows] * weights.scale[rows] * columns, tf.float32)

    def multiply_adds(self, shapes: Sequence[Any]) -> int | None:
        return 0

    def lower(self, lowering: Lowering) -> Node:
        weights, depth = lowering.plan.weights[self], self.table.shape[1]
        by_column = weights.column_scale is not None and not weights.levels

        def function(codes: tf.Tensor, scales: tf.Tensor, indexes: tf.Tensor) -> tf.Tensor:
            rows = (_columns if by_column else _rows)(codes, indexes)
            rows = blocks.unpack(rows, depth) if weights.levels else tf.cast(rows, tf.float32)
            if rows.shape[-1] not in (depth, None):
                rows = rows[..., :depth]
            rows *= tf.gather(scales, indexes)
            return rows if weights.column_scale is None else rows * weights.column_scale

        codes = weights.codes.T if by_column else weights.codes
        stored = blocks.pack(codes.T, weights.levels) if weights.levels else codes
        if weights.column_scale is None and not weights.levels:
            stored = np.pad(stored, [(0, 0), (0, depth % 2)])
        inputs = [constant(stored, tf.int8, self.name), constant(weights.scale, tf.float32)]
        return self.call(function, [*inputs, self.inputs[1]], self.output)


def _gather_pairs(codes: tf.Tensor, shape: list[int], indexes: tf.Tensor) -> tf.Tensor:
    """Gathers from `codes` as `[*shape, 2]`. A pair travels as a float16, unchanged.

    `GatherV2` has no int8 kernel for GPUs. `ResourceGather` has, but after it every plain read of
    the variable makes a copy, and an output layer reads a tied table for each token.
    """
    pairs = tf.bitcast(tf.reshape(codes, [*shape, 2]), tf.float16)
    return tf.bitcast(tf.gather(pairs, indexes), tf.int8)


def _rows(codes: tf.Tensor, indexes: tf.Tensor) -> tf.Tensor:
    count, *row = codes.shape
    rows = _gather_pairs(codes, [count, math.prod(row) // 2], indexes)
    return tf.reshape(rows, tf.concat([tf.shape(indexes), row], 0))


def _columns(codes: tf.Tensor, indexes: tf.Tensor) -> tf.Tensor:
    depth, count = codes.shape
    places = tf.cast(indexes, tf.int64)[..., None] + count * np.arange(depth)
    if depth * count % 2:
        return tf.gather(tf.reshape(codes, [-1]), places)
    pairs = tf.cast(_gather_pairs(codes, [depth * count // 2], places // 2), tf.float32)
    return tf.where(places % 2 == 0, *tf.unstack(pairs, 2, -1))


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    table, axis = node.inputs[0].value, node.inputs[2].value
    if table is None or table.ndim != 2 or axis not in (0, -2) or node.attr("batch_dims"):
        return None
    large = table.size >= _SMALLEST_TABLE and table.shape[1] >= _NARROWEST_TABLE
    usable = large and np.isfinite(table).all()
    return editor.build(Embedding, node, node.inputs[:2]) if usable else None


RULES: dict[str, Rule] = {"GatherV2": _recognize}
