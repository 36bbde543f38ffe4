"""What a model offers beside one call on dense batches."""

import collections
import pickle
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, SECOND, X, chain, mlp, noise, sqnr, traced

import tf_octet as octet
from tf_octet.frontend.interface import Interface

L = keras.layers
TABLE = noise(300, 16)
BAGS = [list(range(i, i + 1 + i % 4)) for i in range(40)]


def reloaded(q):
    return pickle.loads(pickle.dumps(q))


class Summing(tf.Module):
    def __init__(self):
        self.kernel, self.total = tf.Variable(FIRST), tf.Variable(tf.zeros([1, 32]))

    @tf.function(input_signature=[tf.TensorSpec([None, 16])])
    def __call__(self, x):
        return self.total.assign_add(x @ self.kernel) + 0

    @tf.function
    def reset(self):
        self.total.assign(tf.zeros([1, 32]))

    @tf.function
    def initialize(self):
        self.kernel.assign(tf.ones([16, 32]))


def test_a_streaming_model_gets_one_sample_at_a_time_and_keeps_its_reset():
    q = reloaded(octet.quantize(Summing(), X))
    assert q.report.int8_fraction == 1
    assert q.report.sqnr > 30
    first, second = q(X[:1]), q(X[:1])
    np.testing.assert_allclose(second, 2 * first, 1e-6)
    q.reset()
    np.testing.assert_array_equal(q(X[:1]), first)
    assert any("'initialize' sets the weights" in note for note in q.report.notes)
    with pytest.raises(AttributeError, match="no attribute or exported method 'initialize'"):
        q.initialize()


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_a_stateful_keras_model_can_be_reset(library):
    k = pytest.importorskip(library)
    model = k.Sequential(
        [k.Input((1, 16), batch_size=1), k.layers.GRU(8, stateful=True), k.layers.Dense(8)]
    )
    q = octet.quantize(model, X[:4, None], fast=True)
    first, second = q(X[:1, None]), q(X[:1, None])
    q.reset_states()
    np.testing.assert_array_equal(q(X[:1, None]), first)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("needs_batch_size", [False, True])
def test_predict_keeps_its_preprocessing_and_decoding(needs_batch_size):
    class Detector(keras.Model):
        def predict_step(self, data):
            scores = super().predict_step(data)
            scores = tf.stack(tf.unstack(scores)) if needs_batch_size else scores
            return {"best": tf.reduce_max(scores, (1, 2))}

    image = keras.Input((8, 8, 3))
    model, x = Detector(image, L.Conv2D(8, 3)(image)), noise(16, 8, 8, 3)
    model.preprocessor = lambda raw: tf.image.resize(raw, (8, 8)) / 10
    q = reloaded(octet.quantize(model, x))
    raw = x[:, :5] * 10
    assert sqnr(model.predict_step(model.preprocessor(raw)), q.predict(raw)) > 30
    assert sqnr(model(x), q(x)) > 30


class Named(collections.OrderedDict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


def test_outputs_keep_their_attributes_and_the_length_stays_free():
    class Encoder(keras.Model):
        def call(self, inputs):
            hidden = tf.gather(TABLE, inputs["input_ids"])
            return Named(logits=hidden @ FIRST, hidden=hidden)

    model, ids = Encoder(), np.arange(240).reshape(40, 6)
    q = reloaded(octet.quantize(model, {"input_ids": ids}))
    outputs = q(input_ids=ids[:, :4])
    assert sqnr(TABLE[ids[:, :4]] @ FIRST, outputs.logits) > 30
    assert outputs[0] is outputs["logits"]
    np.testing.assert_array_equal(q.to_keras()({"input_ids": ids[:, :4]})["logits"], outputs.logits)


@pytest.mark.parametrize(
    "form", [tf.ragged.constant, list, lambda bags: [tf.ragged.constant(bags)]]
)
def test_a_ragged_input(form):
    spec = tf.RaggedTensorSpec([None, None], tf.int64)
    model = tf.function(
        lambda ids: mlp(tf.reduce_mean(tf.gather(TABLE, ids), 1)), input_signature=[spec]
    )
    q = reloaded(octet.quantize(model, form(BAGS)))
    ids = tf.ragged.constant(BAGS, tf.int64)
    assert q.report.int8_fraction == 1
    assert sqnr(model(ids), q(BAGS)) > 30
    served = q.signatures["serving_default"](ids=ids.values, ids_1=ids.row_splits)
    np.testing.assert_array_equal(served["output_0"], q(ids))
    assert max(q.check(ids).values(), default=0) < 0.05


def test_a_sparse_input_beside_a_dense_one():
    def model(counts, x):
        return mlp(tf.sparse.sparse_dense_matmul(counts, SECOND) + x)

    specs = [tf.SparseTensorSpec([None, 32]), tf.TensorSpec([None, 16])]
    counts = tf.sparse.from_dense(np.float32(noise(32, 32) > 1))
    q = reloaded(
        octet.quantize(tf.function(model, input_signature=specs), {"x": X, "counts": counts})
    )
    assert sqnr(model(counts, X), q(counts, X)) > 30
    with pytest.raises(ValueError, match="'counts' has shape"):
        q(tf.sparse.from_dense(X), X)


def test_arrays_of_different_lengths_are_for_the_model_to_judge():
    def model(values, lengths):
        return mlp(tf.reduce_sum(tf.RaggedTensor.from_row_lengths(values, lengths), 1))

    function, lengths = traced(model, (None, 16), tf.TensorSpec([None], tf.int64)), np.full(16, 2)
    assert sqnr(model(X, lengths), octet.quantize(function, [X, lengths])(X, lengths)) > 30
    with pytest.raises(ValueError, match="different numbers of samples"):
        octet.quantize(function, [X, lengths[:5]])


@pytest.mark.parametrize("with_data", [False, True])
def test_a_tied_table_is_stored_once(with_data):
    table = noise(2000, 64)

    def model(ids):
        return tf.matmul(tf.tanh(tf.gather(table, ids)) * 0.5, table, transpose_b=True)

    ids = np.arange(0, 2000, 5, np.int32).reshape(-1, 8)
    q = octet.quantize(
        traced(model, tf.TensorSpec([None, None], tf.int32)), ids if with_data else None
    )
    assert [v.shape for v in q.variables if v.dtype == tf.int8] == [(64, 2000)]
    assert sqnr(model(ids), q(ids)) > 30


def test_an_unzipped_keras_model(tmp_path):
    model = chain((16,), L.Dense(8))
    model.save(tmp_path / "model.keras")
    zipfile.ZipFile(tmp_path / "model.keras").extractall(tmp_path / "folder")
    assert sqnr(model(X), octet.quantize(tmp_path / "folder", X)(X)) > 30


@pytest.mark.parametrize(
    ("library", "suffix"), [("keras", ".keras"), ("keras", ".h5"), ("tf_keras", ".h5")]
)
@pytest.mark.parametrize("name", ["Doubler", "my_activation"])
def test_a_missing_custom_object_is_named_briefly(library, suffix, name, tmp_path):
    k = pytest.importorskip(library)

    class Doubler(k.layers.Layer):
        def call(self, x):
            return 2 * x

    def my_activation(x):
        return 2 * x

    custom = Doubler() if name == "Doubler" else k.layers.Dense(4, my_activation)
    k.Sequential([k.Input((16,)), custom, k.layers.Dense(8)]).save(tmp_path / f"model{suffix}")
    with pytest.raises(ValueError, match=f"custom object '{name}'.*--import") as refusal:
        octet.quantize(tmp_path / f"model{suffix}", X)
    assert len(str(refusal.value)) < 700


def test_arrays_give_what_tensors_give_however_they_are_passed():
    def model(x, ids, mask):
        return mlp(x + tf.gather(TABLE, ids) * tf.cast(mask, tf.float32)[:, None])

    specs = [tf.TensorSpec([None], tf.int32, "ids"), tf.TensorSpec([None], tf.bool, "mask")]
    x, ids, mask = X, np.arange(32, dtype=np.int32) * 9, np.arange(32) % 3 > 0
    function = traced(model, tf.TensorSpec([None, 16], name="x"), *specs)
    q = octet.quantize(function, [(x, ids, mask)], fast=True)
    expected = q(*map(tf.constant, (x, ids, mask)))
    for result in (
        q(x, ids, mask),
        q([x, ids, mask]),
        q({"mask": mask, "x": x, "ids": ids}),
        q(x, mask=mask, ids=ids),
        q(x, ids.astype(np.int64), mask * 256),
        q(x.astype(np.float64), ids.astype(">u2"), mask),
        q(x, ids.astype(np.float32), mask),
        q(np.asfortranarray(x), np.repeat(ids, 2)[::2], mask.tolist()),
    ):
        np.testing.assert_array_equal(result, expected)
    with pytest.raises(ValueError, match=r"'x' has shape \(None, 16\), not \(32, 8\)"):
        q(x[:, :8], ids, mask)


def named_spec(name):
    return tf.TensorSpec([None], name=name)


@pytest.mark.parametrize(
    "parameters",
    [
        {"a": named_spec("a")},
        {"x": [named_spec("b")]},
        {"x": {"b": named_spec("a")}},
        {"b": named_spec("b"), "a": named_spec("a")},
        {"x": (named_spec("b"), named_spec("a"))},
        {"x": {"b": named_spec("a"), "a": named_spec("b")}},
        {"x": {"a": [named_spec("a"), named_spec("c")], "b": named_spec("b")}},
        {"x": [named_spec("b"), named_spec("a")], "c": named_spec("c")},
        {"x": {"a": named_spec("b"), "b": named_spec("a")}, "c": named_spec("c")},
        {"x": [[named_spec("a")]]},
        {"a": named_spec("a"), "b": tf.RaggedTensorSpec([None, None])},
        {},
    ],
)
def test_arrays_and_tensors_reach_the_same_inputs_or_the_same_error(parameters):
    interface = Interface.create(parameters)

    def outcome(make, keys):
        value = {key: make(ord(key)) for key in keys} if keys else make(0)
        try:
            return tf.nest.map_structure(int, interface.values_of((value,), {}))
        except (TypeError, ValueError) as error:
            return str(error)

    for keys in ("", "a", "b", "ab", "ba", "ac", "cab"):
        assert outcome(np.array, keys) == outcome(tf.constant, keys)
