"""Moves of pixels and channels give way to the convolution after them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from converting import convert, noise, simplified, sqnr, traced

import tf_octet as octet
from tf_octet.rewrite.prepare import prepare

IMAGES = noise(4, 3, 3, 3)


def conv(x, taps=3, outputs=4, **window):
    kernel = noise(taps, taps, x.shape[-1], outputs, seed=1)
    return tf.nn.conv2d(x, kernel, **{"strides": 1, "padding": "SAME"} | window)


@pytest.mark.parametrize(
    "reorder",
    [
        keras.applications.resnet50.preprocess_input,
        tf_keras.applications.resnet50.preprocess_input,
        lambda x: tf.nn.relu(tf.reverse(x, [3]) * [1.0, 5.0, 9.0]) - noise(3),
        lambda x: tf.gather(x, [1, 2, 0], axis=-1) + noise(3),
        lambda x: tf.stack([tf.unstack(x, axis=3)[i] for i in (2, 0, 1)], -1) + noise(3),
        lambda x: tf.concat(tf.split(x, 3, -1)[::-1], -1),
        lambda x: tf.concat([x[..., 1:], x[:, :, :, :1]], 3),
    ],
)
def test_an_order_of_channels_goes_into_the_weights(reorder):
    function = traced(lambda x: conv(reorder(x)), (None, None, None, 3))
    assert set(simplified(function, IMAGES)) <= {"Affine", "Conv"}


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x[:, ::-1, :, ::-1],
        lambda x: tf.reverse(x, [2, 3]),
        lambda x: tf.gather(x, [1, 1, 0], axis=-1),
        lambda x: tf.gather(x, [1, 2, 0], axis=2),
        lambda x: tf.stack(tf.unstack(x, axis=3), 2),
        lambda x: tf.stack(tf.unstack(x, axis=2), 3),
        lambda x: tf.concat([x[..., 1:], tf.tanh(x)[..., :1]], 3),
        lambda x: x[..., :0:-1],
    ],
)
def test_other_moves_before_a_convolution_stay(move):
    function = traced(lambda x: conv(move(x)), (None, 3, 3, 3))
    assert set(simplified(function, IMAGES)) - {"Affine", "Conv"}


def resized_first(function, x):
    simplified(function, x)
    kinds = [node.kind for node in prepare(function, None).graph.nodes]
    return next(kind for kind in kinds if kind.startswith(("Resize", "Conv"))) != "Conv"


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("side", "size"), [(3, lambda x: (7, 5)), (None, lambda x: tf.shape(x)[1:3] * 4)]
)
def test_a_pointwise_convolution_runs_before_an_enlargement(method, side, size):
    def head(x):
        x = conv(x)
        return tf.nn.relu(conv(tf.image.resize(x, size(x), method), 1, 2) + noise(2))

    function = traced(head, (None, side, side, 3))
    kinds = [kind[:4] for kind in simplified(function, IMAGES)]
    assert kinds == ["Conv", "Conv", "Resi"]
    assert sqnr([function(IMAGES)], convert(function, IMAGES)(IMAGES)) > 30


@pytest.mark.parametrize(
    ("side", "size", "after"),
    [
        (3, 2, lambda x: conv(x, 1, 2)),
        (None, 6, lambda x: conv(x, 1, 2)),  # A larger input would shrink.
        (3, 6, lambda x: conv(x, 1, 8)),
        (3, 6, lambda x: conv(x, 3, 2)),
        (3, 6, lambda x: conv(x, 1, 2, strides=2)),
        (3, 6, lambda x: conv(x, 1, 2, padding=[[0, 0], [1, 1], [1, 1], [0, 0]])),
        (3, 6, lambda x: conv(tf.nn.relu(x), 1, 2)),
        (3, 6, lambda x: (conv(x, 1, 2), x)),
    ],
)
def test_other_convolutions_stay_behind_the_resizing(side, size, after):
    function = traced(lambda x: after(tf.image.resize(x, (size, size))), (None, side, side, 3))
    assert resized_first(function, IMAGES)


@pytest.mark.parametrize("side", [None, 7])
@pytest.mark.parametrize(
    "index",
    [
        np.s_[:, 1::2, ::3],
        np.s_[:, -2::-2, 1:-1, ::2],
        np.s_[:, None, 2, 5:1:-3],
        np.s_[..., 9::2, :],
        np.s_[::2, ..., ::-1],
    ],
)
def test_a_slice_with_strides_keeps_its_values(index, side):
    def on_codes(x):
        part = conv(x)[index]
        return conv(tf.reshape(part, (-1, 1, 1, part.shape[-1])))

    x, shape = noise(4, 7, 7, 3), (None, side, side, 3)
    on_floats = convert(traced(lambda x: (x[index], conv(x)), shape), x)
    np.testing.assert_array_equal(on_floats(x)[0], x[index])
    if x[index].size:
        assert sqnr(on_codes(x), convert(traced(on_codes, shape), x)(x)) > 28


def test_a_signature_with_other_inputs_still_shares_the_layer():
    module = tf.Module()
    module.__call__ = traced(lambda x: conv(x[..., ::-1]), (None, 3, 3, 3))
    module.plain = traced(lambda x: conv(x), (None, None, None, 3))
    q = octet.quantize(module, IMAGES, fast=True)
    np.testing.assert_array_equal(q.plain(IMAGES[..., ::-1]), q(IMAGES))
