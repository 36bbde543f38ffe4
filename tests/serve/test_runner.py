"""The server's way to run a session gives what `Session.run` gives."""

import numpy as np
import pytest
import tensorflow as tf

from tf_octet.serve.runner import Runner

X = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def runner():
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, [None, 2], "x")
        tf.as_string(tf.reduce_sum(x, name="sum"), precision=0, name="text")
        return Runner(tf.compat.v1.Session())


def test_an_output_may_be_an_input_a_scalar_or_another_output(runner):
    results = runner.run({"x": "x:0", "a": "sum:0", "b": "sum:0", "text": "text:0"}, {"x:0": X})
    values = {key: array.tolist() for key, array in results.items()}
    assert values == {"x": X.tolist(), "a": 10, "b": 10, "text": b"10"}
    assert results["text"].dtype == object
    np.testing.assert_array_equal(runner.run({"x": "x:0"}, {"x:0": X})["x"], X)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [({"x:0": X[:, :1]}, "shape"), ({"x:0": X[0]}, "shape"), ({"": X}, "sparse")],
)
def test_what_does_not_fit_is_refused(runner, feeds, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        runner.run({"y": "sum:0"}, feeds)
