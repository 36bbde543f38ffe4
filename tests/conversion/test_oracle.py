"""The user's own model is the oracle: for rewrites, for the report and for warnings."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import noise, sqnr
from keras import layers

import tf_octet as octet
from tf_octet.ir import execute
from tf_octet.ir.editor import rewrite
from tf_octet.operators import LINEAR, Fused
from tf_octet.rewrite import simplify
from tf_octet.rewrite.prepare import prepare

FIRST, SECOND = noise(16, 32, seed=1) / 4, noise(32, 16, seed=2) / 6
X = noise(32, 16)


def mlp(x):
    return tf.nn.relu(x @ FIRST) @ SECOND


def traced(function, *shapes):
    specs = [s if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s) for s in shapes]
    return tf.function(
        function, input_signature=specs or [tf.TensorSpec([None, 16])], autograph=False
    )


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


@pytest.mark.parametrize("fills", [(-1e4, -1e9), (-1e9, -1e4), (-1e4, -1e4), (-1e4, -10001.0)])
def test_two_masks_stay_different(fills):
    def attend(x, keep):
        order = tf.range(tf.shape(x)[1])
        scores = tf.where(keep[:, None], tf.matmul(x, x, transpose_b=True), fills[0])
        return tf.nn.softmax(tf.where(order[:, None] >= order, scores, fills[1])) @ x

    function = traced(attend, [None, None, 16], tf.TensorSpec([None, None], tf.bool))
    inputs = noise(2, 8, 16), np.tile(np.arange(8) >= 3, (2, 1))
    graph = prepare(function, None).graph
    assert sqnr(function(*inputs), execute.run(graph, inputs)) > 90
    assert any(node.kind == "Attention" for node in graph.nodes) == (fills[1] != -10001)


def forget_activations(graph):
    return rewrite(graph, Fused, lambda node, editor: editor.copy(node, activation=LINEAR))


def test_a_wrong_rewrite_is_found_and_left_out(monkeypatch):
    monkeypatch.setattr(simplify, "_PASSES", (*simplify._PASSES, forget_activations))
    monkeypatch.setattr(simplify, "names", lambda: ["respell", "forget_activations"])
    q = octet.quantize(traced(mlp), X, fast=True)
    assert sqnr(mlp(X), q(X)) > 30
    assert "The rewrite forget_activations changed the results" in q.report.notes[0]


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


@pytest.mark.parametrize("dense", [False, True])
def test_the_sources_table_stays_untouched_and_unshared(dense, tmp_path):
    tables = tf.lookup.experimental
    kinds = tf.int64, tf.float32, 0.0
    table = tables.DenseHashTable(*kinds, -1, -2) if dense else tables.MutableHashTable(*kinds)
    table.insert(np.int64([7]), [5.0])

    def count(key, x):
        table.insert(key, table.lookup(key) + 1)
        return table.lookup(key), mlp(x)

    function = traced(count, tf.TensorSpec([None], tf.int64), [None, 16])
    q = octet.quantize(function, [np.arange(32), X], fast=True)
    q.save(tmp_path / "model")
    for model in (q, octet.load(tmp_path / "model")):
        np.testing.assert_array_equal(model(np.int64([3, 7]), X[:2])[0], [1, 6])
    assert (table.size(), table.lookup(np.int64(7))) == (1, 5)


def test_one_query_broadcasts_against_many_items():
    def score(item, query):
        return tf.nn.relu(item @ FIRST + query @ FIRST[::-1]) @ SECOND

    q = octet.quantize(traced(score, [None, 16], [None, 16]), [X, X[::-1]], fast=True)
    for inputs in ((X, X[:1]), (X[:1], X)):
        assert sqnr(score(*map(tf.constant, inputs)), q(*inputs)) > 25


def test_long_sequences_are_calibrated_a_few_at_a_time():
    x = keras.Input((None, 8))
    model = keras.Model(x, layers.MultiHeadAttention(4, 2)(x, x))
    batches = prepare(model, [noise(8, 1100, 8), noise(8, 10, 8)]).batches
    assert [len(batch[0]) for batch in batches] == [3, 3, 2, 8]


def test_a_random_model_blames_no_rewrite_and_gets_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", octet.QuantizationWarning)
        q = octet.quantize(traced(lambda x: tf.nn.dropout(mlp(x), 0.5)), X, fast=True)
    assert "draws random numbers" in q.report.notes[0]


def test_a_comparison_at_the_end_leaves_the_layers_before_it_in_int8():
    image = keras.Input((8, 8, 4))
    x = layers.MaxPooling2D()(layers.Conv2D(8, 3, padding="same")(image))
    x = layers.AveragePooling2D(2)(x + layers.Conv2D(8, 3, padding="same")(x))
    q = octet.quantize(keras.Model(image, x > 0), noise(16, 8, 8, 4), fast=True)
    assert not any("Pool stays float" in note for note in q.report.notes)
    assert any(row.kind == "AvgPool" and row.int8 for row in q.report.rows)


def test_a_loaded_models_table_gets_back_what_calibration_removed(tmp_path):
    root = tf.Module()
    root.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    root.table.insert(np.arange(32), X[:, 0])

    def take(key, x):
        found = root.table.lookup(key)
        root.table.remove(key)
        return found, mlp(x)

    root.serve = traced(take, tf.TensorSpec([None], tf.int64), [None, 16])
    tf.saved_model.save(root, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    octet.quantize(loaded, [np.arange(32), X], fast=True)
    np.testing.assert_array_equal(loaded.serve(np.arange(32), X)[0], X[:, 0])
