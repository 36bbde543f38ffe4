"""The statistics that plans are chosen from."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from converting import noise

from tf_octet.calibrate import samples
from tf_octet.calibrate.gradients import send_back
from tf_octet.calibrate.moments import LayerInputs
from tf_octet.calibrate.peaks import ROWS, Peaks, outlier_row
from tf_octet.calibrate.sensitivity import probes
from tf_octet.evaluate.fidelity import Sqnr
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.operators import Activation, Conv, Depthwise, MatMul, Window
from tf_octet.rewrite.prepare import prepare


def layer(kind, shape, **fields):
    return kind(name="layer", inputs=[], outputs=[], weights=noise(*shape, seed=1), **fields)


LAYERS = [
    (layer(MatMul, (7, 3)), (8, 5, 7)),
    (layer(Conv, (3, 2, 4, 5), window=Window((2, 1), padding="SAME")), (8, 6, 5, 4)),
    (layer(Conv, (3, 3, 2, 6), window=Window(dilations=(2, 1)), groups=3), (8, 7, 5, 6)),
    (
        layer(Conv, (3, 3, 3, 2), window=Window((1, 2), (1, 1), "EXPLICIT", (2, 0, 1, 3))),
        (8, 4, 4, 3),
    ),
    (layer(Depthwise, (5, 5, 3, 2), window=Window((2, 2), padding="SAME")), (8, 4, 7, 3)),
    (layer(Conv, (3, 3, 2, 2), window=Window(dilations=(2, 2), padding="SAME")), (8, 6, 6, 2)),
    (layer(Conv, (2, 2, 2, 4), window=Window(), groups=2), (8, 4, 4, 4)),
    (
        layer(Depthwise, (3, 3, 2, 1), window=Window((1, 1), (2, 2), "EXPLICIT", (1, 2, 0, 1))),
        (8, 6, 6, 2),
    ),
]


@pytest.mark.parametrize(("node", "shape"), LAYERS)
def test_moments_give_the_mean_and_variance_of_each_output(node, shape):
    x = noise(*shape) + 1
    y = node.linear(tf.constant(x), node.weights).numpy()
    inputs = LayerInputs(node, patches_per_sample=1000, covariance=True)
    for first in (0, 4):
        inputs.add(x[first : first + 4], (4, *y.shape[1:]), first, 4)
    weights = inputs.blocks.of_weights(node.weights)
    np.testing.assert_array_equal(inputs.blocks.to_weights(weights), node.weights)
    for moments, rows in ((inputs.fitting.join(inputs.held_out), y), (inputs.held_out, y[3::4])):
        rows = rows.reshape(-1, node.out_channels)
        mean = (moments.mean * weights).sum((1, 2)).ravel()
        variance = (moments.scatter @ weights * weights).sum((1, 2)).ravel() / moments.count
        np.testing.assert_allclose(mean, rows.mean(0), atol=1e-4)
        np.testing.assert_allclose(variance, rows.var(0), rtol=1e-3)


def test_a_deep_layer_is_cut_into_blocks_without_loss():
    node = layer(Conv, (3, 3, 67, 2), window=Window())
    blocks = LayerInputs(node, 1, covariance=False).blocks
    assert blocks.count == 3
    np.testing.assert_array_equal(blocks.to_weights(blocks.of_weights(node.weights)), node.weights)


def test_peaks_keep_their_size_and_their_extremes():
    x, peaks = noise(1000, 2, 3), Peaks(1000, 3)
    for first in range(0, 1000, 8):
        peaks.add(x[first : first + 8], first, 8)
    assert peaks.reach.shape == (2, ROWS, 3)
    np.testing.assert_array_equal(peaks.reach.max(1), [x.max((0, 1)), -x.min((0, 1))])


@pytest.mark.parametrize(("large", "expected"), [([], None), ([5], 5), ([5, 11], None)])
def test_only_a_lone_large_sample_is_an_outlier(large, expected):
    x, peaks = noise(20, 9, 3), Peaks(20, 3)
    x[large, 0, 0] = -1000
    peaks.add(x, 0, 20)
    assert outlier_row([peaks]) == expected


def test_spread_covers_sorted_data():
    batches = [[np.full((8, 1), index)] for index in range(12)]
    free, fixed = (Graph([], [Tensor("x", tf.float32, (n, 1))], []) for n in (None, 8))
    assert [batch[0][0, 0] for batch in samples.spread(free, batches, 24)] == [0, 4, 8]
    assert len(samples.spread(free, batches, 1000)) == 12
    assert [len(samples.spread(graph, batches, 4)[0][0]) for graph in (free, fixed)] == [4, 8]


def test_leaving_out_samples_keeps_the_size_of_batches():
    batches = [[np.arange(3), np.array(7)], [np.array([3]), np.array(7)]]
    np.testing.assert_equal(list(samples.without(batches, [1, 3])), [[np.array([0, 2, 0]), 7]])


@pytest.mark.parametrize(("node", "shape"), LAYERS)
@pytest.mark.parametrize("activation", [Activation(low=0, high=6), Activation("swish")])
def test_a_layers_gradient_predicts_a_small_change(node, shape, activation):
    x = tf.constant(noise(*shape))
    residual = tf.constant(noise(*node.core(x).shape, seed=2))
    tensors = [Tensor("x", tf.float32, None), Tensor("residual", tf.float32, None)]
    node = dataclasses.replace(
        node, inputs=tensors, has_residual=True, residual_scale=np.float32(2), activation=activation
    )
    [y] = node.compute(x, residual)
    signs = tf.sign(noise(*y.shape, seed=3))
    found = dict(send_back(node, [x, residual], [y], {0: signs}))
    for tensor, value in zip(tensors, (x, residual), strict=True):
        change = 1e-4 * tf.sign(found[tensor])
        [moved] = node.compute(*(v + change if v is value else v for v in (x, residual)))
        expected = np.sum(found[tensor] * change)
        assert expected > 0
        assert np.sum(signs * (moved - y)) == pytest.approx(expected, rel=0.02)


def gradient_at_input(function, x):
    traced = tf.function(function, input_signature=[tf.TensorSpec((None, 3))], autograph=False)
    prepared = prepare(traced, x)
    found = probes(prepared.graph, prepared.batches[0], np.random.default_rng(0))
    return next(p.gradient.numpy() for p in found if p.tensor is prepared.graph.inputs[0])


def test_gradients_pass_through_stock_ops():
    x, gain = noise(8, 3), np.float32([1, 10, 100])
    gradient = gradient_at_input(lambda x: tf.reverse(tf.transpose(x * gain), [0]), x)
    np.testing.assert_allclose(abs(gradient) * np.linalg.norm(x * gain), [gain] * 8, rtol=1e-4)


def test_a_tensor_without_a_gradient_counts_as_an_output():
    x, gain = noise(8, 3), np.float32([1, 10, 100])
    gradient = gradient_at_input(lambda x: tf.argmax(x * gain, 1), x)
    np.testing.assert_allclose(abs(gradient) * np.linalg.norm(x * gain), [gain] * 8, rtol=1e-4)


def test_undefined_gradients_are_dropped():
    gradient = gradient_at_input(lambda x: tf.sqrt(x * x), np.float32([[0, 1, 2]]))
    assert np.isfinite(gradient).all()
    assert gradient[0, 1:].all()


@pytest.mark.parametrize(
    ("exact", "actual", "db"),
    [
        ([3, 4], [3, 4.5], 20),
        ([3, 4, -np.inf], [3, 4.5, -np.inf], 20),
        ([1], [1], 150),
        ([0], [1], -150),
        ([1], [np.nan], -150),
    ],
)
def test_sqnr_is_always_a_finite_number(exact, actual, db):
    ratio = Sqnr()
    ratio.add(np.float32(exact), np.float32(actual))
    assert ratio.db == pytest.approx(db)
