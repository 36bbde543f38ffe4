"""Moves the mean effect of a layer's weight errors into its bias."""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_octet.calibration.moments import LayerInputs, Moments
from tf_octet.graph.ir import Array
from tf_octet.graph.nodes import Weighted
from tf_octet.graph.plan import Weights
from tf_octet.passes.round_weights import in_steps


def correct_bias(
    node: Weighted, input_step: Array, weights: Weights, inputs: LayerInputs
) -> Weights:
    """Returns a better bias, or `weights` itself if the held-out samples gain nothing by it."""
    fitting, held_out, blocks = inputs.fitting, inputs.held_out, inputs.blocks
    if fitting is None or held_out is None:
        return weights
    lost = blocks.of_weights(in_steps(node, input_step)[0] - weights.codes)
    per_code = blocks.of_channels(1 / input_step)

    def shift(moments: Moments) -> Array:
        sums: Array = ((moments.mean * per_code).swapaxes(-1, -2) @ lost).sum(1).ravel()
        return sums

    fitted, checked = shift(fitting), shift(held_out)
    if not np.linalg.norm(checked - fitted) < np.linalg.norm(checked):
        return weights
    mean = np.average([fitted, checked], axis=0, weights=[fitting.count, held_out.count])
    return dataclasses.replace(weights, bias=(weights.bias + mean * weights.step).astype("f4"))
