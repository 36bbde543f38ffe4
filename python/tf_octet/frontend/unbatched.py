"""Models that take one sample with no batch axis, such as an image `[height, width, 3]`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_octet.frontend.spool import Whole
from tf_octet.ir.graph import Array, Graph, Node
from tf_octet.ir.stock import ELEMENTWISE, Stock


def takes_one_sample(graph: Graph) -> bool:
    """Whether it gives an input a batch axis itself, or takes the spectrum of a lone waveform."""
    free = {t for t in graph.inputs if t.shape and t.shape[0] is None and t.dtype != tf.string}
    reached = {t for t in free if t.rank == 1 and t.dtype.is_floating}
    images = {t for t in free if t.rank == 3}
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            if node.kind == "RFFT":
                return True
            reached.update(node.outputs)
        if images.intersection(node.inputs[:1]):
            if _adds_first_axis(node):
                return True
            if node.kind in ELEMENTWISE or node.kind in ("ReverseV2", "Transpose"):
                images.update(node.outputs)
    return False


def _adds_first_axis(node: Node) -> bool:
    if not isinstance(node, Stock) or node.output.rank != 4:
        return False
    if node.op == "ExpandDims":
        return node.inputs[1].value in (0, -4)
    is_slice, is_pack = node.op == "StridedSlice", node.op == "Pack" and len(node.inputs) == 1
    return bool(
        (is_slice and node.attr("new_axis_mask") & 1) or (is_pack and not node.attr("axis"))
    )


def with_batch_axis(specs: Any) -> Any:
    """The specs that the data has to fit. Scalars are passed whole anyway."""

    def batched(spec: Any) -> Any:
        dense = isinstance(spec, tf.TensorSpec) and spec.shape.rank
        return tf.TensorSpec([1, *spec.shape], spec.dtype, spec.name) if dense else spec

    return tf.nest.map_structure(batched, specs)


def without_batch_axis(
    batches: Iterable[list[Array]], specs: Sequence[Any]
) -> Iterator[list[Array]]:
    for batch in batches:
        pairs = zip(batch, specs, strict=True)
        yield Whole([a[0] if a.ndim - 1 == spec.shape.rank else a for a, spec in pairs], 1)
