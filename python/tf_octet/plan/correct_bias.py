"""Moves the mean effect of a layer's rounding errors into its bias."""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_octet.calibrate.moments import LayerInputs
from tf_octet.ir.graph import Array
from tf_octet.ir.plan import Weights
from tf_octet.operators import Weighted


def correct_bias(
    node: Weighted, input_scale: Array, weights: Weights, inputs: LayerInputs, rounds: bool
) -> Weights:
    """Applies each correction that helps on the held-out samples.

    `rounds` says that the input is rounded to `input_scale`, where the float model does not.
    """
    if inputs.fitting is None or inputs.held_out is None:
        return weights
    folds = (inputs.fitting, inputs.held_out)
    exact_codes = node.matrix(node.times_inputs(input_scale)) / weights.scale
    lost = inputs.blocks.of_weights(exact_codes.reshape(node.weights.shape) - weights.codes)
    per_code = inputs.blocks.of_channels(1 / input_scale)
    shifts = [_sums(fold.mean * per_code, lost) for fold in folds]
    shift = _if_it_helps(shifts, [fold.count for fold in folds])
    if rounds and all(map(len, inputs.examples)):
        # Pooled or gated features are mostly far smaller than a step, so they round one way.
        exact = [examples / input_scale for examples in inputs.examples]
        means = (inputs.blocks.of_channels((x - np.rint(x)).mean(0)) for x in exact)
        codes = inputs.blocks.of_weights(weights.codes)
        shifts = [_sums(mean, codes) for mean in means]
        shift += _if_it_helps(shifts, list(map(len, exact)))
    return dataclasses.replace(weights, bias=(weights.bias + shift * weights.scale).astype("f4"))


def _sums(patch: Array, weights: Array) -> Array:
    """The layer's outputs for one patch. Both are in blocks."""
    sums: Array = (patch.swapaxes(-1, -2) @ weights).sum(1).ravel()
    return sums


def _if_it_helps(shifts: list[Array], counts: list[int]) -> Array:
    """The mean of the fitted and the held-out shift, or zero if the one misjudges the other."""
    fitted, checked = shifts
    if not np.linalg.norm(checked - fitted) < np.linalg.norm(checked):
        return np.zeros(len(fitted))
    mean: Array = np.average(shifts, axis=0, weights=counts)
    return mean
