"""Group norms, resizing, mirrored padding, PReLU and volumes stay on codes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import FIXED_SCALES, chain, convert, noise, simplified, sqnr, traced

L = keras.layers
X = noise(8, 6, 8, 12)
KERNEL, VECTOR = noise(3, 3, 12, 12, seed=1) / 10, noise(12, seed=2)


def between_convolutions(middle):
    def model(x):
        return tf.nn.conv2d(middle(tf.nn.conv2d(x, KERNEL, 1, "SAME")), KERNEL, 1, "SAME")

    return traced(model, (None, None, None, 12))


def assert_on_codes(model, x, kind, least=28):
    q = convert(model, x, FIXED_SCALES)
    assert sqnr(model(x), q.simplified(x)) > 90
    assert sqnr(model(x), q(x)) > least
    assert (q.round_trips, q.count("Dequantize")) == (0, 0)
    assert q.count(kind)
    return q


@pytest.mark.parametrize("groups", [1, 3, -1])
@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_group_normalization(groups, library):
    k = pytest.importorskip(library)
    norm = k.layers.GroupNormalization(groups)
    model = k.Sequential(
        [k.Input(X.shape[1:]), k.layers.Conv2D(12, 3), norm, k.layers.ReLU(), k.layers.Conv2D(4, 1)]
    )
    norm.set_weights([VECTOR, VECTOR[::-1]])
    assert assert_on_codes(model, X, "GroupNorm").count("Affine") == 0


def normalized(x, axes, gain=VECTOR):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) / tf.sqrt(variance + 1e-5) * gain + VECTOR


def interleaved_groups(x):
    grouped = tf.reshape(x, (-1, 6, 8, 4, 3))
    mean, variance = tf.nn.moments(grouped, (1, 2, 3), keepdims=True)
    return tf.reshape((grouped - mean) * tf.math.rsqrt(variance + 1e-5), (-1, 6, 8, 12))


def test_instance_normalization_by_hand():
    assert_on_codes(between_convolutions(lambda x: normalized(x, (1, 2))), X, "GroupNorm")


@pytest.mark.parametrize(
    "other",
    [
        lambda x: normalized(x, (0, 1, 2)),
        lambda x: normalized(x, (1,)),
        lambda x: normalized(x, (2, 3)),
        lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, (1, 2), keepdims=True) + 1e-5),
        interleaved_groups,
    ],
)
def test_what_only_resembles_a_group_norm_is_left(other):
    assert "GroupNorm" not in simplified(traced(other, (None, *X.shape[1:])), X)


@pytest.mark.parametrize(
    "resize",
    [
        lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2),
        lambda x: tf.compat.v1.image.resize_bilinear(x, (9, 5), align_corners=True),
        lambda x: tf.nn.relu(tf.compat.v1.image.resize_bilinear(x, tf.shape(x)[1:3]) + x),
    ],
)
def test_bilinear_resizing(resize):
    assert_on_codes(between_convolutions(resize), X, "Resize")


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
def test_mirrored_padding(mode):
    pad = between_convolutions(lambda x: tf.pad(x, [(0, 0), (1, 2), (3, 0), (0, 0)], mode))
    assert_on_codes(pad, X, "MirrorPad")


@pytest.mark.parametrize(
    "prelu",
    [
        lambda x: tf.nn.relu(x) - VECTOR * tf.nn.relu(-x),
        lambda x: tf.nn.relu(x) + VECTOR * (x - tf.abs(x)) * 0.5,
        lambda x: tf.maximum(x, 0.0) + tf.minimum(0.0, x) * VECTOR.reshape(1, 1, 12),
        lambda x: tf.maximum(x, x * np.minimum(VECTOR, 0.5)),
    ],
)
def test_prelu_joins_the_layer_before_it(prelu):
    q = assert_on_codes(between_convolutions(prelu), X, "Conv")
    assert [node.kind for node in q.lowered.nodes] == ["Quantize", "Conv", "Conv"]


@pytest.mark.parametrize(
    "other",
    [
        lambda x: tf.maximum(x, x * VECTOR * 3),
        lambda x: tf.nn.relu(x) + VECTOR * tf.minimum(x, 0.1),
        lambda x: tf.nn.relu(x) + VECTOR * tf.minimum(x, 0.0) * x,
        lambda x: tf.nn.relu(x) + VECTOR[:8, None] * tf.minimum(x, 0.0),
    ],
)
def test_what_only_resembles_prelu_keeps_its_function(other):
    assert len(simplified(traced(other, (None, *X.shape[1:])), X)) > 1


@pytest.mark.parametrize("sides", [(7, 6, 5), (None, None, None)])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": "same"},
        {"kernel_size": (2, 3, 1), "strides": (2, 1, 2), "padding": "same"},
        {"kernel_size": (3, 1, 2), "strides": (2, 1, 1)},
        {"kernel_size": (1, 3, 3), "padding": "same"},
    ],
)
def test_volumes(sides, options):
    model = chain(
        (*sides, 3),
        L.Conv3D(8, activation="relu", **options),
        L.MaxPooling3D(2, padding="same"),
        L.Conv3D(8, 2, padding="same"),
        L.AveragePooling3D(2, 1, "same"),
        L.GlobalAveragePooling3D(),
    )
    assert assert_on_codes(model, noise(8, 7, 6, 5, 3), "Conv").count("Conv") == 2
