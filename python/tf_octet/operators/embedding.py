"""An embedding table. Stock ops read its int8 form exactly."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Node, Tensor, constant
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import TABLE_CODES, Coding, Scheme
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Lowering, Operator, Rule

# A smaller table saves too little, and narrower rows are outweighed by their scales.
_SMALLEST_TABLE, _NARROWEST_TABLE = 4096, 8


@dataclasses.dataclass(eq=False, kw_only=True)
class Embedding(Operator):
    """Picks rows of a constant table. Its inputs are the table and the indexes."""

    codings = (Coding(None, TABLE_CODES),)
    writes_codes = False
    writes_floats = True

    @property
    def table(self) -> Array:
        return np.asarray(self.inputs[0].value)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [tf.gather(*inputs)]

    def coded_inputs(self) -> list[Tensor]:
        return []

    def output_sizes(self, sizes: Sizes) -> Found:
        return (*sizes.of(self.inputs[1]), None)

    def nearest(self, scheme: Scheme, input_scale: Array) -> Weights:
        scale = scheme.scales(self.table).astype(np.float32)
        return Weights(scheme.round(self.table / scale), scale, np.zeros((), np.float32))

    def emulate(self, weights: Weights | None, scale: Array, *inputs: tf.Tensor) -> tf.Tensor:
        assert weights is not None
        rows = np.asarray(inputs[1])
        return tf.constant(weights.codes[rows] * weights.scale[rows], tf.float32)

    def multiply_adds(self, shapes: Sequence[Any]) -> int | None:
        return 0

    def lower(self, lowering: Lowering) -> Node:
        def function(codes: tf.Tensor, scales: tf.Tensor, indexes: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.gather(codes, indexes), tf.float32) * tf.gather(scales, indexes)

        weights = lowering.plan.weights[self]
        tables = [constant(weights.codes, tf.int8, self.name), constant(weights.scale, tf.float32)]
        return self.call(function, [*tables, self.inputs[1]], self.output)


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    table, axis = node.inputs[0].value, node.inputs[2].value
    if table is None or table.ndim != 2 or axis not in (0, -2) or node.attr("batch_dims"):
        return None
    large = table.size >= _SMALLEST_TABLE and table.shape[1] >= _NARROWEST_TABLE
    usable = large and np.isfinite(table).all()
    return editor.build(Embedding, node, node.inputs[:2]) if usable else None


RULES: dict[str, Rule] = {"GatherV2": _recognize}
