"""An int8 model behaves like other Python objects."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf
from converting import noise

import tf_octet as octet

WEIGHTS, X = noise(16, 16), noise(8, 16, seed=1)


class Model(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[tf.TensorSpec([None, 16])])
    def __call__(self, x):
        return x @ self.weights + tf.sin(x)


@pytest.fixture(scope="module")
def q():
    return octet.quantize(Model(), X, fast=True)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda q: pickle.loads(pickle.dumps(q))])
def test_a_copy_is_a_whole_model(q, clone):
    other = clone(clone(q))
    np.testing.assert_array_equal(other.to_keras()(X), q(X))
    assert str(other.report) == str(q.report)


def test_a_gradient_through_it_is_an_error(q):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = q(x)
    with pytest.raises(LookupError, match="no gradient"):
        tape.gradient(y, x)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_what_follows_it_can_be_trained(q, wrap):
    head = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        y = wrap(lambda x: tf.reduce_sum(q(x) * head))(tf.constant(X))
    np.testing.assert_allclose(tape.gradient(y, head), np.sum(q(X)), rtol=1e-5)


def test_a_signature_gives_no_partial_gradient(q):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        [y] = q.signatures["serving_default"](x=x).values()
    assert not np.any(tape.gradient(y, x, unconnected_gradients="zero"))


@pytest.mark.parametrize("name", ["run[1]", "what?", "a*b"])
def test_paths_are_not_patterns_and_a_tilde_is_home(q, name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    tf.saved_model.save(Model(), str(tmp_path / name / "float"))
    octet.quantize(f"~/{name}/float", X, fast=True).save(f"~/{name}/int8")
    q.report.write_json(f"~/{name}/report.json")
    assert {path.name for path in (tmp_path / name).iterdir()} == {"float", "int8", "report.json"}
    np.testing.assert_array_equal(octet.load(f"~/{name}/int8")(X), q(X))
