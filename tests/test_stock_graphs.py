"""Graphs that hold the broken stock ops run again after `replace_stock_ops`."""

import numpy as np
import pytest
import tensorflow as tf

import tf_octet as octet

X = np.array([[[[2, 3]], [[1, 0]]]], np.uint8)
WEIGHTS = np.array([[[[5, -5], [7, -7]]]], np.int8)
EXPECTED = [[[[20, 0]], [[5, 0]]]]


def old_network(x, weights):
    conv = tf.raw_ops.QuantizedConv2DAndRelu(
        input=tf.bitcast(x, tf.quint8),
        filter=tf.bitcast(weights, tf.qint8),
        min_input=0,
        max_input=255,
        min_filter=-128,
        max_filter=127,
        strides=[1, 1, 1, 1],
        padding="VALID",
    )

    @tf.function(autograph=False)
    def nested(sums):
        codes = tf.bitcast(tf.cast(tf.bitcast(sums, tf.int32), tf.uint8), tf.quint8)
        relu = tf.raw_ops.QuantizedReluX(
            features=codes, max_value=20, min_features=0, max_features=255
        )
        return tf.bitcast(relu.activations, tf.uint8)

    return tf.identity(nested(conv.output), name="y")


@pytest.fixture(scope="module")
def graph_def():
    with tf.Graph().as_default() as graph:
        old_network(tf.compat.v1.placeholder(tf.uint8, name="x"), WEIGHTS)
    return graph.as_graph_def()


def run(graph_def):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run("y:0", {"x:0": X}).tolist()


def test_graph_def(graph_def):
    before = str(graph_def)
    new = octet.replace_stock_ops(graph_def)
    assert run(new) == EXPECTED
    assert str(graph_def) == before
    with pytest.warns(UserWarning, match="found no stock"):
        assert octet.replace_stock_ops(new) == new


@pytest.mark.parametrize("name", ["old.pb", "old.pbtxt"])
def test_graph_file(graph_def, tmp_path, name):
    tf.io.write_graph(graph_def, str(tmp_path), name, as_text=name.endswith("txt"))
    octet.replace_stock_ops(tmp_path / name, tmp_path / "new.pb")
    assert run(tf.compat.v1.GraphDef.FromString((tmp_path / "new.pb").read_bytes())) == EXPECTED


def test_saved_model(tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS, trainable=False)
    module.run = tf.function(
        lambda x: {"y": old_network(x, module.weights)},
        input_signature=[tf.TensorSpec([None, None, None, 2], tf.uint8)],
        autograph=False,
    )
    old, new = tmp_path / "old", tmp_path / "new"
    tf.saved_model.save(module, str(old), {"serve": module.run})
    before = (old / "saved_model.pb").read_bytes()
    octet.replace_stock_ops(old, new)
    loaded = tf.saved_model.load(str(new))
    assert loaded.run(X)["y"].numpy().tolist() == EXPECTED
    assert loaded.signatures["serve"](x=tf.constant(X))["y"].numpy().tolist() == EXPECTED
    assert (old / "saved_model.pb").read_bytes() == before


def test_bad_requests_write_nothing(tmp_path):
    model, new, junk = tmp_path / "model", tmp_path / "new", tmp_path / "junk.pb"
    model.mkdir()
    for path in (model / "saved_model.pb", junk):
        path.write_bytes(b"\xff")
    for arguments, error, message in [
        ((model,), ValueError, "destination"),
        ((tf.compat.v1.GraphDef(), new), ValueError, "destination"),
        ((tf.Graph(), new), TypeError, "not Graph"),
        ((model, model), FileExistsError, "already exists"),
        ((model, model / "a" / "b"), ValueError, "inside"),
        ((tmp_path, new), FileNotFoundError, "not a SavedModel"),
        ((tmp_path / "missing", new), FileNotFoundError, "missing"),
        ((model / "saved_model.pb", new), ValueError, "pass its folder"),
        ((model, new), ValueError, "does not hold a SavedModel"),
        ((junk, new), ValueError, "does not hold a GraphDef"),
    ]:
        with pytest.raises(error, match=message):
            octet.replace_stock_ops(*arguments)
    assert len(list(tmp_path.rglob("*"))) == 3
