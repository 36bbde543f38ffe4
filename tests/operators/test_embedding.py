"""Embedding tables."""

import keras
import numpy as np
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

WIDTH, WORDS = 32, 200


def test_an_embedding_has_a_scale_for_each_row(tmp_path):
    table = noise(2000, 64) * np.geomspace(1e-4, 1e2, 2000, dtype="f4")[:, None]
    table[7] = 0
    function = traced(lambda ids: tf.gather(table, ids), tf.TensorSpec([None], tf.int64))
    q = octet.quantize(function)
    found = q(np.arange(2000)).numpy()
    assert (np.abs(found - table).max(1) <= np.abs(table).max(1) / 250).all()
    q.save(tmp_path)
    assert sum(f.stat().st_size for f in tmp_path.rglob("*")) < 0.35 * table.nbytes
    with pytest.raises(tf.errors.InvalidArgumentError, match="2000"), tf.device("CPU"):
        q([2000])


def test_ids_outside_the_table_fare_as_in_the_float_model():
    ids = keras.Input((None,), dtype="int32")
    model = seeded(keras.Model(ids, L.Embedding(WORDS, WIDTH)(ids)))
    data = np.arange(-12, 12).reshape(8, 3)  # Keras counts negative ones from the end.
    q = octet.quantize(model, data, fast=True)
    assert q.report.layers[0].int8
    assert sqnr(model(data), q(data)) > 35
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"), tf.device("CPU"):
        q([[-WORDS - 1]])
