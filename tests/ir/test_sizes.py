"""A sum becomes a residual only where both sides must have one shape."""

import pytest
import tensorflow as tf
from converting import (
    FIRST,
    SECOND,
    X,
    noise,
    simplified,
    sqnr,
    traced,
)

import tf_octet as octet
from tf_octet.rewrite.prepare import prepare


def test_one_query_broadcasts_against_many_items():
    def score(item, query):
        return tf.nn.relu(item @ FIRST + query @ FIRST[::-1]) @ SECOND

    q = octet.quantize(traced(score, [None, 16], [None, 16]), [X, X[::-1]], fast=True)
    for inputs in ((X, X[:1]), (X[:1], X)):
        assert sqnr(score(*map(tf.constant, inputs)), q(*inputs)) > 25


def conv(x, stride=1, padding="SAME", seed=0):
    return tf.nn.conv2d(x, noise(3, 3, 4, 4, seed=seed) / 6, stride, padding)


def padded(x):
    return tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])


@pytest.mark.parametrize(
    ("other", "fused"),
    [
        (lambda x, y: conv(x, 2, seed=1), True),
        (lambda x, y: conv(padded(conv(x, seed=1)), 2, "VALID"), True),
        (lambda x, y: tf.nn.max_pool2d(x, 3, 2, "SAME"), True),
        (lambda x, y: x[:, ::2, ::2], True),
        # Each of these has the first branch's shape for some inputs, and broadcasts for others.
        (lambda x, y: conv(y, 2, seed=1), False),
        (lambda x, y: conv(x, 2, seed=1)[:8], False),
        (lambda x, y: conv(x[:, :4], 2, seed=1), False),
        (lambda x, y: tf.transpose(conv(x, 2, seed=1), (0, 2, 1, 3)), False),
        (lambda x, y: conv(conv(x, 2, seed=1), 2), False),
    ],
)
def test_free_sizes_are_equal_only_if_they_always_are(other, fused):
    shape = None, None, None, 4
    function = traced(lambda x, y: conv(x, 2) + other(x, y), shape, shape)
    nodes = prepare(function, None).graph.nodes
    assert any(node.kind == "Conv" and node.has_residual for node in nodes) == fused
    for side in (1, 2, 4):
        simplified(function, noise(2, side, side, 4), noise(1, 1, side, 4))


@pytest.mark.parametrize(
    ("cut", "shape"),
    [
        (lambda x, n: x[..., : n // 2 + 1], (None, None, 5)),
        (lambda x, n: x[..., n - 2 : 0 : -2], (None, None, 3)),
        (lambda x, n: x[:, :n], (None, None, 8)),
        (lambda x, n: x[..., : tf.shape(x)[1]], (None, None, None)),
        (lambda x, n: x[..., -2 * tf.shape(x)[1] :], (None, None, None)),
        (lambda x, n: x[..., : tf.shape(x)[1] // 2], (None, None, None)),
        (
            lambda x, n: tf.unstack(tf.reshape(x, (*tf.unstack(tf.shape(x))[:2], 2, -1)), axis=2)[
                1
            ],
            (None, None, 4),
        ),
    ],
)
def test_a_size_that_no_input_changes_is_static(cut, shape):
    def function(x):
        hidden = tf.reshape(x, (*tf.unstack(tf.shape(x))[:2], -1))
        return cut(hidden, tf.shape(hidden)[2])

    assert prepare(traced(function, (None, None, 2, 4)), None).graph.outputs[0].shape == shape


def test_a_branch_on_such_a_size_is_converted():
    def function(x):
        flat = tf.reshape(x, (tf.shape(x)[0], tf.shape(x)[1], -1))
        return tf.cond(
            tf.shape(flat)[2] > 1, lambda: tf.einsum("btc,cd->btd", flat, FIRST), lambda: flat
        )

    graph = prepare(traced(function, (None, None, 2, 8)), None).graph
    assert [node.kind for node in graph.all_nodes() if node.has_weights][-1] == "MatMul"
