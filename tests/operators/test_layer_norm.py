"""Layer and RMS normalization, however they are spelled, and what only looks like them."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from converting import (
    layer_norm,
    noise,
    simplified,
    traced,
)
from keras import layers as L

WIDTH = 32


def built(layer):
    layer.build((None, None, WIDTH))
    layer.set_weights([noise(WIDTH, seed=seed) for seed in range(len(layer.weights))])
    return layer


@pytest.mark.parametrize(
    "make",
    [
        lambda: layer_norm,
        lambda: built(L.LayerNormalization(epsilon=1e-12)),
        lambda: built(L.LayerNormalization(center=False, scale=False)),
        lambda: built(L.RMSNormalization()),
        lambda: built(tf_keras.layers.LayerNormalization(epsilon=1e-3)),  # A fused batch norm.
        lambda: built(tf_keras.layers.LayerNormalization(epsilon=1e-12)),
    ],
)
def test_a_normalization_of_the_last_axis_is_one_node(make):
    norm = make()
    function = traced(lambda x: norm(x), (None, None, WIDTH))
    for spread in (10, 1e-3):
        assert simplified(function, noise(2, 5, WIDTH) * spread) == ["LayerNorm"]


def test_a_layer_norm_may_have_channels_that_training_silenced():
    norm = built(L.LayerNormalization(epsilon=1e-12))
    for weight in norm.weights:
        weight.assign(weight * np.geomspace(1e-37, 1, WIDTH, dtype="f4"))
    function = traced(lambda x: norm(x), (None, None, WIDTH))
    assert simplified(function, noise(2, 5, WIDTH)) == ["LayerNorm"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, 1, keepdims=True) + 1e-3),
        lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, (1, 2), keepdims=True) + 1e-3),
        lambda x: x / (tf.sqrt(tf.reduce_mean(x * x, -1, keepdims=True)) + 1e-3),
        lambda x: tf.math.l2_normalize(x, -1),
        # These equal one unless a row's variance is tiny or huge.
        lambda x: x * tf.math.rsqrt(tf.maximum(tf.reduce_mean(x * x, -1, keepdims=True), 1e-9)),
        lambda x: x * tf.math.rsqrt(tf.minimum(tf.reduce_mean(x * x, -1, keepdims=True), 1e9)),
        lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x + 1e-9 * x, -1, keepdims=True) + 1),
    ],
)
def test_what_only_resembles_a_layer_norm_is_left(function):
    assert "LayerNorm" not in simplified(traced(function, (None, None, WIDTH)), noise(2, 5, WIDTH))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: layer_norm(x[:, 1:]),
        lambda x: layer_norm(x[:, :4]),
        lambda x: layer_norm(x)[:, :4],
        lambda x: tf.reshape(layer_norm(x), (tf.shape(x)[1], -1, WIDTH)),
        lambda x: tf.maximum(x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1), -4),
    ],
)
def test_what_trial_inputs_could_miss_stays_outside_a_layer_norm(function):
    x = noise(2, 5, WIDTH)
    x[..., 0] = -100
    assert "LayerNorm" in simplified(traced(function, (None, None, WIDTH)), x)


def test_weights_for_each_position_stay_outside_a_layer_norm():
    function = traced(lambda x: layer_norm(x) * noise(5, 1), (None, 5, WIDTH))
    assert simplified(function, noise(2, 5, WIDTH)) == ["LayerNorm", "Mul"]
