"""Swish and GELU are approximated only where rounding hides it."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, SECOND, X, noise, sqnr, traced

import tf_octet as octet
from tf_octet.plan.choose import Planner

UNSEEN = noise(64, 16, seed=3)
TANH_GELU = functools.partial(tf.nn.gelu, approximate=True)


def activations(q):
    graph = q.signatures["serving_default"].graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return {n.attr["activation"].s.decode() for n in nodes if "activation" in n.attr} - {"none"}


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize(
    ("function", "form"),
    [(tf.nn.silu, "swish_fast"), (tf.nn.gelu, "gelu_fast"), (TANH_GELU, "gelu_fast")],
)
def test_a_result_that_is_rounded_gets_the_fast_form(function, form, by_row, monkeypatch):
    def row_scales(planner):
        return {n: n.rangeless_coding for n in planner.statistics.row_examples if by_row}

    monkeypatch.setattr(Planner, "_choose_row_scales", row_scales)
    model = traced(lambda x: function(3 * x @ FIRST) @ SECOND)
    q = octet.quantize(model, X, fast=True)
    assert activations(q) == {form}
    assert sqnr(model(UNSEEN), q(UNSEEN)) > 30


def test_small_values_keep_the_exact_form():
    """Far below zero, the fast form's error is as large as the values."""
    model = traced(lambda x: tf.nn.silu(x @ FIRST / 2 - 9) @ SECOND)
    q = octet.quantize(model, X)
    assert activations(q) == {"swish"}
    assert sqnr(model(UNSEEN), q(UNSEEN)) > 28


@pytest.mark.parametrize("reader", [lambda h: h, tf.cumsum], ids=["output", "float op"])
def test_a_result_that_is_seen_unrounded_keeps_the_exact_form(reader):
    def model(x):
        hidden = tf.nn.silu(3 * x @ FIRST)
        return hidden @ SECOND, reader(hidden)

    assert activations(octet.quantize(traced(model), X)) == {"swish"}


def test_without_data_the_form_is_exact():
    assert activations(octet.quantize(traced(lambda x: tf.nn.gelu(3 * x @ FIRST) @ SECOND))) == {
        "gelu"
    }


def test_another_signature_and_the_portable_form_follow(tmp_path):
    def body(x):
        return tf.nn.silu(3 * x @ FIRST) @ SECOND

    module = tf.Module()
    module.serve = traced(body)
    module.halves = traced(lambda a, b: body(tf.concat([a, b], 1)), (None, 8), (None, 8))
    q = octet.quantize(module, X)
    assert activations(q) == {"swish_fast"}
    np.testing.assert_array_equal(q.halves(UNSEEN[:, :8], UNSEEN[:, 8:]), q(UNSEEN))
    q.save(tmp_path, portable=True)
    assert sqnr(body(UNSEEN), tf.saved_model.load(tmp_path)(UNSEEN)) > 30


def test_a_rounding_that_the_model_was_trained_with_keeps_the_exact_form():
    """The model rounds too, so any error moves codes that would else be right."""

    def model(x):
        hidden = tf.quantization.fake_quant_with_min_max_args(tf.nn.silu(3 * x @ FIRST), -1, 30)
        return hidden @ SECOND

    assert activations(octet.quantize(traced(model), X)) == {"swish"}
