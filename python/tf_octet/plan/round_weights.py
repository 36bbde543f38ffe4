"""Rounds a layer's weights to int8, each to its nearest code."""

from __future__ import annotations

import numpy as np

from tf_octet.ir.graph import Array
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import TABLE_CODES, WEIGHT_CODES
from tf_octet.operators import Embedding, Weighted


def in_steps(node: Weighted, input_step: Array) -> tuple[Array, Array]:
    """Folds the input's steps in, and returns the unrounded codes with each output's step."""
    folded = node.matrix(node.times_inputs(input_step))
    step = WEIGHT_CODES.scales(folded)[0].astype(np.float32)
    return (folded / step).reshape(node.weights.shape), step


def nearest(node: Weighted, input_step: Array) -> Weights:
    exact, step = in_steps(node, input_step)
    return Weights(WEIGHT_CODES.round(exact), step, node.bias)


def round_table(node: Embedding) -> Weights:
    step = TABLE_CODES.scales(node.table).astype(np.float32)
    return Weights(TABLE_CODES.round(node.table / step), step, np.zeros((), np.float32))
