"""Conversion leaves the source's tables as they were, and shares none."""

import numpy as np
import pytest
import tensorflow as tf
from converting import (
    X,
    mlp,
    traced,
)

import tf_octet as octet


def new_table(dense):
    tables, kinds = tf.lookup.experimental, (tf.int64, tf.float32, 0.0)
    return tables.DenseHashTable(*kinds, -1, -2) if dense else tables.MutableHashTable(*kinds)


@pytest.mark.parametrize("dense", [False, True])
def test_the_sources_table_stays_untouched_and_unshared(dense, tmp_path):
    table = new_table(dense)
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


@pytest.mark.parametrize("dense", [False, True])
def test_a_loaded_models_table_is_copied_too(dense, tmp_path):
    root = tf.Module()
    root.table = new_table(dense)
    root.table.insert(np.arange(32), X[:, 0])

    def take(key, x):
        found = root.table.lookup(key)
        root.table.remove(key)
        return found, mlp(x)

    root.serve = traced(take, tf.TensorSpec([None], tf.int64), [None, 16])
    tf.saved_model.save(root, str(tmp_path / "float"))
    loaded, inputs = tf.saved_model.load(str(tmp_path / "float")), (np.arange(32), X)
    q = octet.quantize(loaded, list(inputs), fast=True)
    q.save(tmp_path / "int8")
    for model in (q, loaded.serve, octet.load(tmp_path / "int8")):
        np.testing.assert_array_equal(model(*inputs)[0], X[:, 0])
        assert not model(*inputs)[0].numpy().any()
