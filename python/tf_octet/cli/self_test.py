"""Checks that this build gives right answers on this machine."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_octet as octet
from tf_octet.evaluate.fidelity import Sqnr
from tf_octet.ops import Epilogue

_ZERO_POINT = 3
# Three roundings to 8 bits leave about 40 dB. A faulty step leaves far less.
_MIN_SQNR = 25.0


def run() -> dict[str, str]:
    """Returns "passed" for each check. Raises `RuntimeError` for the first that fails."""
    checks = {"exact_sums": _sums_are_exact, "conversion": _conversion_works}
    for name, check in checks.items():
        if not check(np.random.default_rng(0)):
            raise RuntimeError(f"The self-test {name} failed with {octet.isa()} kernels.")
    return dict.fromkeys(checks, "passed")


def _sums_are_exact(random: np.random.Generator) -> bool:
    """Full-scale operands show up any saturation. The shapes reach each kind of kernel."""
    ops = octet.Ops.create().int8
    cases = [
        (ops.conv2d, tf.nn.conv2d, (3, 3, 64, 40), 1),
        (ops.conv2d, tf.nn.conv2d, (1, 1, 70, 33), 1),
        (ops.conv2d, tf.nn.conv2d, (7, 7, 3, 24), 2),
        (ops.depthwise_conv2d, tf.nn.depthwise_conv2d, (3, 3, 37, 1), 1),
    ]
    for ours, stock, shape, stride in cases:
        x = random.choice(np.array([0, 255, 255], np.uint8), (2, 29, 27, shape[2]))
        weights = random.choice(np.array([-127, 127], np.int8), shape)
        actual = ours(
            x,
            weights,
            Epilogue(1.0, out_type=tf.float32),
            input_zero_point=_ZERO_POINT,
            strides=(stride, stride),
            padding="SAME",
        ).output
        with tf.device("CPU"):
            shifted = x.astype(np.float64) - _ZERO_POINT
            exact = stock(shifted, weights.astype(np.float64), [1, stride, stride, 1], "SAME")
        if not np.array_equal(actual, exact):
            return False
    return True


def _conversion_works(random: np.random.Generator) -> bool:
    """A small net follows float after conversion, and gives the same bits after a reload."""
    x = random.normal(size=(8, 16, 16, 16)).astype(np.float32)
    model = keras.Sequential([keras.Input(x.shape[1:])])
    for activation in ("relu", None):
        seeded = keras.initializers.HeNormal(int(random.integers(1000)))
        model.add(keras.layers.Conv2D(32, 3, activation=activation, kernel_initializer=seeded))
    quantized = octet.quantize(model, x, fast=True, progress=False)
    with tempfile.TemporaryDirectory() as scratch:
        quantized.save(Path(scratch, "model"))
        reloaded = octet.load(Path(scratch, "model"))
    sqnr = Sqnr()
    sqnr.add(model(x), quantized(x))
    follows = quantized.report.int8_fraction == 1 and sqnr.db > _MIN_SQNR
    return follows and np.array_equal(reloaded(x), quantized(x))
