"""Rounds weights so that their errors cancel on typical inputs, in the manner of GPTQ.

Rows are rounded in turn. With the inputs' covariance factored as `U D U^T`, `U` being unit upper
triangular, the best target for row `i` is its weight plus the earlier rows' errors times `U[:, i]`.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_octet.calibrate.moments import LayerInputs
from tf_octet.ir.blocks import snap
from tf_octet.ir.graph import Array
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import Scheme
from tf_octet.operators import Weighted

# How far the variances are inflated, which weakens the trust in the measured correlations.
_DAMPINGS = (0.01, 0.5)
# Rows that take the errors of all earlier rows from one matrix product.
_PANEL = 16


def compensate(
    node: Weighted, scheme: Scheme, input_scale: Array, weights: Weights, inputs: LayerInputs
) -> Weights:
    """Returns better codes, or `weights` itself if none is better on the held-out samples."""
    fitting, held_out, blocks = inputs.fitting, inputs.held_out, inputs.blocks
    if fitting is None or held_out is None or held_out.count < 2:
        return weights
    per_code = blocks.of_channels(1 / input_scale.astype(np.float64))
    fitted, checked, everything = (
        moments.scatter * per_code * per_code.swapaxes(-1, -2)
        for moments in (fitting, held_out, fitting.join(held_out))
    )
    if not np.isfinite(everything).all():
        return weights
    exact = blocks.of_weights(node.unrounded_codes(scheme, input_scale)[0])
    checked = checked.astype(np.float32)
    levels = []
    if weights.levels:
        multipliers, offsets = map(blocks.of_weights, weights.levels.spread(len(node.weights)))
        levels = [np.maximum(multipliers, 1), offsets]  # The rows that fill up a block have none.

    def error(codes: Array) -> float:
        difference = codes - exact
        return float(np.vdot(checked @ difference, difference))

    errors = {
        damping: error(_round(exact, scheme, levels, fitted, damping)) for damping in _DAMPINGS
    }
    best = min(errors, key=errors.__getitem__)
    if not errors[best] < error(blocks.of_weights(weights.codes) if levels else np.rint(exact)):
        return weights
    codes = blocks.to_weights(_round(exact, scheme, levels, everything, best))
    return dataclasses.replace(weights, codes=codes.astype(np.int8))


def _round(
    exact: Array, scheme: Scheme, levels: list[Array], scatter: Array, damping: float
) -> Array:
    """Rounds all blocks side by side. Rows of high variance go first, so others can mend them."""
    variance = np.einsum("...ii->...i", scatter)
    order = np.argsort(-variance, axis=-1, kind="stable")[..., None]
    scatter = np.take_along_axis(scatter, order, -2)
    carry = _carry(np.take_along_axis(scatter, order.swapaxes(-1, -2), -1), damping)
    group, block = np.ogrid[: len(exact), : exact.shape[1]]
    rows = (group[..., None], block[..., None], order[..., 0])
    codes = np.empty_like(exact)
    codes[rows] = _round_in_order(exact[rows], scheme, [each[rows] for each in levels], carry)
    return codes


def _carry(scatter: Array, damping: float) -> Array:
    """Returns `U^T`: row `i` says how much of each earlier error row `i` makes up for."""
    variance = np.einsum("...ii->...i", scatter)  # A view.
    # A layer with per-row scales has its inputs in real units, which can be of any size.
    floor = max(1e-6 * min(float(variance.mean()), 1), 1e-36)
    # The second term keeps rows that were nearly silent from taking on large corrections.
    variance += damping * (variance + 0.01 * variance.mean(-1, keepdims=True)) + floor
    upper = np.linalg.cholesky(scatter[..., ::-1, ::-1])[..., ::-1, ::-1]
    unit: Array = upper / np.einsum("...ii->...i", upper)[..., None, :]
    return np.ascontiguousarray(unit.swapaxes(-1, -2), np.float32)


def _round_in_order(exact: Array, scheme: Scheme, levels: list[Array], carry: Array) -> Array:
    codes, errors = np.empty_like(exact), np.empty_like(exact)
    size = exact.shape[-2]
    for start in range(0, size, _PANEL):
        panel = slice(start, start + _PANEL)
        targets = exact[..., panel, :] + carry[..., panel, :start] @ errors[..., :start, :]
        for row in range(start, min(start + _PANEL, size)):
            recent = carry[..., row, None, start:row] @ errors[..., start:row, :]
            target = targets[..., row - start, :] + recent[..., 0, :]
            if levels:
                codes[..., row, :] = snap(target, *(each[..., row, :] for each in levels))
            else:
                codes[..., row, :] = np.rint(target).clip(scheme.lowest, scheme.largest)
            errors[..., row, :] = exact[..., row, :] - codes[..., row, :]
    return codes
