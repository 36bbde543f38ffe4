"""Kernels that are computed in the call become constants, and real state does not."""

import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, X, noise, sqnr

import tf_octet as octet

MASK = np.float32(noise(16, 32, seed=3) > 0)


class Net(tf.Module):
    def __init__(self, kernel, ready=True):
        self.kernel = kernel
        self.v, self.gain = tf.Variable(FIRST), tf.Variable(2.0)
        self.ready = tf.Variable(ready)

    @tf.function(input_signature=[tf.TensorSpec([None, 16])], autograph=False)
    def __call__(self, x):
        return x @ self.kernel(self, x)


def pruned(net, x):
    return net.v.assign(net.v * MASK) + 0


def weight_norm(net, x):
    def initialize():
        net.ready.assign(True)
        return net.gain.assign(tf.reduce_max(x)) + 0

    return tf.nn.l2_normalize(net.v, 0) * tf.cond(net.ready, net.gain.read_value, initialize)


def decaying(net, x):
    return net.v.assign(net.v * 0.5) + 0


def pruned_afterwards(net, x):
    before = net.v + 0
    net.v.assign(before * MASK)
    return before


def pruned_sometimes(net, x):
    tf.cond(x[0, 0] > 9, lambda: net.v.assign(net.v * MASK) + 0, lambda: net.v + 0)
    return net.v + 0


@pytest.mark.parametrize(
    ("kernel", "ready", "constant"),
    [
        (pruned, True, True),
        (weight_norm, True, True),
        (weight_norm, False, False),
        (decaying, True, False),
        (pruned_afterwards, True, False),
        (pruned_sometimes, True, False),
    ],
)
def test_a_written_variable_is_constant_only_if_no_call_can_tell(kernel, ready, constant):
    net = Net(kernel, ready)
    q = octet.quantize(net, X)
    np.testing.assert_array_equal(net.v, FIRST)
    assert q.report.int8_fraction == constant
    assert bool(q.variables) != constant
    for x in (X, X[::-1], X * 0.5):
        assert sqnr(net(x), q(x)) > 30


def test_a_low_rank_adapter_joins_its_kernel():
    kernel, down, up = map(tf.Variable, (noise(128, 128), noise(128, 2), noise(2, 128)))
    q = octet.quantize(tf.function(lambda x: x @ (kernel + down @ up)), noise(32, 128))
    assert [row.int8 for row in q.report.layers] == [True]
