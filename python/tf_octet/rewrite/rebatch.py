"""Cuts calibration batches to what the model can take."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.frontend.errors import brief
from tf_octet.frontend.interface import Key
from tf_octet.frontend.original import Original, State
from tf_octet.frontend.spool import Spool, Whole
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph
from tf_octet.operators import Attention

# Float attention holds all its scores at once, several times over.
_MAX_SCORES = 2**24
# A backward pass keeps every activation of a batch: 512 MB of them, and as much again beside them.
_MAX_KEPT = 2**27
# Float32's own rounding depends on the batch size, and may change a few labels.
_AGREEMENT = 0.999
_VIEWS = ("Reshape", "ExpandDims", "Squeeze", "Handover")


def to_fit(original: Original, key: Key, specs: Sequence[tf.TensorSpec], batches: Spool) -> Spool:
    """Only the model knows whether its batch size is as free as declared. A streaming one's is not.

    Nor can anything else tell whether arrays of different lengths belong together.
    """

    def refusal(batch: list[Array]) -> str:
        try:
            original(key, batch)
        except tf.errors.InvalidArgumentError as error:
            return brief(error)
        except tf.errors.OpError:  # It lacks a kernel, which the oracle notes.
            pass
        finally:
            original.state.reset()
        return ""

    free = [bool(spec.shape.rank) and spec.shape[0] is None for spec in specs]
    whole = next((batch for batch in batches if isinstance(batch, Whole)), None)
    if whole and (reason := refusal(whole)):
        raise ValueError(
            "The data does not fit the model, perhaps since the inputs hold different numbers of "
            f"samples. On shapes {[array.shape for array in whole[:6]]} it says: {reason}"
        )
    if whole or not batches or not any(free):
        return batches
    if refusal(batches[0]) and not refusal(next(_pieces(batches[0], free, 1))):
        return Spool(sample for batch in batches for sample in _pieces(batch, free, 1))
    return batches


def to_memory(graph: Graph, state: State, batches: Spool) -> Spool:
    """Splits the batches that would need much memory, where the graph's batch size is free."""
    free = [bool(tensor.shape and tensor.shape[0] is None) for tensor in graph.inputs]
    if not (batches and any(free)) or any(isinstance(batch, Whole) for batch in batches):
        return batches

    def count(batch: list[Array]) -> int:
        return len(batch[free.index(True)])

    def length(batch: list[Array]) -> int:
        return max(1, *(array[:1].size for array in itertools.compress(batch, free)))

    longest, largest = max(batches, key=length), max(batches, key=lambda b: count(b) * length(b))
    # The limits apply to the longest sample. The largest batch is worth this many of it.
    worth = count(largest) * length(largest) / length(longest)
    try:
        kept, scores = _needs(graph, next(_pieces(longest, free, 1)))
        trial = next(_pieces(largest, free, max(2, _MAX_SCORES // max(scores, 1))))
        too_many = kept * worth > _MAX_KEPT and _keeps_samples_apart(graph, state, trial, free)
    except (tf.errors.OpError, ValueError):  # It takes no lone sample.
        return batches
    finally:
        state.reset()
    share = max(too_many * kept / _MAX_KEPT, scores / _MAX_SCORES)
    if share * worth <= 1:
        return batches
    return Spool(
        piece
        for batch in batches
        for piece in _pieces(batch, free, max(1, int(length(longest) / length(batch) / share)))
    )


def _needs(graph: Graph, sample: list[Array]) -> tuple[int, int]:
    """The number of all its activations, and of the scores in its largest attention."""
    kept = scores = 0
    for node, inputs, outputs in execute.walk(graph, sample):
        if node.kind not in _VIEWS:
            kept += sum(y.shape.num_elements() for y in outputs if y.dtype.is_floating)
        if isinstance(node, Attention):
            pairs = inputs[0].shape[0] * inputs[0].shape[1] * inputs[1].shape[1]
            scores = max(scores, node.heads * pairs)
    return kept, scores


def _keeps_samples_apart(graph: Graph, state: State, batch: list[Array], free: list[bool]) -> bool:
    """Whether the first sample gives the same results alone, as with no norm over the batch."""

    def results(inputs: list[Array]) -> list[Array]:
        state.reset()
        outputs = execute.run(graph, inputs)
        return [
            np.asarray(y, np.float64) for y in outputs if y.dtype.is_floating or y.dtype.is_integer
        ]

    def same(alone: Array, together: Array) -> bool:
        if not alone.size or together.ndim != alone.ndim:
            return False
        first = together[tuple(map(slice, alone.shape))]
        size = np.abs(alone[np.isfinite(alone)]).max(initial=0)
        close = first.shape == alone.shape and np.isclose(first, alone, 0, size / 1000, True)
        return bool(np.mean(close) > _AGREEMENT)

    verdicts = list(map(same, results(next(_pieces(batch, free, 1))), results(batch)))
    return any(verdicts) and all(verdicts)


def _pieces(batch: list[Array], free: list[bool], count: int) -> Iterator[list[Array]]:
    for start in range(0, len(batch[free.index(True)]), count):
        yield [a[start : start + count] if cut else a for a, cut in zip(batch, free, strict=True)]
