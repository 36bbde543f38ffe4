"""A collapse that a few layers explain is mended by default. Any other loss is left alone."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from converting import X, mlp, noise, sqnr, traced
from hard_layer import DATA, model_with_hard_layer

import tf_octet as octet
from tf_octet.ir.graph import Tensor
from tf_octet.operators import Conv
from tf_octet.plan import mend


def floats(q):
    return [row.name for row in q.report.layers if not row.int8]


def quietly(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", octet.QuantizationWarning)
        return octet.quantize(*arguments, **options)


def test_one_hard_layer_stays_float_with_its_reason_unless_a_budget_decides():
    model = model_with_hard_layer()
    q = quietly(model, DATA, fast=True)
    assert [(row.name, row.reason) for row in q.report.layers if row.reason] == [
        ("hard", mend.REASON)
    ]
    assert "hard stays float" in q.report.notes[0]
    plain = octet.quantize(model, DATA, fast=True, min_sqnr=-100)
    assert not floats(plain)
    assert sqnr(model(DATA), q(DATA)) > max(30, sqnr(model(DATA), plain(DATA)) + 10)


def test_the_filters_of_a_spectrogram_stay_float():
    time = np.arange(32)
    angles = 2 * np.pi * np.outer(time, np.arange(16)) / 32
    window = np.hanning(32)[:, None]
    basis = np.float32(np.hstack([window * np.cos(angles), window * np.sin(angles)]))

    def listen(x):
        parts = tf.square(tf.matmul(x, basis, name="spectrum"))
        return mlp(tf.math.log(parts[:, :16] + parts[:, 16:] + 1e-9) / 5 + 2)

    def tones(seed):
        pitch = np.random.default_rng(seed).uniform(0.2, 0.8, (128, 1))
        return np.float32(np.sin(pitch * time) + 1e-4 * noise(128, 32, seed=seed))

    q = quietly(traced(listen, [None, 32]), tones(0))
    assert floats(q) == ["spectrum"]
    assert sqnr(listen(tf.constant(tones(1))), q(tones(1))) > 30


def test_features_of_very_different_sizes_keep_the_small_ones():
    sizes = np.geomspace(1e-3, 1e4, 16, dtype=np.float32)
    offsets = np.where(np.arange(16) % 5 == 0, 300 * sizes, 0).astype(np.float32)
    weights = noise(16, 16) / 4 / sizes[:, None]

    def score(x):
        return mlp(x @ weights - offsets @ weights)

    data, unseen = (noise(128, 16, seed=seed) * sizes + offsets for seed in (3, 4))
    q = quietly(traced(score), data)
    assert len(floats(q)) <= 1
    assert sqnr(score(tf.constant(unseen)), q(unseen)) > 28


def test_noise_that_is_spread_evenly_sends_nothing_to_float():
    def deep(x):
        for seed in range(40):
            x = x @ np.linalg.qr(noise(16, 16, seed=seed))[0]
        return x

    q = quietly(traced(deep), X, fast=True)
    assert q.report.sqnr < mend.GOOD_DB
    assert q.report.int8_fraction == 1


def test_a_threshold_that_flips_now_and_then_is_no_layers_fault():
    def step(x):
        return tf.cast(mlp(x) > 0, tf.float32)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", octet.QuantizationWarning)
        q = octet.quantize(traced(step), noise(256, 16))
    assert q.report.sqnr < mend.GOOD_DB
    assert q.report.int8_fraction == 1


def test_a_model_with_no_layer_left_in_int8_gets_a_warning():
    weights = noise(16, 16)
    weights[:2] = [[1000], [-1000]]
    data = X.copy()
    data[:, 1] = data[:, 0] + 1e-3 * data[:, 1]
    with pytest.warns(octet.QuantizationWarning, match="No layer could stay"):
        q = octet.quantize(traced(lambda x: x @ weights), data)
    assert sqnr(data @ weights, q(data)) > 60


def test_noise_that_is_spread_over_a_shallow_net_sends_nothing_back():
    nodes = [
        Conv(
            name=str(i),
            inputs=[Tensor("x", tf.float32, (1, 1, 1, 8))],
            outputs=[],
            weights=None,
            window=None,
        )
        for i in range(6)
    ]

    def in_float(floats):
        return SimpleNamespace(
            placement=SimpleNamespace(int8=[n for n in nodes if n not in floats])
        )

    def culprits(level):
        def score(plan):
            return level + 2.0 * (6 - len(plan.placement.int8))

        def blame(plan):
            left = plan.placement.int8
            return {n: 1 / len(left) for n in left}, dict.fromkeys(nodes, 0.05), score(plan)

        return mend._culprits(in_float, score, blame)

    assert (len(culprits(24.0)), len(culprits(19.0))) == (0, 6)


@pytest.mark.parametrize(("channels", "expected"), [(1, ["0", "1", "2"]), (8, ["0"])])
def test_a_bank_of_filters_stays_float_as_a_whole(channels, expected):
    """On the data, the first layer alone is to blame."""
    x = Tensor("x", tf.float32, (1, 1, 64, channels))
    nodes = [Conv(name=str(i), inputs=[x], outputs=[], weights=None, window=None) for i in range(3)]

    def plan(floats, codings):
        int8 = {node: node.codings[0] for node in nodes if node not in floats}
        return SimpleNamespace(placement=SimpleNamespace(int8=int8))

    def score(plan):
        return 10.0 if nodes[0] in plan.placement.int8 else 40.0

    def blame(plan):
        return dict.fromkeys(plan.placement.int8, 0.33), dict.fromkeys(nodes, 0.01), score(plan)

    chosen, _ = mend.mend(SimpleNamespace(plan=plan), score, blame)
    assert [node.name for node in nodes if node not in chosen.placement.int8] == expected
