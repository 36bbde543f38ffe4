"""Rounding that calibration would not show to be harmful."""

import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, SECOND, noise, sqnr, traced

import tf_octet as octet
from tf_octet.evaluate import trials
from tf_octet.evaluate.fidelity import is_refused_nan

FILTERS = np.maximum(noise(16, 32), 0) * np.geomspace(1, 1e-4, 16, dtype=np.float32)[:, None]
SPECTRA = np.exp(4 * noise(64, 16, seed=1))


def log_mel(x):
    return tf.math.log(tf.abs(x) @ FILTERS + 1e-6) @ SECOND


def test_the_layer_before_a_logarithm_stays_float():
    q = octet.quantize(traced(log_mel), SPECTRA)
    assert [row.int8 for row in q.report.layers] == [False, True]
    assert "logarithm" in q.report.layers[0].reason
    assert sqnr(log_mel(SPECTRA), q(SPECTRA)) > 30


@pytest.mark.parametrize("budget", [None, "sqnr", "metric"])
def test_a_nan_in_a_trial_is_a_bad_score_and_no_crash(budget, monkeypatch):
    def model(x):
        features = tf.math.log(
            tf.cumsum(x @ np.float32(np.eye(16, 32) - 0.5) + 8.001, 1)[:, None, None]
        )
        return tf.nn.conv2d(features, noise(2, 2, 32, 8), 1, "SAME")

    refusals = []
    monkeypatch.setattr(trials, "is_refused_nan", lambda e: refusals.append(e) or is_refused_nan(e))
    # In every other row, the first sum is barely above 0.
    data = np.random.default_rng(0).random((64, 16), np.float32)
    data[::2, 0] = 0
    data[::2, 1:] *= 16 / data[::2, 1:].sum(1, keepdims=True)
    metric = {"metric": lambda q: float(np.mean(q(data))), "max_drop": 9}
    options = {"sqnr": {"min_sqnr": 20}, "metric": metric}.get(budget, {})
    q = octet.quantize(traced(model), data, **options)
    assert refusals
    assert [row.int8 for row in q.report.layers] == [False, True]


@pytest.mark.parametrize("first", [0, 3])
def test_positions_may_lie_far_beyond_those_of_calibration(first):
    frequencies = np.geomspace(1, 1e-3, 16, dtype=np.float32)[None]

    def model(x):
        phases = tf.cast(tf.range(tf.shape(x)[1])[:, None] + first, tf.float32) @ frequencies
        waves = tf.concat([tf.sin(phases), tf.cos(phases)], -1)
        return tf.nn.relu(x @ FIRST + waves) @ SECOND

    q = octet.quantize(traced(model, (None, None, 16)), noise(32, 12, 16))
    [kept] = (row for row in q.report.layers if not row.int8)
    assert "positions" in kept.reason
    long = noise(2, 400, 16, seed=1)
    assert sqnr(model(long), q(long)) > 33


def test_an_unfused_normalization_takes_a_flat_sample():
    gain = noise(6, 1)

    def model(x):
        hidden = tf.tanh(x @ SECOND.T)
        mean, variance = tf.nn.moments(hidden, 1, keepdims=True)
        return tf.nn.batch_normalization(hidden, mean, variance, None, gain, 1e-6) @ SECOND

    x = noise(32, 6, 16)
    q = octet.quantize(traced(model, (None, 6, 16)), x)
    flat = np.repeat(x[:, :1], 6, 1)
    assert np.abs(q(flat)).max() < 0.1
