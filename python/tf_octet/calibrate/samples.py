"""Counts and picks the samples of calibration batches."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.frontend.spool import Spool, Whole
from tf_octet.ir.graph import Array, Graph, Tensor

Batch = Sequence[Array]


def size(batch: Batch) -> int:
    """The number of samples in a batch."""
    if isinstance(batch, Whole):
        return batch.samples
    return next((len(array) for array in batch if array.ndim), 1)


def numbered(batches: Sequence[Batch]) -> list[range]:
    """The numbers of each batch's samples, counted through all the batches."""
    edges = itertools.accumulate(map(size, batches), initial=0)
    return [range(start, end) for start, end in itertools.pairwise(edges)]


def spread_indices(batches: Sequence[Batch], samples: int) -> list[int]:
    """Picks batches that hold about `samples` samples, evenly, since data is often sorted."""
    count = min(len(batches), -(-samples // max(map(size, batches))))
    return [index * len(batches) // count for index in range(count)]


def spread(graph: Graph, batches: Sequence[Batch], samples: int) -> list[Batch]:
    """Those batches, cut to at most `samples` each where the graph's batch size is free."""
    free = [tensor.shape is None or tensor.shape[:1] == (None,) for tensor in graph.inputs]

    def cut(batch: Batch) -> Batch:
        if isinstance(batch, Whole):
            return batch
        return [a[:samples] if is_free else a for a, is_free in zip(batch, free, strict=True)]

    return [cut(batches[i]) for i in spread_indices(batches, samples)]


def without(batches: Sequence[Batch], unwanted: Container[int]) -> Sequence[Batch]:
    """Leaves out some samples. Their neighbours stand in, since a batch's size may be fixed."""

    def remaining() -> Iterator[Batch]:
        for batch, numbers in zip(batches, numbered(batches), strict=True):
            kept = [row for row, number in enumerate(numbers) if number not in unwanted]
            if len(kept) == len(numbers):
                yield batch
            elif kept and not isinstance(batch, Whole):
                rows = np.resize(kept, len(numbers))
                yield [a[rows] if a.shape[:1] == rows.shape else a for a in batch]

    return Spool(remaining())


def by_sample(tensor: Tensor, value: tf.Tensor, samples: int) -> Array:
    """Views a value as `[sample, position, channel]`, or as one sample if it does not split."""
    array = np.asarray(value)
    channels = tensor.channels or 1
    positions = array.size // channels
    rows = samples if positions % samples == 0 else 1
    return array.reshape(rows, positions // rows, channels)
