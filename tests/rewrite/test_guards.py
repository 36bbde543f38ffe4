"""Comparisons, guards, clips and epsilons do for every input what they did."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import (
    X,
    convert,
    mlp,
    noise,
    sqnr,
    traced,
)
from keras import layers as L

import tf_octet as octet
from tf_octet.ir import execute
from tf_octet.rewrite.prepare import prepare


@pytest.mark.parametrize(
    ("guard", "marker"),
    [
        (lambda x: tf.where(x == -999.0, 0.0, x), -999),
        (lambda x: x * tf.cast(x != 12345.0, tf.float32), 12345),
        (lambda x: tf.where(tf.math.is_nan(x), 0.0, x), np.nan),
        (lambda x: tf.where(x > 0, x, 0.0), np.nan),
        (lambda x: tf.where(tf.abs(x) > 1e19, 0.0, x), 1e20),
        # A notch with no comparison, between any trial values.
        (lambda x: x - 77 * tf.nn.relu(1 - tf.abs(x - 77)), 77),
    ],
)
def test_a_guard_survives_though_calibration_never_sees_its_marker(guard, marker):
    function, x = traced(lambda x: mlp(guard(x))), X.copy()
    x[::3, ::5] = marker
    assert sqnr(function(x), octet.quantize(function, X, fast=True)(x)) > 25


@pytest.mark.parametrize(
    "bounded",
    [
        lambda v: tf.clip_by_value(tf.sigmoid(v), 1e-7, 1 - 1e-7),
        lambda v: tf.sigmoid(v) * (1 - 2e-7) + 1e-7,
        lambda v: tf.clip_by_value(v / 6 + 0.5, 1e-9, 1 - 1e-7),
    ],
)
def test_a_clip_or_an_epsilon_keeps_a_later_logarithm_finite(bounded):
    def loss(x):
        p = bounded(mlp(x) * 30)
        return x * tf.math.log(p) + tf.math.log(1 - p)

    function = traced(loss)
    assert sqnr(function(X), octet.quantize(function, X, fast=True)(X)) > 20


@pytest.mark.parametrize("seed", range(20))
def test_piecewise_linear_functions_keep_their_values_far_from_any_sample(seed):
    def function(v):
        random = np.random.default_rng(seed)
        for _ in range(random.integers(1, 4)):
            c = float(random.choice([0, 1, -3, 6, 4e9, -2e10]))
            v = random.choice([tf.maximum, tf.minimum, lambda v, c: tf.nn.leaky_relu(v - c) + c])(
                v, c
            )
        return v

    x = np.float32([[-3e10, -1e10, -4, -1, 0, 0.5, 5, 7, 3e9, 5e9]])
    graph = prepare(traced(function, [None, 10]), None).graph
    np.testing.assert_allclose(execute.run(graph, [x])[0], function(x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("between", [tf.identity, lambda y: tf.reverse(y, [1])])
def test_a_comparison_sees_unrounded_values(between):
    def function(x):
        return mlp(between(x)), tf.cast(between(x) == 0.0, tf.float32)

    x = X * (noise(32, 16, seed=3) > -1)
    x[0, :4] = 1e-4
    q = octet.quantize(traced(function), x, fast=True)
    np.testing.assert_array_equal(q(x)[1], function(x)[1])
    assert q.report.int8_fraction == 1


def test_a_comparison_at_the_end_leaves_the_layers_before_it_in_int8():
    image = keras.Input((8, 8, 4))
    x = L.MaxPooling2D()(L.Conv2D(8, 3, padding="same")(image))
    x = L.AveragePooling2D(2)(x + L.Conv2D(8, 3, padding="same")(x))
    q = octet.quantize(keras.Model(image, x > 0), noise(16, 8, 8, 4), fast=True)
    assert not any("Pool stays float" in note for note in q.report.notes)
    assert any(row.kind == "AvgPool" and row.int8 for row in q.report.rows)


def test_a_mask_of_minus_infinity_never_sets_a_range():
    weights = noise(8, 8)

    @tf.function(input_signature=[tf.TensorSpec([None, 8])])
    def model(x):
        return tf.nn.softmax(x @ weights / 3 + tf.where(x > 1, -np.inf, 0.0)) @ weights

    x = noise(32, 8)
    assert sqnr(model(x), convert(model, x)(x)) > 26


def test_a_bias_comes_after_the_sum_that_cancels_a_marker():
    def model(x):
        return tf.nn.bias_add(x - 1e30 * tf.cast(x == 1e30, tf.float32), noise(16))

    marked = np.where(X > 1, np.float32(1e30), X)
    np.testing.assert_array_equal(octet.quantize(traced(model), X)(marked), model(marked))
