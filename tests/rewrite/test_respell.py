"""Other spellings of operations that have a model op."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, SECOND, X, chain, noise, simplified, traced

SLOPES = noise(16)


@pytest.mark.parametrize(
    ("function", "is_prelu"),
    [
        (lambda x: tf.where(x > 0, x, SLOPES * x), True),
        (lambda x: tf.compat.v1.where(x <= 0, x * SLOPES, x), True),
        (lambda x: tf.where(x > 0.5, x, SLOPES * x), False),
        (lambda x: tf.where(x > 0, x, SLOPES * (x + 1)), False),
        (lambda x: tf.where(x > 0, x, np.float32(0)), False),  # It turns NaN into 0.
    ],
)
def test_a_choice_by_sign(function, is_prelu):
    assert (simplified(traced(function), X) == ["Affine"]) == is_prelu


@pytest.mark.parametrize(("strides", "kind"), [(1, "MatMul"), (2, "Conv")])
def test_a_conv1d_of_one_tap(strides, kind):
    model = chain((5, 4), keras.layers.Conv1D(6, 1, strides, activation="relu"))
    assert kind in simplified(model, noise(2, 5, 4))


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda v: v * tf.sigmoid(1.702 * v), True),
        (lambda v: v / (1 + tf.exp(-(v * 0.5))), True),
        (lambda v: v * tf.sigmoid(1.702 * v + 1), False),
        (lambda v: v * v * tf.sigmoid(1.702 * v), False),
    ],
)
def test_a_swish_with_a_gain_needs_no_table(function, fused):
    kinds = simplified(traced(lambda x: function(x @ FIRST) @ SECOND), X)
    assert kinds == (["MatMul", "MatMul"] if fused else ["MatMul", "Lookup", "MatMul"])
