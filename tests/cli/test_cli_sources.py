"""The command line on TFRecord files, frozen graphs and custom layers."""

import io
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import X, chain, mlp, sqnr, traced
from PIL import Image

import tf_octet as octet
from tf_octet import cli


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_records(name, **columns):
    with tf.io.TFRecordWriter(name, "GZIP" if name.endswith(".gz") else "") as writer:
        for row in zip(*columns.values(), strict=True):
            features = {
                key: {"bytes_list": {"value": [v]}}
                if isinstance(v, bytes)
                else {"float_list": {"value": v}}
                for key, v in zip(columns, row, strict=True)
            }
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def quantize(command):
    assert cli.main(["quantize", *command.split(), "-o", "int8", "-q"]) == 0
    return octet.load("int8")


def export(function):
    root = tf.Module()
    root.serve = function
    tf.saved_model.save(root, "model", function)


@pytest.mark.parametrize("name", ["data.tfrecord", "train-00000-of-00002.gz"])
def test_features_fill_the_inputs_of_their_names(name):
    export(traced(lambda a, b: mlp(a + b), (None, 16), (None, 16)))
    write_records(name, a=X, b=X[::-1], label=X[:, :1])
    assert sqnr(mlp(X + X[::-1]), quantize(f"model --data {name}")(X, X[::-1])) > 30


def test_a_model_that_parses_gets_the_records():
    spec = {"a": tf.io.FixedLenFeature([16], tf.float32)}
    model = traced(
        lambda records: mlp(tf.io.parse_example(records, spec)["a"]),
        tf.TensorSpec([None], tf.string),
    )
    export(model)
    write_records("data.tfrecord", a=X)
    records = next(iter(tf.data.TFRecordDataset("data.tfrecord").batch(32)))
    assert sqnr(mlp(X), quantize("model --data data.tfrecord")(records)) > 30


def test_encoded_images_and_mistakes(capsys, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), np.uint8)
    files = [io.BytesIO() for _ in pixels]
    for image, file in zip(pixels, files, strict=True):
        Image.fromarray(image).save(file, "PNG")
    write_records(
        "data.tfrecord", jpeg=[f.getvalue() for f in files], label=X[:12, :1], id=[b"a"] * 12
    )
    (tmp_path / "cut.tfrecord").write_bytes((tmp_path / "data.tfrecord").read_bytes()[:-9])
    model = chain((6, 6, 3), keras.layers.Conv2D(8, 3))
    model.save("model.keras")
    q = quantize("model.keras --data data.tfrecord --key jpeg --normalize unit")
    assert sqnr(model(pixels / 255), q(pixels / 255)) > 30
    for options, cause in {
        "data.tfrecord": "Choose one with --key",
        "data.tfrecord --key label": "has 1 values",
        "data.tfrecord --key id": "not an image",
        "cut.tfrecord --key jpeg": "damaged",
    }.items():
        assert cli.main(["quantize", "model.keras", "-o", "other", "--data", *options.split()]) == 1
        assert cause in capsys.readouterr().err


def test_a_frozen_graph_with_named_tensors(capsys):
    with tf.Graph().as_default() as graph:
        tf.sigmoid(tf.identity(mlp(tf.compat.v1.placeholder(tf.float32, name="x")), "logits"))
    tf.io.write_graph(graph, ".", "model.pb", as_text=False)
    np.save("x.npy", X)
    assert sqnr(mlp(X), quantize("model.pb --data x.npy --inputs x --outputs logits")(X)) > 30
    assert cli.main(["compare", "model.pb", "int8", "--data", "x.npy", "--outputs", "logits"]) == 0


@pytest.mark.parametrize("name", ["my_layers", "my_layers.py"])
def test_custom_layers_are_imported(name, tmp_path, monkeypatch):
    source = (
        "import keras\nclass Tripler(keras.Layer):\n    def call(self, x):\n        return 3 * x\n"
    )
    (tmp_path / "my_layers.py").write_text(source)
    monkeypatch.delitem(sys.modules, "my_layers", raising=False)
    monkeypatch.delitem(keras.saving.get_custom_objects(), "Tripler", raising=False)
    layer = type("Tripler", (keras.Layer,), {"call": lambda self, x: 3 * x})()
    model = chain((16,), layer, keras.layers.Dense(8))
    model.save("model.keras")
    np.save("x.npy", X)
    assert cli.main(["quantize", "model.keras", "--data", "x.npy", "-o", "int8"]) == 1
    assert sqnr(model(X), quantize(f"model.keras --data x.npy --import {name}")(X)) > 30
