"""A call reads a large NumPy array in place when that is safe, and copies it otherwise."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from converting import X, chain, mlp, noise, traced
from keras import layers

import tf_octet as octet
from tf_octet.model import borrowing

SHAPE = (96, 96, 3)

pytestmark = pytest.mark.skipif(
    bool(tf.config.list_physical_devices("GPU")), reason="a host with a GPU always copies"
)


def placed(array, offset=4):
    """A copy that starts `offset` bytes past a cache line. Stock kernels would abort on 4."""
    room = np.empty(array.size + 16, np.float32)
    start = (-room.ctypes.data % 64 + offset) // 4
    result = room[start : start + array.size].reshape(array.shape)
    result[...] = array
    return result


@pytest.fixture
def lent(monkeypatch):
    """Whether each array that was offered could be lent."""
    calls, suits = [], borrowing.suits

    def spy(array):
        calls.append(suits(array))
        return calls[-1]

    monkeypatch.setattr(borrowing, "suits", spy)
    return calls


@pytest.mark.parametrize("shifts", [False, True])
def test_arrays_of_any_layout_give_the_tensors_result(lent, tmp_path, shifts):
    first = layers.Rescaling(2.0, -1.0) if shifts else layers.Identity()
    model = chain(SHAPE, first, layers.Conv2D(8, 3, activation="relu"), layers.Conv2D(4, 3))
    converted = octet.quantize(model, noise(2, *SHAPE), fast=True)
    converted.save(tmp_path / "model")
    x = placed(noise(2, *SHAPE, seed=1))
    read_only = x.copy()
    read_only.flags.writeable = False
    for q in (converted, octet.load(tmp_path / "model")):
        lent.clear()
        for array in (x, read_only, x[:, ::-1], np.asfortranarray(x)):
            np.testing.assert_array_equal(q(array), q(tf.constant(array)))
        assert lent == [True, False, False, False]

    references, first = sys.getrefcount(x), q(x)
    x *= 0.5
    np.testing.assert_array_equal(first, q(read_only))
    np.testing.assert_array_equal(q(x), q(tf.constant(x)))
    assert sys.getrefcount(x) <= references + 1  # A pool thread may be about to let go.


def test_an_asynchronous_call_has_read_its_array_when_it_returns(lent):
    model = chain(SHAPE, layers.Conv2D(8, 3, activation="relu"), layers.Conv2D(4, 3))
    q = octet.quantize(model, noise(2, *SHAPE), fast=True)
    x = noise(2, *SHAPE, seed=1)
    expected = q(tf.constant(x))
    with tf.experimental.async_scope():
        tf.linalg.expm(tf.eye(512))  # The call has to queue behind this.
        result = q(x)
        x[...] = 0
    np.testing.assert_array_equal(result, expected)
    assert lent == [True]


@pytest.mark.parametrize("other", [tf.identity, tf.sin])
def test_an_input_that_a_stock_op_reads_or_that_is_returned_is_copied(lent, other):
    model = chain(SHAPE, layers.Conv2D(8, 3, activation="relu"), layers.Conv2D(4, 3))
    function = tf.function(lambda x: (model(x), other(x)))
    x = placed(noise(1, *SHAPE))
    expected = other(tf.constant(x))
    _, result = octet.quantize(function, noise(2, *SHAPE), fast=True)(x)
    x[...] = 0
    np.testing.assert_array_equal(result, expected)
    assert lent == []


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_result_does_not_share_the_memory_of_an_aligned_array(inputs):
    """TensorFlow wraps such an array where it would copy any other."""
    function = traced(lambda *xs: (mlp(xs[0]), xs[-1]), *[(None, 16)] * inputs)
    q = octet.quantize(function, [(X,) * inputs], fast=True)
    x = placed(X, 0)
    _, result = q(*[x] * inputs)
    x[...] = 0
    np.testing.assert_array_equal(result, X)
