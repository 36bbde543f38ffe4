"""A 1-D net stays an image of one row, and a split result comes from several layers."""

import numpy as np
import pytest
import tensorflow as tf
from converting import convert, functional, noise, simplified, sqnr, traced
from keras import layers as L
from keras import ops

SEQUENCES = noise(4, 6, 16)


def conv(x, outputs=16, taps=3, seed=1):
    return tf.nn.conv1d(x, noise(taps, x.shape[-1], outputs, seed=seed) / 6, 1, "SAME")


@pytest.mark.parametrize("length", [None, 6])
def test_gated_residual_blocks_need_no_moves_between_them(length):
    def body(x):
        for rate in (1, 2):
            a, b = ops.split(L.Conv1D(32, 2, padding="causal", dilation_rate=rate)(x), 2, -1)
            y = L.BatchNormalization()(
                L.Conv1D(16, 3, padding="same")(ops.tanh(a) * ops.sigmoid(b))
            )
            x = L.ReLU()(y + x)
        return x

    model = functional((length, 16), lambda x: body(L.Conv1D(16, 3, padding="same")(x)))
    kinds = simplified(model, SEQUENCES)
    assert (kinds[0], kinds[-1]) == ("ExpandDims", "Squeeze")
    assert set(kinds[1:-1]) == {"Conv", "Mul"}
    assert sqnr(model(SEQUENCES), convert(model, SEQUENCES)(SEQUENCES)) > 28


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -2, -3])
@pytest.mark.parametrize(
    "between",
    [
        lambda y, axis: tf.concat(tf.split(y, 2, axis)[::-1], axis),
        lambda y, axis: tf.concat([tf.split(y, [1, -1], axis)[1], y], axis),
        lambda y, axis: tf.pad(y, np.roll([[1, 2], [0, 0], [0, 0]], axis, 0), "REFLECT"),
        lambda y, axis: y * noise(*np.where(np.arange(3) == axis % 3, y.shape, 1)),
        lambda y, axis: tf.where(y > noise(*y.shape[axis:]), y, 0.5),
    ],
)
def test_ops_between_two_layers_keep_their_axes(between, axis):
    function = traced(lambda x: conv(between(conv(x), axis)), SEQUENCES.shape)
    assert simplified(function, SEQUENCES).count("Squeeze") == 1


def test_a_stream_of_dense_layers_keeps_its_residuals():
    def function(x):
        y = conv(x)
        for seed in range(2):
            y += tf.nn.relu(y @ noise(16, 16, seed=seed)) @ noise(16, 16)
        return y

    kinds = simplified(traced(function, (None, 6, 16)), SEQUENCES)
    assert kinds == ["ExpandDims", "Conv", "Squeeze", *["MatMul"] * 4]


@pytest.mark.parametrize(
    ("parts", "axis", "taps", "also", "layers"),
    [
        ([16, 32], -1, 3, False, 2),
        (3, 2, 2, False, 3),
        ([8, 40], -1, 3, False, 1),
        (3, 1, 3, False, 1),
        (3, -1, 5, False, 1),
        (3, -1, 3, True, 1),
    ],
)
def test_a_small_convolution_is_split_with_its_result(parts, axis, taps, also, layers):
    def function(x):
        y = tf.nn.relu(conv(x, 48, taps) + noise(48))
        return tf.split(y, parts, axis) + [y] * also

    assert simplified(traced(function, (None, 6, 16)), SEQUENCES).count("Conv") == layers


def test_joined_tensors_keep_their_own_scales_when_a_layer_takes_row_scales():
    def function(x):
        return conv(tf.concat([x, tf.nn.relu(conv(x, 16, 1) * 8)], -1), seed=2)

    x = noise(32, 50, 16)
    q = convert(traced(function, (None, 50, 16)), x)
    assert any(coding.is_dynamic for coding in q.plan.placement.int8.values())
    assert sqnr(function(x), q(x)) > 33
