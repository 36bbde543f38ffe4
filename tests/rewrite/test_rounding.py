"""Models that round by themselves: after quantization-aware training, or Keras's own `quantize`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import chain, noise, sqnr, traced

import tf_octet as octet
from tf_octet.backend.lower import lower
from tf_octet.ir.scheme import WEIGHT_CODES
from tf_octet.plan.without_data import plan_without_data
from tf_octet.rewrite.prepare import prepare

L = keras.layers
Q = tf.quantization
X = noise(16, 8, 8, 4)
KERNELS = [noise(3, 3, 4, 8) / 6, noise(3, 3, 8, 8, seed=1) / 8]
ROUNDERS = {
    "args": Q.fake_quant_with_min_max_args,
    "vars": Q.fake_quant_with_min_max_vars,
    "4 bits": lambda x, low, high: Q.fake_quant_with_min_max_vars(
        x, low, high, 4 if low >= 0 else 8
    ),
    "narrow": lambda x, low, high: Q.fake_quant_with_min_max_vars(x, low, high, narrow_range=True),
    "round trip": lambda x, low, high: Q.quantize_and_dequantize_v2(
        x, low, high, low < 0, range_given=True
    ),
}


def trained(rounded):
    def model(x):
        x = rounded(x, -3.0, 3.3)
        for kernel in KERNELS:
            top = np.abs(kernel).max()
            weights = Q.fake_quant_with_min_max_args(kernel, -top, top, narrow_range=True)
            x = rounded(tf.nn.relu(tf.nn.conv2d(x, weights, 1, "SAME") + 0.1), 0.0, 3.0)
            x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        return x

    return traced(model, (None, 8, 8, 4))


@pytest.mark.parametrize("rounder", ROUNDERS)
@pytest.mark.parametrize("data", [None, X], ids=["no data", "data"])
def test_learnt_ranges_and_weights_give_the_trained_codes(rounder, data):
    model = trained(ROUNDERS[rounder])
    q = octet.quantize(model, data)
    assert q.report.int8_fraction == 1
    assert np.isclose(model(X), q(X), atol=1e-5).mean() > 0.99
    assert not any("left out" in note for note in q.report.notes)


def test_the_ops_go():
    graph = prepare(trained(ROUNDERS["vars"]), None).graph
    kinds = [node.kind for node in lower(graph, plan_without_data(graph)).nodes]
    assert kinds[:4] == ["Quantize", "Conv", "MaxPool", "Conv"]
    assert set(kinds[4:]) <= {"MaxPool", "Dequantize"}


def test_without_data_a_layer_with_no_learnt_range_stays_float():
    def model(x):
        pooled = tf.nn.avg_pool2d(Q.fake_quant_with_min_max_args(x, -4, 4), 2, 2, "SAME")
        return tf.nn.conv2d(
            tf.nn.relu(tf.nn.conv2d(pooled, KERNELS[0], 1, "SAME")), KERNELS[1], 1, "SAME"
        )

    q = octet.quantize(traced(model, (None, 8, 8, 4)))
    assert [row.int8 for row in q.report.layers] == [True, False]
    assert sqnr(model(X), q(X)) > 30


def test_only_a_column_on_a_grid_keeps_its_scale():
    codes = np.random.default_rng(0).integers(-50, 51, (100, 1))
    matrix = np.hstack([codes * 0.01, noise(100, 1)]).astype(np.float32)
    scales = WEIGHT_CODES.scales_on_grid(matrix)
    errors = np.abs(WEIGHT_CODES.round(matrix / scales) * scales - matrix).max(0)
    assert errors[0] < 1e-6
    assert scales[0, 1] == WEIGHT_CODES.scales(matrix)[0, 1]


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_layers_that_keras_quantized(mode):
    ids = np.random.default_rng(0).integers(0, 300, (32, 5))
    model = chain(
        (5,),
        L.Embedding(300, 32),
        L.EinsumDense("abc,cde->abde", (5, 4, 8)),
        L.Flatten(),
        L.Dense(24),
    )
    model.quantize(mode)
    q = octet.quantize(model, ids)
    assert q.report.int8_fraction == 1
    assert sqnr(model(ids), q(ids)) > 30
    assert not any("left out" in note for note in q.report.notes)
