"""Rounds a layer's weights to int8, each to its nearest code."""

from __future__ import annotations

import numpy as np

from tf_octet.ir.graph import Array
from tf_octet.ir.plan import Weights
from tf_octet.operators.nodes import Embedding, Weighted


def in_steps(node: Weighted, input_step: Array) -> tuple[Array, Array]:
    """Folds the input's steps in, and returns the unrounded codes with each output's step."""
    folded = node.matrix(node.times_inputs(input_step))
    step = _steps(folded)
    return (folded / step).reshape(node.weights.shape), step


def nearest(node: Weighted, input_step: Array) -> Weights:
    exact, step = in_steps(node, input_step)
    return Weights(np.rint(exact).astype(np.int8), step, node.bias)


def round_table(node: Embedding) -> Weights:
    step = _steps(node.table.T)[:, None]
    return Weights(np.rint(node.table / step).astype(np.int8), step, np.zeros((), np.float32))


def _steps(columns: Array) -> Array:
    steps: Array = np.maximum(np.abs(columns).max(0) / 127, np.finfo(np.float32).tiny)
    return steps.astype(np.float32)
