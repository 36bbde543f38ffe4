"""Rounds a layer's weights to int8, each to its nearest code."""

from __future__ import annotations

import numpy as np

from tf_octet.graph.ir import Array
from tf_octet.graph.nodes import Weighted
from tf_octet.graph.plan import Weights


def in_steps(node: Weighted, input_step: Array) -> tuple[Array, Array]:
    """Folds the input's steps in, and returns the unrounded codes with each output's step."""
    folded = node.matrix(node.times_inputs(input_step))
    step = np.maximum(np.abs(folded).max(0) / 127, np.finfo(np.float32).tiny).astype(np.float32)
    return (folded / step).reshape(node.weights.shape), step


def nearest(node: Weighted, input_step: Array) -> Weights:
    exact, step = in_steps(node, input_step)
    return Weights(np.rint(exact).astype(np.int8), step, node.bias)
