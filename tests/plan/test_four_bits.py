"""4-bit weights: their levels, their stored form, and the layers that get them."""

import keras
import numpy as np
import pytest
from converting import X, functional, mlp, noise, sqnr, traced

import tf_octet as octet
from tf_octet.ir import blocks

L = keras.layers


@pytest.mark.parametrize("depth", [1, 31, 32, 70])
def test_fitted_weights_are_near_and_unpack_as_they_were(depth):
    matrix = (noise(depth, 50) * np.geomspace(0.5, 90, 50)).clip(-127, 127).astype(np.float32)
    weights, levels = blocks.fit(matrix)
    assert sqnr(matrix, weights) > 20
    stored = blocks.pack(weights, levels)
    assert stored.nbytes == blocks.stored_bytes(depth, 50)
    np.testing.assert_array_equal(blocks.unpack(stored, depth), weights.T)


def encoder():
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32")
    x = L.LayerNormalization()(L.Embedding(500, 64)(ids))
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 32)(x, x))
    return keras.Model(ids, x + L.Dense(64)(L.Dense(256, "gelu")(x)))


@pytest.mark.parametrize("with_data", [True, False])
def test_an_encoder_shrinks_and_reloads(with_data, tmp_path):
    model, ids = encoder(), np.random.default_rng(0).integers(0, 500, (32, 16), np.int32)
    q = octet.quantize(model, ids if with_data else None, weight_bits=4)
    assert sqnr(model(ids), q(ids)) > 18
    assert 4 in {row.weight_bits for row in q.report.layers}
    q.save(tmp_path / "plugin")
    q.save(tmp_path / "portable", portable=True)
    np.testing.assert_array_equal(octet.load(tmp_path / "plugin")(ids), q(ids))
    assert sqnr(q(ids), octet.load(tmp_path / "portable")(ids)) > 35


def test_the_layer_that_loses_most_keeps_eight_bits():
    def body(x):
        quiet = [L.Dense(64, name=f"quiet{i}")(L.Activation("tanh")(x + i)) for i in range(12)]
        return L.Dense(64, name="loud")(x) + 0.01 * L.Add()(quiet)

    q = octet.quantize(functional((64,), body), noise(128, 64), weight_bits=4)
    assert [row.name for row in q.report.layers if row.weight_bits == 8] == ["loud"]


def test_other_widths_are_refused():
    with pytest.raises(ValueError, match="weight_bits must be 8 or 4"):
        octet.quantize(traced(mlp), X, weight_bits=2)
