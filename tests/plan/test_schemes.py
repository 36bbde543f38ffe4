"""The stages ask a node's scheme, so a new one needs no branch in any of them."""

import numpy as np
import pytest
from converting import mlp, noise, sqnr, traced

from tf_octet.backend.lower import lower
from tf_octet.ir import execute
from tf_octet.ir.scheme import ACTIVATION_CODES, ROW_CODES, Coding, Scheme
from tf_octet.plan.choose import FULL, Planner
from tf_octet.rewrite.prepare import prepare


@pytest.mark.parametrize("inputs", [ACTIVATION_CODES, ROW_CODES], ids=["fixed", "dynamic"])
def test_each_bit_of_the_weights_gains_six_db(inputs):
    x = noise(128, 16)
    prepared = prepare(traced(mlp), x)
    planner, found = Planner(prepared.graph, prepared.batches, FULL), []
    for bits in (4, 6):
        coding = Coding(inputs, Scheme(bits, signed=True))
        plan = planner.plan(codings=dict.fromkeys(prepared.graph.nodes, coding))
        codes = np.concatenate([weights.codes.ravel() for weights in plan.weights.values()])
        assert (codes.max(), codes.min() >= -(2 ** (bits - 1))) == (2 ** (bits - 1) - 1, True)
        found.append(sqnr(mlp(x), execute.run(lower(prepared.graph, plan), [x])))
    assert found[1] - found[0] == pytest.approx(12, abs=2)
