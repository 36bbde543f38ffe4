"""Moves a graph's weights in their last bit, to show how far it amplifies float32's rounding."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.products import PRODUCTS
from tf_octet.ir.stock import is_op

# Multiples of this stay. Their sums may be exact, and the model may rely on that, as in a floor.
_ROUND_NUMBER = 2.0**-8


def jittered(graph: Graph) -> Graph:
    """Takes a graph of stock ops. Folding a scale into the weights moves them about as far."""
    random = np.random.default_rng(0)

    def moved(tensor: Tensor) -> Tensor:
        values = np.asarray(tensor.value)
        towards = np.where(random.integers(0, 2, values.shape, bool), 2 * values, 0)
        stays = values % _ROUND_NUMBER == 0
        return constant(np.where(stays, values, np.nextafter(values, towards)), tensor.dtype)

    def with_moved_weights(each: Graph) -> Graph:
        operands = (t for node in each.nodes if is_op(node, *PRODUCTS) for t in node.inputs)
        weights = (t for t in operands if t.value is not None and t.dtype == tf.float32)
        return each.with_inputs_as({tensor: moved(tensor) for tensor in weights})

    with np.errstate(over="ignore", invalid="ignore"):
        return graph.everywhere(with_moved_weights)
