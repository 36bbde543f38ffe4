"""Counts and picks the samples of calibration batches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from tf_octet.graph.ir import Array, Tensor

Batch = Sequence[Array]


def size(batch: Batch) -> int:
    """The number of samples in a batch."""
    return next((len(array) for array in batch if array.ndim), 1)


def spread(batches: Sequence[Batch], samples: int) -> list[Batch]:
    """Picks batches that hold about `samples` samples, evenly, since data is often sorted."""
    count = min(len(batches), -(-samples // max(map(size, batches))))
    return [batches[index * len(batches) // count] for index in range(count)]


def shown(batches: Sequence[Batch], task: str, progress: bool) -> Iterable[Batch]:
    """The batches, behind a progress bar if one is wanted."""
    bar: Iterable[Batch] = tqdm(batches, task, unit="batch", leave=False, disable=not progress)
    return bar


def by_sample(tensor: Tensor, value: tf.Tensor, samples: int) -> Array:
    """Views a value as `[sample, position, channel]`, or as one sample if it does not split."""
    array = np.asarray(value)
    channels = tensor.channels or 1
    positions = array.size // channels
    rows = samples if positions % samples == 0 else 1
    return array.reshape(rows, positions // rows, channels)
