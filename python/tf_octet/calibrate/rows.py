"""Example rows of a matrix product, which price the error of quantizing each row by itself."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_octet.calibrate.gradients import before_activation
from tf_octet.calibrate.moments import WEIGHT_NOISE
from tf_octet.calibrate.sensitivity import Probe
from tf_octet.ir import blocks
from tf_octet.ir.graph import Array
from tf_octet.ir.scheme import ROW_CODES, WEIGHT_CODES, Scheme
from tf_octet.operators import Weighted

_ROWS_PER_SAMPLE = 24


class RowExamples:
    """Rows drawn by their weight in the error, so padding tokens, which have none, are left out.

    The gradients are scaled so that sums over these rows estimate sums over all.
    """

    def __init__(self, node: Weighted) -> None:
        self._node = node
        self._samples = 0
        self._random = np.random.default_rng(0)
        # The rows, and the squared gradients at them and at their sums.
        self._parts: list[tuple[Array, Array, Array]] = []

    def add(self, probe: Probe, count: int) -> None:
        node = self._node
        self._samples += count
        x = np.asarray(probe.inputs[0]).reshape(-1, len(node.weights))
        gradient = np.asarray(probe.gradient).reshape(-1, node.out_channels)
        with np.errstate(all="ignore"):
            gain = np.einsum("rc,rc->r", gradient, gradient).astype(np.float64)
            noise = gain * np.square(np.ptp(x, axis=1), dtype=np.float64)
            chances = (gain / gain.sum() + noise / noise.sum()) / 2
        if not (chances.size and np.isfinite(chances).all()):
            return
        draws = _ROWS_PER_SAMPLE * count
        hits = self._random.multinomial(draws, chances)
        rows = np.flatnonzero(hits)
        results, *residual = (
            tf.constant(np.asarray(value).reshape(gradient.shape)[rows])
            for value in (probe.value, *probe.inputs[1:])
        )
        weight = np.sqrt(hits[rows] / (draws * chances[rows])).astype(np.float32)
        arriving = tf.constant(gradient[rows] * weight[:, None])
        at_sums = before_activation(node, [tf.constant(x[rows]), *residual], results, arriving)
        at_rows = tf.matmul(at_sums, node.weights, transpose_b=True)
        self._parts.append((x[rows], np.square(at_rows), np.square(at_sums)))

    def error(self, scale: Array, shift: Array, scheme: Scheme = WEIGHT_CODES) -> float:
        """The output error per sample if rows of `(x - shift) / scale` are quantized one by one."""
        if len(self._parts) != 1:
            if not self._parts:
                return 0.0
            x, at_rows, at_sums = map(np.concatenate, zip(*self._parts, strict=True))
            self._parts = [(x, at_rows, at_sums)]
        [(x, at_rows, at_sums)] = self._parts
        with np.errstate(all="ignore"):
            y = (x - shift) / scale
            row_scales = ROW_CODES.scales(y)[:, 0]
            # A zero is coded without error.
            rounding = np.square(row_scales) @ (at_rows * (y != 0) * np.square(scale)).sum(1)
            folded = self._node.times_inputs(scale)
            y -= y.mean(0)
            if scheme.in_blocks:
                energies = np.add.reduceat(y * y, range(0, len(folded), blocks.INPUTS), 1)
                weights = np.vdot(energies, at_sums @ np.square(blocks.spacings(folded)).T)
            else:
                weights = np.einsum("rc,rc->r", y, y) @ (
                    at_sums @ np.square(scheme.scales(folded)[0])
                )
        total = float(rounding + WEIGHT_NOISE * weights) / (12 * self._samples)
        return total if np.isfinite(total) else np.inf
