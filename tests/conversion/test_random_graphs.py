"""Random graphs convert and stay near float. TF_OCTET_TEST_GRAPHS=500 tries more of them."""

import os

import pytest
from converting import convert, sqnr
from random_graphs import random_graph


@pytest.mark.parametrize("seed", range(int(os.environ.get("TF_OCTET_TEST_GRAPHS", "36"))))
def test_random_graph(seed):
    function, x, expected = random_graph(seed)
    q = convert(function, x)
    assert sqnr(expected, q.simplified(x)) > 90
    # A dozen roundings leave about 28 dB, and products of activations have long tails that cost
    # more. A wrong scale, zero point or channel order leaves less than 10 dB.
    assert sqnr(expected, q(x)) > 20
