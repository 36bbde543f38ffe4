"""The mean and covariance of what a layer's weights multiply.

The weights of one output are cut into blocks, and only the covariance within a block is kept. That
bounds memory and time, and gives dense, grouped and depthwise layers one layout:
`[group, block, row, output]` for weights and `[group, block, row, patch]` for inputs.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_octet.ir.graph import Array
from tf_octet.operators import Weighted

# 32 channels of a 3 x 3 filter. Larger blocks need more samples than a calibration set has.
_BLOCK_ROWS = 288
_HELD_OUT_EVERY = 4
_PATCHES_PER_EXAMPLE, _MOST_EXAMPLES = 12, 512
# The part of the weights' rounding noise which is left after compensated rounding.
WEIGHT_NOISE = 0.25


class Blocks:
    """Converts between a layer's weights and their blocks. A channel's taps stay together."""

    def __init__(self, node: Weighted) -> None:
        self.shape = node.weights.shape
        self.taps = int(np.prod(self.shape[:-2]))
        self.groups = node.group_count
        self.depth = len(node.matrix(node.weights))
        self.channels = self.groups * self.depth // self.taps
        self.count = -(-self.depth // _BLOCK_ROWS)
        self.rows = -(-self.depth // self.count)

    def of_weights(self, weights: Array) -> Array:
        spread = weights.reshape(self.taps, self.depth // self.taps, self.groups, -1)
        return self._cut(spread.transpose(2, 1, 0, 3))

    def of_patches(self, patches: Array) -> Array:
        """Takes `[patch, tap, channel]`."""
        spread = patches.reshape(len(patches), self.taps, self.groups, self.depth // self.taps)
        return self._cut(spread.transpose(2, 3, 1, 0))

    def of_channels(self, values: Array) -> Array:
        """Takes one value, or one for each input channel, as a single patch."""
        return self.of_patches(np.broadcast_to(values, (1, self.taps, self.channels)))

    def to_weights(self, blocks: Array) -> Array:
        rows = blocks.reshape(self.groups, self.count * self.rows, -1)[:, : self.depth]
        spread = rows.reshape(self.groups, self.depth // self.taps, self.taps, -1)
        return spread.transpose(2, 1, 0, 3).reshape(self.shape)

    def _cut(self, spread: Array) -> Array:
        columns = spread.shape[-1]
        rows = np.zeros((self.groups, self.count * self.rows, columns), spread.dtype)
        rows[:, : self.depth] = spread.reshape(self.groups, self.depth, columns)
        return rows.reshape(self.groups, self.count, self.rows, columns)


@dataclasses.dataclass(frozen=True)
class Moments:
    """Statistics of some patches.

    Attributes:
        count: The number of patches.
        mean: `[group, block, row, 1]`.
        scatter: `[group, block, row, row]`, the covariance times `count`, if it was asked for.
    """

    count: int
    mean: Array
    scatter: Array | None

    @staticmethod
    def of(patches: Array, covariance: bool) -> Moments:
        mean = patches.mean(-1, keepdims=True)
        centred = patches - mean
        scatter = centred @ centred.swapaxes(-1, -2) if covariance else None
        return Moments(patches.shape[-1], mean, scatter)

    def join(self, other: Moments | None) -> Moments:
        """The moments of both sets. Centred sums stay accurate in float32 whatever the mean."""
        if other is None:
            return self
        count = self.count + other.count
        shift = other.mean - self.mean
        scatter = None
        if self.scatter is not None and other.scatter is not None:
            scatter = (shift * (self.count * other.count / count)) * shift.swapaxes(-1, -2)
            scatter += self.scatter
            scatter += other.scatter
        return Moments(count, self.mean + shift * (other.count / count), scatter)


class LayerInputs:
    """Gathers the moments of one layer from random patches.

    Attributes:
        fitting: Those of three samples in four.
        held_out: Those of the others, on which a technique has to prove itself.
        examples: `[row, channel]`: some pixels or tokens of the input, from each of the two sets.
    """

    def __init__(self, node: Weighted, patches_per_sample: int, covariance: bool) -> None:
        self.blocks = Blocks(node)
        self.fitting: Moments | None = None
        self.held_out: Moments | None = None
        self.examples = [np.empty((0, self.blocks.channels), np.float32)] * 2
        self._node = node
        self._patches_per_sample = patches_per_sample
        self._covariance = covariance
        self._random = np.random.default_rng(0)

    def add(self, x: Array, output_shape: tuple[int, ...], first: int, samples: int) -> None:
        """Takes the layer's input for the samples from `first` on."""

        def pick(shape: tuple[int, ...], per_sample: int) -> tuple[Array, Array]:
            positions = int(np.prod(shape[:-1]))
            count = min(positions, per_sample * samples)
            picked = np.sort(self._random.choice(positions, count, replace=False))
            sample = first + picked * samples // max(positions, 1)
            held_out = sample % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
            return picked[~held_out], picked[held_out]

        fitting, held_out = pick(output_shape, self._patches_per_sample)
        self.fitting = self._joined(self.fitting, x, output_shape, fitting)
        self.held_out = self._joined(self.held_out, x, output_shape, held_out)
        rows = pick(x.shape, -(-self._patches_per_sample // _PATCHES_PER_EXAMPLE))
        self.examples = [
            np.concatenate([kept, x.reshape(-1, x.shape[-1])[more[: _MOST_EXAMPLES - len(kept)]]])
            for kept, more in zip(self.examples, rows, strict=True)
        ]

    def mean(self) -> Array:
        """The mean input of a matrix product."""
        folds = [fold for fold in (self.fitting, self.held_out) if fold is not None]
        if not folds:
            return np.zeros(self.blocks.depth, np.float32)
        mean = np.average([fold.mean for fold in folds], 0, [fold.count for fold in folds])
        return np.asarray(mean, np.float32).ravel()[: self.blocks.depth]

    def _joined(
        self, moments: Moments | None, x: Array, output_shape: tuple[int, ...], picked: Array
    ) -> Moments | None:
        if not picked.size:
            return moments
        patches = self._node.patches(x, output_shape, picked)
        with np.errstate(over="ignore", invalid="ignore"):  # Users of the moments check them.
            return Moments.of(self.blocks.of_patches(patches), self._covariance).join(moments)
