"""Any product with a constant side becomes a layer."""

import pytest
import tensorflow as tf
from converting import (
    convert,
    noise,
    simplified,
    sqnr,
    traced,
)


@pytest.mark.parametrize(
    ("equation", "x", "w"),
    [
        ("abc,cde->abde", (None, None, 8), (8, 3, 5)),
        ("abcd,cde->abe", (None, None, 3, 5), (3, 5, 8)),
        ("abc,dec->adbe", (None, None, 8), (3, 5, 8)),
        ("abc,bd->adc", (None, 8, None), (8, 5)),
        ("...c,dc->...d", (None, 2, None, 3, 8), (5, 8)),
        ("ab,b->a", (None, 8), (8,)),
        ("a,ab->b", (8,), (8, 5)),
        ("...bc,...cd->...bd", (None, None, 8), (1, 8, 5)),
        ("abhc,hcd->abhd", (None, None, 3, 8), (3, 8, 5)),
    ],
)
@pytest.mark.parametrize("constant_first", [False, True])
def test_an_einsum_with_a_constant_side_becomes_a_layer(equation, x, w, constant_first):
    terms, result = equation.split("->")
    order = slice(None, None, -1 if constant_first else 1)
    equation = ",".join(terms.split(",")[order]) + "->" + result
    function = traced(lambda v: tf.einsum(equation, *(v, noise(*w))[order]), x)
    kinds = simplified(function, noise(*(n or 4 + axis for axis, n in enumerate(x))))
    assert "Einsum" not in kinds
    assert kinds.count("Conv" if "h" in equation else "MatMul") == 1


@pytest.mark.parametrize(
    "product",
    [
        lambda x: tf.matmul(noise(5, 8), x),
        lambda x: tf.matmul(x, noise(8, 5), adjoint_a=True),
        lambda x: tf.matmul(noise(1, 8, 5), x, adjoint_a=True, adjoint_b=True),
        lambda x: tf.matmul(x[0], noise(5, 8), transpose_a=True, transpose_b=True),
        lambda x: tf.matmul(x, noise(2, 1, 8, 5)),
    ],
)
def test_a_matmul_with_a_constant_on_either_side_becomes_a_layer(product):
    data = noise(16, 8, 8)
    function = traced(product, (None, 8, 8))
    assert simplified(function, data[:3]).count("MatMul") == 1
    converted = convert(function, data)
    assert len(converted.plan.weights) == 1
    assert sqnr(function(data), converted(data)) > 30
