"""Conversions with no calibration data."""

import keras
import pytest
import tensorflow as tf
from converting import (
    noise,
    seeded,
    sqnr,
    traced,
)
from keras import layers as L

import tf_octet as octet


def test_without_data_convolutions_stay_float():
    model = seeded(keras.Sequential([keras.Input((6, 6, 3)), L.Conv2D(8, 3), L.ReLU(), L.Dense(9)]))
    q, data = octet.quantize(model), noise(4, 6, 6, 3)
    assert [row.reason for row in q.report.layers] == [
        "it needs calibration data for its ranges",
        None,
    ]
    assert sqnr(model(data), q(data)) > 35


@pytest.mark.parametrize("batch", [(2,), (2, 3)])
def test_without_data_a_sum_may_still_broadcast(batch):
    shape = (*[None] * len(batch), None, 8)
    function = traced(lambda x, y: x @ noise(8, 8) + y, shape, shape)
    inputs = noise(*batch, 5, 8), noise(*batch, 1, 8)
    assert sqnr(function(*inputs), octet.quantize(function)(*inputs)) > 35


def test_without_data_every_function_is_converted(tmp_path):
    module = tf.Module()
    module.__call__ = traced(lambda x: x @ noise(64, 512), (None, 64))
    module.other = traced(lambda x: x @ noise(32, 512), (None, 32))
    q = octet.quantize(module)
    q.save(tmp_path)
    loaded, x = tf.saved_model.load(tmp_path), noise(3, 32)
    assert 35 < sqnr(module.other(x), loaded.other(x)) < 60
    assert "calibrated itself" not in str(q.report)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x, (None, 8)),
        (lambda x: x @ noise(8, 8), None),
        (lambda x: tf.argmax(x @ noise(8, 8), -1), (4, 8)),
        (lambda x: tf.einsum("ab->b", x @ noise(8, 2)), (None, 8)),
        (lambda x: tf.einsum("ahc,hcd->ahd", tf.reshape(x, (-1, 2, 4)), noise(2, 4, 5)), (None, 8)),
        (lambda x: tf.map_fn(tf.nn.softmax, tf.nn.relu(x @ noise(8, 8))), (None, None)),
        (lambda x: tf.gather(noise(200, 32), tf.size(x)), None),
    ],
)
def test_without_data_odd_models_convert(function, shape):
    q, x = octet.quantize(traced(function, shape)), noise(4, 8)
    assert sqnr(function(tf.constant(x)), q(x)) > 30
    assert "no calibration data" in str(q.report)
