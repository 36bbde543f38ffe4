"""Random graphs convert and stay near float. TF_OCTET_TEST_GRAPHS=500 tries more of them."""

import math
import os

import pytest
import tensorflow as tf
from converting import convert, sqnr
from random_graphs import random_graph

from tf_octet.backend.lower import lower
from tf_octet.ir import execute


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


@pytest.mark.parametrize("seed", range(int(os.environ.get("TF_OCTET_TEST_GRAPHS", "30"))))
def test_random_graph(seed):
    function, x, expected = random_graph(seed)
    q = convert(function, x)
    assert sqnr(expected, q.simplified(x)) > 90
    # A wrong scale, zero point or channel order leaves less than 10 dB. Rounding leaves 30 to 40 at
    # a node, and less at the end, since products and differences of activations magnify it.
    assert worst_node(q, x) > 20
    assert sqnr(expected, q(x)) > 14
