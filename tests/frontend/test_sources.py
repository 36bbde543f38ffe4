"""Every kind of float model converts, and keeps its way of being called."""

import gc
import shutil
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import chain, convert, noise, seeded, sqnr
from keras import layers as L

import tf_octet as octet

KERAS_2 = Path(__file__).parent / "keras2"
# A few roundings to 8 bits, at about 40 dB each.
CLOSE_DB = 26
X = noise(16, 6, 6, 3)


def small_net():
    layers = [L.Conv2D(8, 3, name="conv"), L.BatchNormalization(name="norm"), L.ReLU(name="act")]
    return chain(X.shape[1:], *layers, L.Flatten(), L.Dense(4, name="head"))


def names(q):
    return [node.name for node in q.plan.weights]


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.conv = L.Conv2D(8, 3, name="conv")

    def call(self, x, training=False):
        return self.conv(x)


def test_a_nested_model_is_named_by_its_layers():
    layers = [L.Conv2D(8, 3, name="conv"), L.Conv2D(8, 1, name="conv_1")]
    backbone, x = keras.Sequential(layers, name="backbone"), keras.Input(X.shape[1:])
    model = seeded(keras.Model(x, L.Dense(4, name="<b>head 1")(backbone(x))))
    q = convert(model, X)
    assert names(q) == ["backbone/conv", "backbone/conv_1", "<b>head 1"]
    assert model.layers[-1].name == "<b>head 1"
    assert sqnr(model(X), q(X)) > CLOSE_DB


def test_a_subclassed_model_takes_its_inputs_from_the_data_and_keeps_sizes_free():
    model, other = Subclassed(), noise(2, 9, 7, 3)
    model(X)
    q = convert(model, ((x, 0) for x in np.split(X.astype(np.float64), 4)))
    assert names(q) == ["conv"]
    assert sqnr(model(other), q(other)) > CLOSE_DB


@pytest.mark.parametrize("form", [tuple, list, lambda pair: [(pair, np.zeros(16))]])
def test_a_subclassed_model_with_a_pair_of_inputs(form):
    class Pair(Subclassed):
        def call(self, inputs):
            return self.conv(inputs[0] - 0.1 * inputs[1])

    model, pair = Pair(), (X, 10 * X[::-1])
    assert sqnr(model(pair), convert(model, form(pair))(*pair)) > CLOSE_DB


def test_a_model_that_needs_its_sizes_gets_them():
    weights = noise(6 * 6 * 3, 4)
    model = tf.function(lambda x: tf.reshape(x, [-1, x.shape[1] * x.shape[2] * 3]) @ weights)
    assert sqnr(model(X), convert(model, X)(X)) > CLOSE_DB


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "saved"])
def test_a_file_converts_like_the_model_in_it(name, tmp_path):
    model = small_net()
    model.export(tmp_path / name, verbose=False) if name == "saved" else model.save(tmp_path / name)
    q = convert(tmp_path / name, X)
    assert names(q) == ["conv", "head"]
    np.testing.assert_array_equal(q(X)[0], convert(model, X)(X)[0])


@pytest.mark.parametrize("name", ["model.h5", "saved_model.zip"])
def test_files_of_keras_2(name, tmp_path):
    path, expected = KERAS_2 / name, np.load(KERAS_2 / "expected.npz")
    if path.suffix == ".zip":
        shutil.unpack_archive(path, path := tmp_path)
    q = convert(path, expected["x"])
    assert names(q)[:3] == ["backbone/stem", "depthwise", "separable"]
    assert sqnr(expected["y"], q.simplified(expected["x"])) > 90
    assert sqnr(expected["y"], q(expected["x"])) > CLOSE_DB


def test_loading_runs_no_code_from_a_file(tmp_path):
    chain((4,), L.Lambda(lambda x: x), L.Dense(4)).save(tmp_path / "new.keras")
    with pytest.raises(ValueError, match="has a Lambda layer"):
        octet.quantize(tmp_path / "new.keras", noise(4, 4))
    with h5py.File(shutil.copy(KERAS_2 / "model.h5", tmp_path / "old.h5"), "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace("Dropout", "Lambda")
    with pytest.raises(ValueError, match="run code from the file"):
        octet.quantize(tmp_path / "old.h5", noise(4, 4))


def test_what_is_not_a_model_is_refused_by_name(tmp_path):
    (tmp_path / "cut.keras").write_bytes(b"PK")
    small_net().save_weights(tmp_path / "only.weights.h5")
    for source, error, text in [
        (tmp_path / "missing", FileNotFoundError, "no model at"),
        (tmp_path, ValueError, "not a .keras file"),
        (tmp_path / "cut.keras", ValueError, "damaged"),
        (tmp_path / "only.weights.h5", ValueError, "weights without a model"),
        (X, TypeError, "this ndarray"),
    ]:
        with pytest.raises(error, match=text):
            octet.quantize(source, X)


def test_a_concrete_function_keeps_its_parameters():
    weights = tf.Variable(noise(3, 5))

    @tf.function
    def model(z, a, flip=False):
        return {"sum": (z + a) @ weights, "more": (None, -z if flip else z)}

    spec = tf.TensorSpec([None, 3])
    z, a = noise(16, 3), 9 * noise(16, 3, seed=1)
    q = octet.quantize(model.get_concrete_function(spec, spec, True), {"a": a, "z": z}, fast=True)
    assert q.report.int8_fraction == 1
    for result in (q(z, a), q(a=a, z=z), q(z, a=a), q({"z": z, "a": a}), q([z, a])):
        assert sqnr(model(z, a)["sum"], result["sum"]) > CLOSE_DB
        assert result["more"][0] is None
        np.testing.assert_array_equal(result["more"][1], -z)


def test_inputs_follow_their_declared_order_or_their_names():
    inputs = [keras.Input((6,), name="z"), keras.Input((6,), name="a")]
    outputs = {key: L.Dense(4)(inputs[i % 2]) for i, key in enumerate("cba")}
    model, z, a = seeded(keras.Model(inputs, outputs)), noise(16, 6), 100 * noise(16, 6, seed=1)
    q = octet.quantize(model, [z, a], fast=True)
    served = q.signatures["serving_default"](z=tf.constant(z), a=tf.constant(a))
    for result in (q([z, a]), q({"a": a, "z": z.astype(np.float64)}, training=False), served):
        assert set(result) == set("abc")
        assert sqnr(model([z, a]), result) > CLOSE_DB
    np.testing.assert_array_equal(convert(model, {"a": a, "z": z})(z, a)[0], q([z, a])["a"])
    with pytest.raises(ValueError, match="'a' is missing"):
        octet.quantize(model, {"z": z, "b": a})
    for bad, error, text in [
        ({"z": z}, ValueError, r"\['z', 'a'\]"),
        (z, ValueError, "2 inputs"),
        ([z, a[:, :5]], ValueError, r"'a' has shape \(None, 6\), not \(16, 5\)"),
        ([z, np.array([["text"] * 6])], TypeError, "'a' is float32, not string"),
    ]:
        with pytest.raises(error, match=text):
            q(bad)


class Service(tf.Module):
    """Four signatures: two heads on one input, raw pixels, and layers of their own."""

    def __init__(self):
        self.body = tf.Variable(noise(3, 3, 3, 32), name="body/kernel")
        self.heads = [tf.Variable(noise(32, 5, seed=i), name=f"head{i}/kernel") for i in range(3)]

    def features(self, x):
        return tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(x, self.body, 1, "SAME")), (1, 2))

    def signatures_(self):
        image, code = (
            tf.TensorSpec([None, None, None, 3], name="image/rgb-0"),
            tf.TensorSpec([None, 32]),
        )
        functions = {
            "classify": (lambda x: {"z": self.features(x) @ self.heads[0], "a": x}, image),
            "locate": (lambda x: {"box": self.features(x) @ self.heads[1]}, image),
            "raw": (lambda x: {"z": self.features(x / 50 - 2) @ self.heads[0]}, image),
            "decode": (lambda code: {"y": code @ self.heads[2]}, code),
        }
        return {k: tf.function(f).get_concrete_function(spec) for k, (f, spec) in functions.items()}


def test_all_signatures_survive_and_share_their_weights(tmp_path):
    service = Service()
    tf.saved_model.save(service, tmp_path / "float", service.signatures_())
    octet.quantize(tmp_path / "float", X, fast=True).save(tmp_path / "int8")
    source, q = tf.saved_model.load(tmp_path / "float"), octet.load(tmp_path / "int8")
    assert set(q.signatures) == set(source.signatures)
    inputs = {"classify": X, "locate": X, "raw": (X + 2) * 50, "decode": noise(4, 32)}
    for key, x in inputs.items():
        old, new = source.signatures[key], q.signatures[key]
        assert new.structured_input_signature == old.structured_input_signature
        assert new.structured_outputs == old.structured_outputs
        assert sqnr(old(tf.constant(x)), new(tf.constant(x))) > CLOSE_DB
    assert [(v.dtype.name, *v.shape) for v in q.variables] == [
        ("int8", 32, 5),
        ("int8", 3, 3, 3, 32),
    ]
    saved = b"".join(p.read_bytes() for p in (tmp_path / "int8").rglob("*") if p.is_file())
    assert saved.count(q.variables[1].numpy().tobytes()) == 1
    assert service.body.numpy().tobytes() not in saved
    assert any("'decode'" in note and "stay float" in note for note in q.report.notes)


class TextModel(tf.Module):
    """A table with its file, an embedding, a counter and a ragged result."""

    def __init__(self, vocabulary):
        lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(lines, 0)
        self.embedding, self.weights = tf.Variable(noise(3, 16)), tf.Variable(noise(16, 4))
        self.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def __call__(self, words):
        self.calls.assign_add(1)
        y = tf.gather(self.embedding, self.table.lookup(words)) @ self.weights
        return y, self.calls + 0, tf.strings.bytes_split(words)


@pytest.mark.parametrize("from_disk", [False, True])
def test_tables_assets_and_state_outlive_their_source(from_disk, tmp_path):
    source, words = tmp_path / "source", np.array(["one", "two", "three"])
    source.mkdir()
    (source / "words.txt").write_text("one\ntwo\nthree\n")
    model = TextModel(source / "words.txt")
    expected = model(words)[0]
    tf.saved_model.save(model, source / "saved")
    q = octet.quantize(source / "saved" if from_disk else model, words, fast=True)
    assert model.calls == 1
    del model
    gc.collect()
    q.save(tmp_path / "int8")
    shutil.rmtree(source)
    for converted in (q, octet.load(tmp_path / "int8")):
        y, calls, letters = converted(words)
        assert sqnr(expected, y) > CLOSE_DB
        assert (calls, converted(words)[1]) == (2, 3)
        assert letters.row_lengths().numpy().tolist() == [3, 3, 5]


def test_a_branch_that_calibration_never_takes_is_frozen_and_listed():
    first, rare = tf.Variable(noise(6, 8)), tf.Variable(noise(8, 8))

    @tf.function(input_signature=[tf.TensorSpec([None, 6]), tf.TensorSpec([], tf.bool)])
    def model(x, flag):
        tf.debugging.assert_less(x, 100.0, "too large")
        y = x @ first
        return tf.cond(flag, lambda: y @ rare, lambda: y)

    x = noise(16, 6)
    q = octet.quantize(model, [x, np.array(False)], fast=True)
    expected = model(x, True)
    rare.assign(tf.zeros_like(rare))
    assert sqnr(expected, q(x, True)) > CLOSE_DB
    _, unreached = q.report.layers
    assert (unreached.row_scales, unreached.multiply_adds, unreached.own_sqnr) == (True, 0, None)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        q(x + 200, False)


@pytest.mark.parametrize(
    ("pattern", "int8"),
    [
        ("conv", ["head"]),
        ("h*", ["conv"]),
        ("Dense", ["conv"]),
        ("Conv2D", ["head"]),
        ("MatMul", ["conv"]),
        ("Relu", ["conv", "head"]),
    ],
)
def test_keep_float(pattern, int8):
    model = small_net()
    q = convert(model, X, keep_float=[pattern])
    assert names(q) == int8
    assert f"keep_float={pattern!r}" in q.plan.placement.reasons.values()
    assert sqnr(model(X), q(X)) > CLOSE_DB


def test_a_pattern_that_matches_nothing_lists_near_matches():
    with pytest.raises(ValueError, match=r"'haed' matches no .* Nearest: 'head'"):
        octet.quantize(small_net(), X, keep_float="haed")


def test_endless_data_stops_at_the_limit():
    drawn = []

    def endless():
        while True:
            drawn.append(1)
            yield X[:2]

    octet.quantize(small_net(), endless(), max_samples=6, fast=True)
    assert len(drawn) == 3


def test_a_grouped_convolution_runs_in_float_without_xla():
    model = chain(
        X.shape[1:], L.Conv2D(6, 3, groups=3), L.Conv2D(8, 3, groups=2, activation="relu")
    )
    q = octet.quantize(model, X, keep_float="*", fast=True)
    assert q.report.int8_fraction == 0
    assert sqnr(model(X), q(X)) > 90
