"""Layers inside loops and branches, and recurrent layers, from conversion to a reloaded model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from converting import (
    FIRST,
    SECOND,
    X,
    chain,
    convert,
    functional,
    mlp,
    noise,
    repeat,
    sqnr,
    traced,
)

import tf_octet as octet

L = keras.layers
FILTERS = [noise(3, 3, 8, 8, seed=seed) / 8 for seed in range(2)]


def convolve(x):
    return tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(x, FILTERS[0], 1, "SAME")), FILTERS[1], 1, "SAME")


def test_a_masked_stack_in_both_directions(tmp_path):
    k = tf_keras  # Keras 3.16 drops the mask after a recurrent layer.
    k.utils.set_random_seed(0)
    both = k.layers.Bidirectional(k.layers.LSTM(24, return_sequences=True))
    words = k.layers.Embedding(50, 16, mask_zero=True)
    model = k.Sequential([k.Input((None,), dtype="int32"), words, both, k.layers.GRU(20)])
    data = np.random.default_rng(0).integers(0, 50, (32, 12), np.int32)
    q = octet.quantize(model, data[:24], fast=True)
    assert [r.kind for r in q.report.layers if r.kind != "MatMul"] == ["LSTM", "LSTM", "GRU"]
    assert q.report.int8_fraction == 1
    assert sqnr(model(data[24:]), q(data[24:])) > 32
    np.testing.assert_array_equal(q(np.pad(data[:2], ((0, 0), (3, 2)))), q(data)[:2])
    q.save(tmp_path / "plugin")
    np.testing.assert_array_equal(octet.load(tmp_path / "plugin")(data), q(data))
    q.save(tmp_path / "stock", portable=True)
    assert sqnr(q(data), octet.load(tmp_path / "stock")(data)) > 38


def test_a_stateful_layer_goes_on_where_it_stopped():
    model = keras.Sequential([keras.Input((None, 8), 2), L.LSTM(16, stateful=True)])
    x = noise(2, 9, 8)
    q = octet.quantize(model, [x, -x], fast=True)
    assert q.report.int8_fraction == 1
    for part in (x[:, :7], x[:, 7:8], x[:, 8:]):
        assert sqnr(model(part), q(part)) > 32


def test_an_unrolled_layer_stores_its_weights_once():
    model = chain((6, 32), L.GRU(32, unroll=True))
    x = noise(16, 6, 32)
    converted = convert(model, x)
    stored = {t.digest for n in converted.lowered.nodes for t in n.inputs if t.dtype == tf.int8}
    assert len(stored) == 2
    assert sqnr(model(x), converted(x)) > 30


def test_any_cell_runs_its_products_in_int8():
    model = functional((None, 16), L.SimpleRNN(32, return_sequences=True))
    q = octet.quantize(model, noise(16, 5, 16), fast=True)
    assert [row.multiply_adds for row in q.report.layers] == [5 * 16 * 32, 5 * 32 * 32]
    assert q.report.int8_fraction == 1
    x = noise(2, 40, 16, seed=1)
    assert sqnr(model(x), q(x)) > 30


def test_calibration_sees_every_iteration_and_so_does_a_check(tmp_path):
    function = traced(lambda x: repeat(lambda y: y + convolve(y), x, 4), (None, 6, 6, 8))
    x = noise(24, 6, 6, 8)
    q = octet.quantize(function, x)
    assert q.report.int8_fraction == 1
    assert sum(row.error_share for row in q.report.rows) == pytest.approx(1)
    assert sqnr(function(x), q(x)) == pytest.approx(q.report.sqnr, abs=0.1)
    assert q.report.sqnr > 25
    q.save(tmp_path / "model")
    loaded = octet.load(tmp_path / "model")
    assert max(loaded.check(x).values()) < 1e-3 < min(loaded.check(x * 20).values())


def test_a_map_over_samples():
    function = traced(lambda x: tf.map_fn(lambda y: convolve(y[None])[0], x), (None, 6, 6, 8))
    x = noise(24, 6, 6, 8)
    converted = convert(function, x)
    assert len(converted.plan.weights) == 2
    assert sqnr(function(x), converted(x)) > 30


def test_a_sum_that_a_loop_carries_is_never_rounded():
    def function(x, times):
        return repeat(lambda s: s + tf.nn.relu(x @ FIRST) @ SECOND + tf.tanh(mlp(s)), x, times)

    function = traced(function, (None, 16), tf.TensorSpec([], tf.int32))
    converted = convert(function, [(X, np.int32(2))])
    assert len(converted.plan.weights) == 4
    assert sqnr(function(X, 100), converted(X, 100)) > 30


def test_a_branch_that_calibration_never_took():
    def rare(x):
        return tf.nn.conv2d(x, FILTERS[0], 1, "SAME") @ noise(8, 8)

    function = traced(
        lambda x: tf.cond(tf.reduce_max(x) < 50, lambda: convolve(x), lambda: rare(x)),
        (None, 6, 6, 8),
    )
    x = noise(16, 6, 6, 8)
    q = octet.quantize(function, x, fast=True)
    rows = [(row.int8, row.row_scales, row.reason) for row in q.report.layers]
    unreached = (False, False, "the calibration data never reaches it")
    assert rows == [*[(True, False, None)] * 2, unreached, (True, True, None)]
    for inputs in (x, 1000 * x):
        assert sqnr(function(inputs), q(inputs)) > 30


def test_detections_that_a_branch_selects_are_judged_in_pairs():
    def best(x):
        y = mlp(x)
        return tf.gather(y, tf.image.non_max_suppression(y[:, :4], y[:, 4], 99, 1.0))

    function = traced(lambda x: tf.cond(tf.size(x) > 0, lambda: best(x), lambda: x))
    q = octet.quantize(function, noise(64, 16), fast=True)
    assert q.report.int8_fraction == 1
    assert 30 < q.report.sqnr < 60


def test_a_decoder_of_integers_is_judged_on_the_scores_inside_its_loop():
    def step(ids):
        return tf.argmax(mlp(tf.gather(X[:16], ids)), -1, tf.int32)

    function = traced(lambda ids: repeat(step, ids, 20), tf.TensorSpec([None], tf.int32))
    ids = np.arange(32, dtype=np.int32) % 16
    report = octet.quantize(function, ids, fast=True).report
    once = octet.quantize(traced(step, *function.input_signature), ids, fast=True).report
    assert report.sqnr == pytest.approx(once.sqnr, abs=4)
    assert any("estimate" in note for note in report.notes)
    with pytest.raises(ValueError, match="cannot hold"):
        octet.quantize(function, ids, fast=True, min_sqnr=100)


def test_another_signature_shares_a_recurrent_layer(tmp_path):
    layer, root = L.GRU(8), tf.Module()
    layer.build((None, None, 8))
    root.weights = [weight.value for weight in layer.weights]
    root.__call__ = traced(lambda x: layer(x), (None, 5, 8))
    root.flat = traced(lambda x: layer(tf.reshape(x, (-1, 3, 8))), (None, 24))
    tf.saved_model.save(root, tmp_path)
    q = octet.quantize(tmp_path, noise(16, 5, 8), fast=True)
    assert any("shares 2 of its 2 layers" in note for note in q.report.notes)


def test_a_layer_that_is_kept_float_stays_a_float_loop():
    model = chain((4, 8), L.LSTM(8, name="memory"), L.Dense(8))
    q = octet.quantize(model, noise(16, 4, 8), keep_float="memory", fast=True)
    assert [row.int8 for row in q.report.layers] == [False, False, True]
