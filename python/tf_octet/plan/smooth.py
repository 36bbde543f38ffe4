"""Moves outliers from a product's input into its weights, in the manner of SmoothQuant.

Channel `c` is shifted and divided by `peak[c] ** strength / weight[c] ** (1 - strength)`, and its
row of the weights is multiplied by the same. A row's scale then follows from tamer values.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tf_octet.calibrate.statistics import Statistics
from tf_octet.ir.graph import Array
from tf_octet.ir.plan import NO_SMOOTHING, Smoothing
from tf_octet.ir.scheme import Scheme
from tf_octet.operators import Weighted

_FIRST_STRENGTH = 0.5
_OTHER_STRENGTHS = (0.0, 0.2, 0.35, 0.65, 0.8, 1.0)
# A channel that was nearly silent on the data may not be so on other data.
_QUIETEST = 1 / 8
_SHARED_CANDIDATES = 4


class Choice(NamedTuple):
    """A smoothing, and the output error that the layer is expected to cause with it."""

    error: float
    smoothing: Smoothing


def smooth(node: Weighted, statistics: Statistics, scheme: Scheme) -> Choice:
    """Tries shifts and measures of a peak at one strength, then other strengths with the best."""
    examples = statistics.row_examples[node]
    reach = statistics.peaks[node.inputs[0]].reach
    magnitudes = np.abs(node.weights)
    relative = magnitudes / np.maximum(magnitudes.max(0), np.finfo(np.float32).tiny)
    weight = _floored(np.sqrt(np.square(np.square(relative)).mean(1)) ** 0.5)

    def choice(shift: Array, peak: Array, strength: float) -> Choice:
        scale = peak**strength / weight ** (1 - strength)
        smoothing = Smoothing((scale / np.median(scale)).astype(np.float32), shift)
        return Choice(examples.error(*smoothing, scheme), smoothing)

    shifts = (NO_SMOOTHING.shift, statistics.layer_inputs[node].mean())
    forms = [
        (shift, _floored(over_samples(_distance(reach, shift), axis=0)))
        for shift, over_samples in itertools.product(shifts, (np.max, np.mean))
    ]
    first = [choice(*form, _FIRST_STRENGTH) for form in forms]
    best = forms[int(np.argmin([each.error for each in first]))]
    others = [choice(*best, strength) for strength in _OTHER_STRENGTHS]
    plain = Choice(examples.error(*NO_SMOOTHING, scheme), NO_SMOOTHING)
    return min([plain, *first, *others], key=lambda each: each.error)


def in_common(
    choices: Mapping[Weighted, Choice], statistics: Statistics, scheme: Scheme
) -> Smoothing:
    """One smoothing for layers that share their weights: the best for all of a few of theirs."""
    own = [choice.smoothing for choice in choices.values()]
    candidates = [NO_SMOOTHING, *own[:: -(-len(own) // _SHARED_CANDIDATES) or 1]]
    examples = [statistics.row_examples[node] for node in choices]
    return min(
        candidates, key=lambda s: sum(each.error(s.scale, s.shift, scheme) for each in examples)
    )


def _distance(reach: Array, shift: Array) -> Array:
    """How far each sample gets from `shift`. A side that it never reaches says nothing."""
    ends = np.stack([reach[0], -reach[1]])
    distance: Array = (np.abs(ends - shift) * (reach > 0)).max(0)
    return distance


def _floored(values: Array) -> Array:
    present = values[values > 0]
    floored: Array = np.maximum(values, _QUIETEST * np.median(present) if present.size else 1)
    return floored
