"""Models on which int8 quantizers are known to give wrong numbers."""

import numpy as np
import pytest
import tensorflow as tf
from converting import chain, convert, functional, noise, sqnr
from keras import layers as L
from keras import ops

from tf_octet.plan.choose import FULL

X = noise(32, 8, 8, 8)


def test_small_depthwise_channels_keep_their_signal():
    norm, mix = L.BatchNormalization(), L.Conv2D(8, 1)
    model = chain(X.shape[1:], L.DepthwiseConv2D(3), norm, L.ReLU(), mix)
    sizes = np.geomspace(0.01, 1, 8)
    norm.gamma.assign(sizes)
    norm.beta.assign(sizes / 4)
    mix.kernel.assign(np.diag(1 / sizes)[None, None])
    y, actual = model(X), convert(model, X, FULL)(X)[0]
    # One step for all channels would leave the smallest about 5 dB.
    assert min(sqnr(y[..., c], actual[..., c]) for c in range(8)) > 25


@pytest.mark.parametrize("name", ["swish", "hard_swish"])
def test_the_dip_of_swish_survives_a_wide_range(name):
    first, second = L.Conv2D(8, 1, activation=name), L.DepthwiseConv2D(1, use_bias=False)
    model = chain(X.shape[1:], first, second)
    first.kernel.assign(first.kernel * 5)
    second.kernel.assign(np.ones((1, 1, 8, 1)))
    y, actual = model(X).numpy(), convert(model, X, FULL)(X)[0].numpy()
    dip = y < -0.2
    assert actual[dip].mean() == pytest.approx(y[dip].mean(), rel=0.1)
    assert sqnr(y, actual) > 30


def test_ten_squeeze_and_excite_blocks_in_a_row():
    def body(x):
        x = L.Conv2D(8, 1)(x)
        for _ in range(10):
            gate = L.Dense(4, "relu")(L.GlobalAveragePooling2D(keepdims=True)(x))
            x = x * L.Dense(8, "sigmoid")(gate)
        return x

    model = functional(X.shape[1:], body)
    q = convert(model, X)
    assert (q.round_trips, len(q.plan.weights)) == (0, 21)
    assert sqnr(model(X), q(X)) > 28  # Eleven roundings, at about 40 dB each.


def test_dead_channels_and_tensors_yield_the_bias():
    first, dead, last = L.Dense(6), L.Dense(6, "relu"), L.Dense(4)
    model = functional((8,), lambda x: [first(x), last(dead(x))])
    first.kernel.assign(first.kernel * (np.arange(6) != 2))
    dead.bias.assign(np.full(6, -100))
    x = noise(16, 8)
    live, constant = convert(model, x, FULL)(x)
    np.testing.assert_allclose(live[:, 2], first.bias[2], rtol=1e-6)
    np.testing.assert_allclose(constant, np.tile(last.bias, (16, 1)), atol=1e-6)


def test_a_large_bias_beside_tiny_weights():
    conv = L.Conv2D(4, 3)
    model = chain(X.shape[1:], conv)
    conv.kernel.assign(conv.kernel * 1e-6)
    conv.bias.assign([5, -5, 4.9, 0])
    q = convert(model, 30 * X, FULL)
    assert len(q.plan.weights) == 1
    np.testing.assert_allclose(q(30 * X)[0], model(30 * X), atol=2e-6)


def test_one_outlier_in_more_data_does_not_spoil_the_model():
    model, x = chain((16,), L.Dense(16)), noise(256, 16)
    spoiled = x.copy()
    spoiled[200, 3] = 1000
    # A range that reached 1000 would round every ordinary value to zero.
    assert sqnr(model(x), convert(model, spoiled, FULL)(x)) > 25


def test_rare_large_values_of_both_signs_are_kept():
    model, x = chain((16,), L.Dense(16)), noise(256, 16)
    x[::8, 0], x[4::8, 1] = 25, -25
    assert sqnr(model(x[::4]), convert(model, x, FULL)(x[::4])) > 30


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: L.Conv2D(4, 3, padding="same")(x),
        lambda x: L.AveragePooling2D(3, 1, "same")(x),
        lambda x: L.MaxPooling2D(3, 1)(L.ZeroPadding2D(1)(x - 9)),
        lambda x: L.MaxPooling2D(3, 1)(
            ops.pad(x - 9, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=-1e9)
        ),
    ],
)
def test_padding_leaves_the_border_right(layer):
    model = functional((4, 4, 4), lambda x: L.Conv2D(4, 1)(layer(L.Conv2D(4, 1)(x))))
    x = np.random.default_rng(0).uniform(-1, 5, (32, 4, 4, 4)).astype(np.float32)
    q = convert(model, x)
    assert q.round_trips == 0
    assert sqnr(model(x)[:, 0], q(x)[0][:, 0]) > 26  # A wrong border leaves under 10 dB.


def test_full_scale_inputs_and_weights_do_not_saturate():
    dense = L.Dense(4, use_bias=False)
    model, x = chain((4096,), dense), np.ones((2, 4096), np.float32)
    dense.kernel.assign(np.tile([1, -1, 1, -1], (4096, 1)))
    np.testing.assert_allclose(convert(model, x)(x)[0], model(x), rtol=1e-5)


def test_mixed_sizes_calibrate_and_every_free_dimension_stays_free():
    model = chain((None, None, 3), L.Conv2D(8, 3, 2, activation="relu"), L.Conv2D(4, 3))
    q = convert(model, [noise(1, 32, 32, 3), noise(2, 48, 40, 3)])
    x = noise(5, 57, 91, 3, seed=1)
    assert sqnr(model(x), q(x)) > 26


def test_a_mask_of_minus_infinity_never_sets_a_range():
    weights = noise(8, 8)

    @tf.function(input_signature=[tf.TensorSpec([None, 8])])
    def model(x):
        return tf.nn.softmax(x @ weights / 3 + tf.where(x > 1, -np.inf, 0.0)) @ weights

    x = noise(32, 8)
    assert sqnr(model(x), convert(model, x)(x)) > 26


def test_features_far_from_zero_are_normalized_before_they_are_rounded():
    mean, spread = np.array([2000, 0, -5e4, 1e-3]), np.array([10, 1e4, 30, 1e-4])
    model = chain((4,), L.Normalization(mean=mean, variance=spread**2), L.Dense(8))
    x = (noise(64, 4) * spread + mean).astype(np.float32)
    assert sqnr(model(x), convert(model, x)(x)) > 30
