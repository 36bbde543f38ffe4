"""The user's own model is the oracle: for rewrites, for the report and for warnings."""

import dataclasses
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, SECOND, X, mlp, noise, repeat, sqnr, traced
from keras import layers

import tf_octet as octet
from tf_octet.evaluate.jitter import jittered
from tf_octet.evaluate.oracle import Oracle, check_rewrites, compare
from tf_octet.ir import execute
from tf_octet.ir.editor import rewrite
from tf_octet.operators import LINEAR, Fused
from tf_octet.rewrite import rebatch, simplify
from tf_octet.rewrite.prepare import prepare


def forget_activations(graph):
    return rewrite(graph, Fused, lambda node, editor: editor.copy(node, activation=LINEAR))


def test_a_wrong_rewrite_is_found_and_left_out(monkeypatch):
    monkeypatch.setattr(simplify, "_PASSES", (*simplify._PASSES, forget_activations))
    q = octet.quantize(traced(mlp), X, fast=True)
    assert sqnr(mlp(X), q(X)) > 30
    assert "The rewrite forget_activations changed the results" in q.report.notes[0]


def unstable(x):
    """Each layer makes an error of its input larger, until float32's own shows at about 40 dB."""
    for seed in range(24):
        x = tf.tanh(x @ noise(16, 16, seed=seed) * 1.3)
    return x


def notes_on_rewrites(function):
    prepared = prepare(traced(function), X)
    checked, notes = check_rewrites(prepared, Oracle(prepared, prepared.batches))
    return checked is prepared, " ".join(notes)


def test_a_model_that_amplifies_rounding_keeps_its_rewrites():
    kept, notes = notes_on_rewrites(unstable)
    assert kept and "amplifies rounding errors" in notes


def in_bfloat16(x):
    def narrow(tensor):
        return tf.cast(tensor, tf.bfloat16)

    return tf.cast(tf.nn.relu(narrow(x) @ narrow(FIRST)) @ narrow(SECOND), tf.float32)


@pytest.mark.parametrize("function", [lambda x: (unstable(x), mlp(x)), in_bfloat16])
def test_neither_another_outputs_instability_nor_16_bits_excuse_an_error(function, monkeypatch):
    def cap_activations(graph):
        def rule(node, editor):
            if node.activation.low == 0:
                return editor.copy(node, activation=dataclasses.replace(node.activation, high=2.6))

        return rewrite(graph, Fused, rule)

    monkeypatch.setattr(simplify, "_PASSES", (*simplify._PASSES, cap_activations))
    assert 30 < sqnr(mlp(X), execute.run(prepare(traced(mlp), X).graph, [X])[0]) < 35
    assert notes_on_rewrites(function) == (
        False,
        "The rewrite cap_activations changed the results, and was left out.",
    )


def test_jitter_moves_weights_by_one_bit_and_leaves_round_numbers():
    weights = noise(16, 16)
    weights[:4] = np.rint(8 * weights[:4]) / 4
    graph = prepare(traced(lambda x: repeat(lambda y: y @ weights, x, 1)), X).imported
    [moved] = execute.run(jittered(graph), [np.eye(16)])
    steps = moved.numpy().view(np.int32) - (weights + 0).view(np.int32)
    assert not steps[:4].any() and set(steps[4:].flat) == {-1, 1}


def test_the_report_and_the_budget_measure_against_the_original(monkeypatch):
    monkeypatch.setattr(simplify, "_PASSES", (*simplify._PASSES, forget_activations))
    monkeypatch.setattr(simplify, "names", list)
    with pytest.warns(octet.QuantizationWarning, match=r"SQNR of only .* min_sqnr"):
        q = octet.quantize(traced(mlp), X[:16])
    assert q.report.sqnr == pytest.approx(sqnr(mlp(X[:16]), q(X[:16])), abs=0.01)
    with pytest.raises(ValueError, match="cannot hold"):
        octet.quantize(traced(mlp), X, min_sqnr=20, fast=True)


def test_a_stateful_model_is_judged_over_a_sequence_from_one_state():
    inputs = keras.Input(batch_shape=(4, 2, 8))
    state = layers.LSTM(16, stateful=True)(layers.Dense(32, "relu")(inputs))
    model, data = keras.Model(inputs, layers.Dense(4)(state)), noise(16, 2, 8)
    q = octet.quantize(model, data)
    results = [np.concatenate([f(batch) for batch in np.split(data, 4)]) for f in (model, q)]
    assert q.report.sqnr == pytest.approx(sqnr(*results), abs=0.01)


def test_selected_outputs_are_judged_before_their_selection():
    def detect(x):
        y = tf.reshape(mlp(x), (-1, 4))
        return tf.gather(y, tf.image.non_max_suppression(y, y[:, 0], 100, 0.3, 0.0))

    with warnings.catch_warnings():
        warnings.simplefilter("error", octet.QuantizationWarning)
        assert 30 < octet.quantize(traced(detect), X).report.sqnr < 60


def test_an_input_that_never_varies_gets_a_note():
    def step(x, state):
        return mlp(x + state)

    q = octet.quantize(traced(step, [None, 16], [None, 16]), [X, 0 * X], fast=True)
    assert sum(note.startswith("Input 'state' was 0 ") for note in q.report.notes) == 1
    assert not any("Input 'x'" in note for note in q.report.notes)


def test_long_sequences_are_calibrated_a_few_at_a_time():
    x = keras.Input((None, 8))
    model = keras.Model(x, layers.MultiHeadAttention(4, 2)(x, x))
    batches = prepare(model, [noise(8, 1100, 8), noise(8, 10, 8)]).batches
    assert [len(batch[0]) for batch in batches] == [3, 3, 2, 8]


def test_small_samples_with_large_activations_are_calibrated_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(rebatch, "_MAX_KEPT", 3500)
    widen = traced(lambda x, gain: x @ noise(16, 500) * gain, [None, 16], [])
    batches = prepare(widen, [(X[:8], np.float32(2))]).batches
    assert [len(x) for x, _ in batches] == [3, 3, 2]
    np.testing.assert_array_equal(np.concatenate([x for x, _ in batches]), X[:8])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - tf.reduce_mean(x, 0)) @ noise(16, 5000),
        lambda x: tf.argmax((x - tf.reduce_mean(x, 0)) @ noise(16, 5000), -1),
        lambda x: (x @ noise(16, 5000))[1:] - (x @ noise(16, 5000))[:-1],
        lambda x: tf.reshape(x, (-1, 32)) @ noise(32, 5000),
    ],
)
def test_samples_that_affect_each_other_stay_together(function, monkeypatch):
    monkeypatch.setattr(rebatch, "_MAX_KEPT", 3500)
    data = X[[0, 0, 1, 2, 3, 4, 5, 6]]
    assert [len(x) for [x] in prepare(traced(function), data).batches] == [8]


def test_a_random_model_blames_no_rewrite_and_gets_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", octet.QuantizationWarning)
        q = octet.quantize(traced(lambda x: tf.nn.dropout(mlp(x), 0.5)), X, fast=True)
    assert "draws random numbers" in q.report.notes[0]


def test_a_metrics_baseline_comes_from_the_original(monkeypatch):
    monkeypatch.setattr(simplify, "_PASSES", (*simplify._PASSES, forget_activations))
    monkeypatch.setattr(simplify, "names", list)
    scores = []

    def metric(candidate):
        scores.append(sqnr(mlp(X), candidate(X)))
        return scores[-1]

    with pytest.raises(ValueError, match="cannot hold"):
        octet.quantize(traced(mlp), X, metric=metric, max_drop=1, fast=True)
    assert scores[0] > 90 > 20 > max(scores[1:])


@pytest.mark.parametrize(("kept", "least", "most"), [(20, 39, 41), (19, 39, 41), (10, -5, 5)])
def test_a_few_lost_rows_of_a_selection_are_no_error_but_many_are(kept, least, most):
    boxes = noise(20, 4)
    [found] = compare([[boxes]], [[1.01 * boxes[:kept][::-1]]], unordered=[0])
    assert least < found.sqnr.db < most
