"""`q.check` gives each tensor's share of clipped values."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import chain, noise, traced
from keras import layers

import tf_octet as octet

IMAGES = noise(32, 6, 6, 4)


def convolutions(activation):
    x = keras.Input(IMAGES.shape[1:], name="image")
    first = layers.Conv2D(8, 3, activation=activation, name="first")
    return chain(IMAGES.shape[1:], keras.Model(x, layers.Conv2D(4, 1)(first(x)), name="net"))


@pytest.fixture(scope="module")
def q():
    return octet.quantize(convolutions("relu").layers[0], IMAGES, fast=True)


def test_shares_are_near_zero_until_the_data_drifts(q):
    before, after = q.check(IMAGES), q.check(3 * IMAGES)
    assert list(before) == list(after) == ["image", "first"]
    assert max(before.values()) < 0.003
    assert min(after.values()) > 0.02


def test_a_share_counts_values_over_all_batches_up_to_the_limit(q):
    spoiled = np.zeros_like(IMAGES)
    spoiled[:8, 0, 0, 0], spoiled[8:16, 0, 0, 0] = 1e3, -1e3
    assert q.check(spoiled)["image"] == 16 / spoiled.size
    batches = iter(np.split(spoiled, 8))
    assert q.check(batches, max_samples=8)["image"] == 8 / spoiled[:8].size


def test_a_loaded_model_gives_the_same_shares_and_a_portable_one_refuses(q, tmp_path):
    q.save(tmp_path / "plugin")
    q.save(tmp_path / "portable", portable=True)
    assert octet.load(tmp_path / "plugin").check(2 * IMAGES) == q.check(2 * IMAGES)
    with pytest.raises(ValueError, match="portable"):
        octet.load(tmp_path / "portable").check(IMAGES)


@pytest.mark.parametrize("data", [[], noise(3, 5)])
def test_data_that_does_not_fit_is_refused(q, data):
    with pytest.raises(ValueError, match=r"no samples|empty|shape"):
        q.check(data)


@pytest.mark.parametrize("clamp", ["relu6", lambda x: keras.ops.clip(x, -2, 3), "tanh"])
def test_what_the_float_model_clamps_too_is_not_clipped(clamp):
    q = octet.quantize(convolutions(clamp), 10 * IMAGES, fast=True)
    image, first = q.check(30 * IMAGES).values()
    assert (image > 0.05, first) == (True, 0)


def test_checking_leaves_the_state_as_it_was():
    model, calls = convolutions("relu"), tf.Variable(0)
    function = traced(lambda x: (model(x), calls.assign_add(1)), (None, *IMAGES.shape[1:]))
    q = octet.quantize(function, IMAGES, fast=True)
    assert len(q.check(IMAGES)) == 2
    assert q(IMAGES)[1] == 1
