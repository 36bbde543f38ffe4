"""Chooses the scales and the zero point of a tie.

A few dozen rules turn the samples' peaks into scales. Each rule is fitted without the largest peak
of every channel, and is charged for clipping it, for rounding, and for the precision that its
scales take from the next layer's weights. The cheapest rule is then fitted to all the peaks.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf_octet.calibrate.moments import WEIGHT_NOISE
from tf_octet.calibrate.statistics import Statistics
from tf_octet.ir.graph import Array, Tensor
from tf_octet.ir.plan import Tie
from tf_octet.ir.scheme import ACTIVATION_CODES, WEIGHT_CODES

_TOP = ACTIVATION_CODES.largest
# A range ends some multiples of the tail's decay beyond the start of the tail.
_HEADROOMS = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0)
_TAIL_PEAKS = 8
# Where the upper half of a tail is this much flatter than the whole, the values have a plateau.
_PLATEAU = 8
_FEWEST_PEAKS = 4
# No scale may cost less than this part of the costliest one. At 1, the channels are equalized. The
# last floor gives one scale to the whole tensor.
_FLOORS = (1 / 256, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0, np.inf)
# A clipped peak takes its neighbours along, and their errors add up where rounding errors cancel.
# With 2, some image classifiers gain up to 3 dB, and others lose as much on unseen data.
_CLIPPED_POSITIONS = 10
# The fitted tail counts as much as the measured peaks of this many channels.
_PRIOR_CHANNELS = 64
_SMALLEST_SCALE = 1e-30


class Range(NamedTuple):
    """The scales of a tie and its zero point.

    Attributes:
        error: The output error that it is expected to cause, relative to the outputs' size.
    """

    scales: Array
    zero_point: int
    error: float


@dataclasses.dataclass(frozen=True)
class _Prices:
    """The output error per sample that each channel causes.

    Attributes:
        gain: The output's change for a unit error in one element.
        rounding: For a scale of 1.
        clipping: For a peak that is clipped by 1.
        weights: See `_weight_noise`. It is 0 unless one output sums several channels.
    """

    gain: Array
    rounding: Array
    clipping: Array
    weights: Array


def min_max(tie: Tie, statistics: Statistics) -> Range:
    """One scale for the whole tie, which just covers what was seen."""
    return covering(*_peaks(tie, statistics).max((1, 2)))


def covering(above: float, below: float) -> Range:
    """The finest single scale that reaches this far on each side of 0."""
    scales, zero_point = _cover(np.array([[above], [below]]), np.ones(1))
    return Range(_usable(scales), zero_point, 0.0)


def by_error(tie: Tie, statistics: Statistics, *, per_channel: bool, summed: bool) -> Range:
    """The cheapest rule's range. `summed` says that a layer sums over the tie's channels."""
    peaks = _peaks(tie, statistics)
    if peaks.shape[1] < _FEWEST_PEAKS or not peaks.any():
        return min_max(tie, statistics)
    prices = _prices(tie, statistics, summed)
    floors = np.array(_FLOORS if per_channel and tie.size > 1 else _FLOORS[-1:])[:, None]
    whole = -np.sort(-peaks.max(2, keepdims=True), axis=1)
    peaks = -np.sort(-peaks, axis=1)
    trial = _Tails(peaks[:, 1:], whole[:, 1:], prices)
    costs = np.array(
        [
            _cost(*trial.fit(headroom, floors), peaks, trial, prices, statistics.samples)
            for headroom in _HEADROOMS
        ]
    )
    headroom, floor = divmod(int(costs.argmin()), len(floors))
    scales, zero_point = _Tails(peaks, whole, prices).fit(_HEADROOMS[headroom], floors[floor])
    return Range(_usable(scales), zero_point, float(costs.min()))


class _Tails:
    """Exponential tails, fitted to the largest of the sorted peaks on each side of each channel."""

    def __init__(self, peaks: Array, whole: Array, prices: _Prices) -> None:
        self.count = min(_TAIL_PEAKS, peaks.shape[1] // 2)
        self._prices = prices
        self._whole = self._fit(whole)
        self.start, decay = self._fit(peaks)
        # A few peaks say little, so the channels pool their decays, in units of output error.
        pooled = np.median(decay * prices.gain, axis=1, keepdims=True) / prices.gain
        self.decay = (decay + np.minimum(pooled, decay.max(1, keepdims=True))) / 2

    def _fit(self, peaks: Array) -> tuple[Array, Array]:
        """Returns where the tail starts, and its decay: the mean excess over that start."""
        full, upper = (
            np.stack([peaks[:, count], peaks[:, :count].mean(1) - peaks[:, count]])
            for count in (self.count, max(self.count // 2, min(self.count, 3)))
        )
        start, decay = np.where(upper[1] * _PLATEAU < full[1], upper, full)
        return start, decay

    def fit(self, headroom: float, floors: Array) -> tuple[Array, int]:
        """Returns the scales for each floor, and the zero point."""
        # The whole tensor's tail knows the hard limits, such as those of ReLU6 and of pixels.
        limit = self._whole[0] + headroom * self._whole[1]
        reach = np.minimum(self.start + headroom * self.decay, limit)
        scales, zero_point = _cover(reach, self._prices.rounding)
        widest = _scales(limit, np.array(zero_point)).max() if reach.any() else 0.0
        gain = self._prices.gain
        level = max((scales * gain).max(), _SMALLEST_SCALE * gain.max()) / gain
        return np.maximum(scales, np.minimum(floors * level, widest)), zero_point


def _cover(reach: Array, price: Array) -> tuple[Array, int]:
    """The scales and zero point that cover `[side, channel]` with the least rounding error."""
    above, below = reach[0].any(), reach[1].any()
    choices = np.arange(1, _TOP) if above and below else np.array([_TOP if below else 0])
    scales = _scales(reach, choices[:, None])
    best = (scales**2 @ price).argmin()
    return scales[best], int(choices[best])


def _scales(reach: Array, zero_point: Array) -> Array:
    scales: Array = np.maximum(
        reach[0] / np.maximum(_TOP - zero_point, 1), reach[1] / np.maximum(zero_point, 1)
    )
    return scales


def _cost(
    scales: Array, zero_point: int, peaks: Array, tails: _Tails, prices: _Prices, samples: int
) -> Array:
    """The expected output error for each row of `scales`."""
    scales = np.maximum(scales, _SMALLEST_SCALE)
    ends = scales[:, None] * np.array([_TOP - zero_point, zero_point])[:, None]
    measured = (np.maximum(peaks[:, : tails.count + 1] - ends[:, :, None], 0) ** 2).sum(2)
    # Clipping is rare, so a few samples often miss it. The fitted tail has its say as well.
    beyond = np.maximum(ends - tails.start, 0) / np.maximum(tails.decay, _SMALLEST_SCALE)
    predicted = 2 * tails.count * tails.decay**2 * np.exp(-beyond)
    trust = _PRIOR_CHANNELS / (_PRIOR_CHANNELS + scales.shape[-1])
    clipped = (measured + trust * predicted).sum(1) / samples
    cost: Array = scales**2 @ prices.rounding + clipped @ prices.clipping
    return cost + _weight_noise(scales, prices)


def _weight_noise(scales: Array, prices: _Prices) -> Array:
    """The error of rounding the next layer's weights, once the scales are folded into them.

    The largest folded weight sets the weights' scale; a 6-norm estimates it for normal weights.
    Each weight's error is then multiplied by a code, which is large where a scale is small.
    """
    folded = prices.gain * scales
    top = folded.max(1, keepdims=True)
    largest = top[:, 0] ** 2 * np.cbrt(15 * ((folded / top) ** 6).sum(1))
    noise: Array = (
        WEIGHT_NOISE * largest / (12 * WEIGHT_CODES.largest**2) * (scales**-2 @ prices.weights)
    )
    return noise


def _peaks(tie: Tie, statistics: Statistics) -> Array:
    return by_slot(tie, np.maximum, lambda tensor: statistics.peaks[tensor].reach)


def _prices(tie: Tie, statistics: Statistics, summed: bool) -> _Prices:
    def per_sample(tensor: Tensor) -> Array:
        sums = statistics.sensitivity[tensor]
        positions = np.full_like(sums.anywhere, sums.positions)
        return np.stack([sums.anywhere, sums.nonzero, sums.scatter, positions]) / max(
            sums.samples, 1
        )

    anywhere, nonzero, scatter, positions = by_slot(tie, np.add, per_sample)
    positions = np.maximum(positions, 1)
    if not anywhere.any():  # The outputs ignore the tie on the probed samples.
        anywhere = nonzero = positions * _SMALLEST_SCALE
    # A channel that was silent on the few probed samples may still matter on others.
    anywhere = np.maximum(anywhere, 1e-12 * anywhere.max())
    squared_gain = anywhere / positions
    return _Prices(
        gain=np.sqrt(squared_gain),
        rounding=(nonzero + anywhere / 50) / 12,
        clipping=squared_gain * np.minimum(positions, _CLIPPED_POSITIONS),
        weights=scatter * summed,
    )


def by_slot(tie: Tie, combine: np.ufunc, by_channel: Callable[[Tensor], Array]) -> Array:
    """Combines `[..., channel]` arrays of the tie's sources into one `[..., slot]` array."""
    arrays = [by_channel(tensor).T.astype(np.float64) for tensor in tie.sources]
    result = np.zeros((tie.size, *arrays[0].shape[1:]))
    for tensor, array in zip(tie.sources, arrays, strict=True):
        combine.at(result, np.broadcast_to(tie.slots[tensor], len(array)), array)
    return np.ascontiguousarray(result.T)


def _usable(scales: Array) -> Array:
    """Any scale codes a tensor of zeros exactly, so it gets one that suits values up to 1."""
    scales = np.maximum(scales, _SMALLEST_SCALE) if scales.any() else np.full_like(scales, 1 / _TOP)
    return scales.astype(np.float32)
