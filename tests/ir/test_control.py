"""Loops and branches hold graphs, which passes reach into and which save like any other."""

import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, SECOND, X, layer_norm, mlp, noise, repeat, sqnr, traced

import tf_octet as octet
from tf_octet.ir import execute
from tf_octet.ir.control import Control
from tf_octet.rewrite.prepare import prepare


def by_sign(x):
    return tf.cond(x[0, 0] > 0, lambda: mlp(x), lambda: tf.tanh(x))


def by_index(x):
    index = tf.shape(x)[0] - 2  # Past either end, it picks the last.
    return tf.switch_case(index, [lambda: x + 1, lambda: mlp(x), lambda: layer_norm(x)])


def growing(x):
    def step(rows):
        return [tf.concat([rows, mlp(rows[-1:])], 0)]

    return tf.while_loop(
        lambda rows: tf.shape(rows)[0] < 6, step, [x], [tf.TensorShape([None, 16])]
    )[0]


BODIES = {
    "while": lambda x: repeat(lambda y: layer_norm(mlp(y)), x, 3),
    "never entered": lambda x: repeat(mlp, x, tf.shape(x)[0] - 99),
    "growing": growing,
    "cond": by_sign,
    "case": by_index,
    "map": lambda x: tf.map_fn(lambda row: mlp(row[None])[0], x),
    "scan": lambda x: tf.scan(lambda state, row: tf.tanh(mlp(state[None])[0] + row), x),
    "nested": lambda x: repeat(lambda y: repeat(by_sign, y, 2) + x, x, 2),
}


@pytest.mark.parametrize("name", BODIES)
def test_the_rewritten_graph_keeps_its_function_eagerly_and_traced(name):
    function = traced(BODIES[name])
    graph = prepare(function, None).graph
    assert any(isinstance(node, Control) for node in graph.nodes)
    assert "MatMul" in [type(node).__name__ for node in graph.all_nodes()]
    as_function = execute.as_function(graph)
    for count, sign in ((1, 1), (2, -1), (3, 1), (9, -1)):
        x = tf.constant(sign * X[:count])
        assert sqnr(function(x), execute.run(graph, [x])) > 90
        assert sqnr(function(x), as_function(x)) > 90


def test_patterns_are_found_inside_a_loop():
    [loop] = [n for n in prepare(traced(BODIES["while"]), None).graph.nodes if n.graphs]
    kinds = [node.kind for node in loop.graphs[1].nodes if node.output.dtype.is_floating]
    assert kinds == ["MatMul", "MatMul", "LayerNorm"]


@pytest.mark.parametrize("portable", [False, True])
def test_layers_in_and_around_a_loop_are_int8_and_all_of_it_saves(portable, tmp_path):
    function = traced(lambda x: mlp(repeat(lambda y: layer_norm(by_index(y)), mlp(x), 2)))
    octet.quantize(function, X, fast=True).save(tmp_path, portable=portable)
    q = octet.load(tmp_path)
    assert [row.int8 for row in q.report.layers] == [True] * 6
    for x in (X, X[:3], X[:2]):
        assert 20 < sqnr(function(x), q(x)) < 60


def test_a_loop_reads_frozen_weights_and_writes_a_copy_of_its_counter():
    weights, calls = tf.Variable(FIRST @ SECOND), tf.Variable(0)

    def step(y):
        calls.assign_add(1)
        return tf.tanh(y @ weights)

    function = traced(lambda x: (repeat(step, mlp(x), 3), calls.read_value()))
    q = octet.quantize(function, X, fast=True)
    assert calls.numpy() == 0
    expected = function(X)[0]
    weights.assign(noise(16, 16))
    assert sqnr(expected, q(X)[0]) > 25
    assert (q(X)[1].numpy(), calls.numpy()) == (6, 3)


def test_an_assertion_in_a_loop_whose_result_is_unused_still_fires():
    def check(y):
        tf.debugging.assert_less(y, 50.0, "too large")
        return y

    def function(x):
        repeat(check, x, 1)
        return mlp(x)

    q = octet.quantize(traced(function), X, fast=True)
    assert sqnr(mlp(X), q(X)) > 30
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        q(np.full_like(X, 99))


def test_a_comparison_in_a_branch_sees_unrounded_values():
    def function(x):
        y = tf.reverse(x, [1])
        zeros = tf.cond(tf.size(y) > 0, lambda: tf.cast(y == 0.0, tf.float32), lambda: y)
        return mlp(y), zeros

    x = X.copy()
    x[0, :4] = 1e-4
    assert not octet.quantize(traced(function), x, fast=True)(x)[1].numpy().any()
