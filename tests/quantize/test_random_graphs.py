"""Random graphs stay near float, and their reports are true. TF_OCTET_TEST_GRAPHS tries more."""

import math
import os
import warnings

import numpy as np
import pytest
import tensorflow as tf
from converting import convert, sqnr
from random_graphs import GuardedBuilder, marker_of, random_graph

import tf_octet as octet
from tf_octet.backend.lower import lower
from tf_octet.evaluate.fidelity import LIMIT_DB
from tf_octet.ir import execute


def seeds(count):
    return range(int(os.environ.get("TF_OCTET_TEST_GRAPHS", count)))


def worst_node(q, x):
    """The lowest SQNR of any one node, given the inputs that it gets in the int8 model."""
    tensors = [tensor for node in q.graph.nodes for tensor in node.outputs]
    values = dict(zip(tensors, execute.run(lower(q.graph, q.plan, tensors), [x]), strict=True))
    values[q.graph.inputs[0]] = tf.constant(x)
    ratios = []
    for node in q.plan.placement.int8:
        inputs = [values[t] if t in values else execute.known_value(t) for t in node.inputs]
        ratios.append(sqnr(node.compute(*inputs), [values[t] for t in node.outputs]))
    return min(ratios, default=math.inf)


@pytest.mark.parametrize("seed", seeds(30))
def test_random_graph(seed):
    function, x, expected = random_graph(seed)
    q = convert(function, x)
    assert sqnr(expected, q.simplified(x)) > 90
    # A wrong scale, zero point or channel order leaves less than 10 dB. Rounding leaves 30 to 40 at
    # a node, and less at the end, since products and differences of activations magnify it.
    assert worst_node(q, x) > 20
    assert sqnr(expected, q(x)) > 14


@pytest.mark.parametrize("seed", seeds(8))
def test_the_report_is_true_of_the_saved_model(seed, tmp_path):
    function, x, _ = random_graph(seed, GuardedBuilder)
    missing = np.random.default_rng([seed, 2]).random(x.shape) < 0.1
    marked, filled = (np.where(missing, np.float32(v), x) for v in (marker_of(seed), 0))
    data = marked if seed % 4 == 3 and np.isfinite(marked).all() else x
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", octet.QuantizationWarning)
        octet.quantize(function, data, fast=seed % 5 > 0).save(tmp_path / "model")
    q = octet.load(tmp_path / "model")

    def original(x):
        try:
            return function(tf.constant(x))
        except tf.errors.OpError:  # See `random_graph`.
            return GuardedBuilder(seed).build(tf.constant(x))

    truth = max(sqnr(original(data), q(data)), -LIMIT_DB)
    assert min(q.report.sqnr, 90) <= truth + 3  # Beyond that, both measure float32's own rounding.
    assert truth > 19.9 or octet.QuantizationWarning in (warning.category for warning in caught)
    if any("rewrit" in note or "random numbers" in note for note in q.report.notes):
        # Only a graph that turns on the last bits, such as `x >= 1 - (1 - x)`, may lose a rewrite.
        assert sqnr(original(x), original(x * np.float32(1 + 1e-6))) < 60

    def reads_markers_as_zero(model):
        return all(map(np.array_equal, *(model(each) for each in (marked, filled))))

    # TensorFlow's optimizer may reorder a sum around a huge marker, in the original too.
    assert reads_markers_as_zero(q) or not reads_markers_as_zero(original)
