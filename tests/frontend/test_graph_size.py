"""Protobuf's limit of 2 GB, scaled down."""

import numpy as np
import pytest
import tensorflow as tf
from converting import noise, sqnr

import tf_octet as octet
from tf_octet.backend import module
from tf_octet.frontend import graph_size

LIMIT = 100_000
IDS = np.arange(16, dtype=np.int32)


def function_of_ids(body):
    return tf.function(body, input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False)


def test_no_graph_ever_holds_the_weights(monkeypatch, tmp_path):
    values = noise(2000, 64)
    tables = [tf.Variable(values.astype(t)) for t in (np.float32, np.int32, np.int64, np.bool_)]
    weights = tf.Variable(noise(64, 2000, seed=1))
    model = function_of_ids(
        lambda i: sum(tf.cast(tf.gather(table, i), tf.float32) for table in tables) @ weights
    )
    sizes, create = [], tf.Operation.from_node_def

    def measure(node, *args, **kwargs):
        sizes.append(node.ByteSize())
        return create(node, *args, **kwargs)

    monkeypatch.setattr(tf.Operation, "from_node_def", measure)
    monkeypatch.setattr(module, "_MAX_CONSTANT_BYTES", 0)
    q = octet.quantize(model, IDS, fast=True, min_sqnr=20)
    q.save(tmp_path)
    assert q.report.int8_fraction == 1
    assert 0 < max(sizes) < LIMIT
    assert (tmp_path / "saved_model.pb").stat().st_size < LIMIT
    assert sqnr(model(IDS), octet.load(tmp_path)(IDS)) > 20


def with_text(ids):
    return tf.gather([f"{i:0100}" for i in range(1000)], ids)


def with_compiled_call(ids):
    @tf.function(jit_compile=True, autograph=False)
    def convolve(x):
        return tf.nn.conv3d(x, noise(1, 1, 1, 1, 25_000), [1] * 5, "SAME")

    return tf.cond(ids[0] > 0, lambda: convolve(tf.ones([1] * 5)), lambda: tf.zeros([1]))


@pytest.mark.parametrize("body", [with_text, with_compiled_call])
def test_what_must_stay_in_the_graph_is_refused_before_calibration(body, monkeypatch):
    monkeypatch.setattr(graph_size, "_MAX_BYTES", LIMIT)
    data = iter([IDS])
    with pytest.raises(ValueError, match=r"has 10\d,\d\d\d bytes.*2 GB"):
        octet.quantize(function_of_ids(body), data)
    assert next(data) is IDS
