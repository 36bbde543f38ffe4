"""Cuts calibration batches to what the model can take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf_octet.frontend.errors import brief
from tf_octet.frontend.interface import Key
from tf_octet.frontend.original import Original
from tf_octet.frontend.spool import Spool, Whole
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph
from tf_octet.operators import Attention

# Float attention holds all its scores at once, several times over.
_MAX_SCORES = 2**24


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

    def alone(batch: list[Array]) -> Iterator[list[Array]]:
        for row in range(len(batch[free.index(True)])):
            yield [a[row : row + 1] if cut else a for a, cut in zip(batch, free, strict=True)]

    free = [bool(spec.shape.rank) and spec.shape[0] is None for spec in specs]
    whole = next((batch for batch in batches if isinstance(batch, Whole)), None)
    if whole and (reason := refusal(whole)):
        raise ValueError(
            "The data does not fit the model, perhaps since the inputs hold different numbers of "
            f"samples. On shapes {[array.shape for array in whole[:6]]} it says: {reason}"
        )
    if whole or not batches or not any(free):
        return batches
    if refusal(batches[0]) and not refusal(next(alone(batches[0]))):
        return Spool(sample for batch in batches for sample in alone(batch))
    return batches


def for_attention(graph: Graph, batches: Spool) -> Spool:
    """Splits batches of long sequences, where the graph's batch size is free."""
    free = all(tensor.shape and tensor.shape[0] is None for tensor in graph.inputs)
    if not (batches and free and any(isinstance(node, Attention) for node in graph.nodes)):
        return batches
    if any(isinstance(batch, Whole) for batch in batches):
        return batches

    def length(batch: list[Array]) -> int:
        return max(1, *(array[:1].size for array in batch))

    longest = max(batches, key=length)
    scores = max(
        node.heads * inputs[0].shape[0] * inputs[0].shape[1] * inputs[1].shape[1]
        for node, inputs, _ in execute.walk(graph, [array[:1] for array in longest])
        if isinstance(node, Attention)
    )

    def pieces(batch: list[Array]) -> Iterator[list[Array]]:
        count = max(1, _MAX_SCORES * length(longest) // max(1, scores * length(batch)))
        for start in range(0, len(batch[0]), count):
            yield [array[start : start + count] for array in batch]

    return Spool(piece for batch in batches for piece in pieces(batch))
