"""Runs the float model over the data, and keeps what choosing a plan needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.calibrate import samples
from tf_octet.calibrate.moments import LayerInputs
from tf_octet.calibrate.peaks import ROWS, Peaks, outlier_row
from tf_octet.calibrate.progress import shown
from tf_octet.calibrate.rows import RowExamples
from tf_octet.calibrate.sensitivity import Sensitivity, probes
from tf_octet.frontend.spool import Spool, as_arrays
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.operators import Operator, Weighted
from tf_octet.operators.embedding import Embedding

# The moments of a layer come from about this many patches, and from some of every sample.
_PATCHES = 6144
_FEWEST_PATCHES_PER_SAMPLE = 4
_FEW_SAMPLES = 10


@dataclasses.dataclass
class Statistics:
    """What the float model did on the data. Its size does not grow with the data.

    Attributes:
        samples: The number of samples.
        peaks: For each float32 tensor that an int8 node touches.
        sensitivity: For the same tensors, and for what tables give.
        layer_inputs: For each weighted int8 node.
        row_examples: For those among them that can quantize dynamically.
        unreached: The nodes that never ran on any values, as in a branch that was not taken.
        too_small: The nodes for which int8 pays on no batch, with the reason.
        ignored: The samples that were left out, because one of them dwarfs all others.
        outputs: The graph's outputs for each batch, if calibration ran on them all.
    """

    samples: int
    peaks: dict[Tensor, Peaks]
    sensitivity: dict[Tensor, Sensitivity]
    layer_inputs: dict[Weighted, LayerInputs]
    row_examples: dict[Weighted, RowExamples]
    unreached: set[Node]
    too_small: dict[Node, str]
    ignored: Sequence[int] = ()
    outputs: Spool | None = None

    def notes(self) -> tuple[str, ...]:
        """What the user should know about the data."""
        notes = []
        if which := " or ".join(map(str, self.ignored)):
            notes.append(f"Sample {which} dwarfs all others and was ignored. Check the data.")
        if self.samples < _FEW_SAMPLES:
            notes.append(
                f"With fewer than {_FEW_SAMPLES} samples, new data may well be clipped and fare "
                "worse than these figures say. About 100 samples are enough."
            )
        return tuple(notes)


def collect(
    graph: Graph,
    nodes: Container[Node],
    batches: Sequence[samples.Batch],
    *,
    calibrated_samples: int | None,
    probed_samples: int,
    covariance: bool,
    logits: bool,
    progress: bool,
) -> Statistics:
    """Measures what `nodes` read and write."""
    numbers = samples.numbered(batches)
    if calibrated_samples:
        chosen = samples.spread_indices(batches, calibrated_samples)
        batches, numbers = [batches[i] for i in chosen], [numbers[i] for i in chosen]
    statistics = _forward(graph, nodes, batches, covariance, progress)
    outputs = None if calibrated_samples else statistics.outputs
    if (row := outlier_row(statistics.peaks.values())) is not None:
        suspects = range(row, statistics.samples, ROWS)
        batches = samples.without(batches, suspects) or batches
        del statistics  # Frees the covariances before the next ones are made.
        statistics = _forward(graph, nodes, batches, covariance, progress)
        statistics.ignored = np.concatenate(numbers)[suspects].tolist()
    statistics.outputs = outputs
    random = np.random.default_rng(0)
    for batch in shown(samples.spread(graph, batches, probed_samples), "Probing", progress):
        for probe in probes(graph, batch, random, logits):
            if probe.tensor in statistics.sensitivity:
                statistics.sensitivity[probe.tensor].add(probe, samples.size(batch))
            if isinstance(probe.producer, Weighted) and probe.producer in statistics.row_examples:
                statistics.row_examples[probe.producer].add(probe, samples.size(batch))
    return statistics


def _forward(
    graph: Graph,
    nodes: Container[Node],
    batches: Sequence[samples.Batch],
    covariance: bool,
    progress: bool,
) -> Statistics:
    ordered = [node for node in graph.flat().nodes if isinstance(node, Operator) and node in nodes]
    on_codes = [node for node in ordered if node.codings[0].needs_ranges]
    tensors = [t for n in on_codes for t in n.inputs + n.outputs if t.dtype == tf.float32]
    layers = [node for node in ordered if isinstance(node, Weighted)]
    looked_up = [node.output for node in ordered if isinstance(node, Embedding)]
    total = sum(map(samples.size, batches))
    patches = max(_PATCHES // total, _FEWEST_PATCHES_PER_SAMPLE)
    statistics = Statistics(
        total,
        {tensor: Peaks(total, tensor.channels or 1) for tensor in tensors},
        {tensor: Sensitivity(tensor.channels or 1) for tensor in tensors + looked_up},
        {node: LayerInputs(node, patches, covariance) for node in layers},
        {node: RowExamples(node) for node in layers if any(c.is_dynamic for c in node.codings)},
        set(ordered),
        {node: reason for node in ordered if (reason := node.too_small(None))},
    )
    counted = shown(batches, "Calibrating", progress)
    statistics.outputs = Spool(
        as_arrays(_observe(graph, batch, numbers.start, statistics))
        for batch, numbers in zip(counted, samples.numbered(batches), strict=True)
    )
    for node in layers:
        if node in statistics.unreached:
            del statistics.layer_inputs[node]
            statistics.row_examples.pop(node, None)
    return statistics


def _observe(
    graph: Graph, batch: samples.Batch, first: int, statistics: Statistics
) -> list[tf.Tensor]:
    """Returns the graph's outputs."""
    results: list[tf.Tensor] = []

    def visits() -> Iterator[execute.Visit]:
        results.extend((yield from execute.walk(graph, batch)))

    count = samples.size(batch)
    unseen = dict(statistics.peaks)
    for node, inputs, outputs in visits():
        # A loop writes its tensors anew in each iteration.
        unseen.update({t: statistics.peaks[t] for t in node.outputs if t in statistics.peaks})
        for tensor, value in zip(node.inputs + node.outputs, inputs + outputs, strict=True):
            if peaks := unseen.pop(tensor, None):
                peaks.add(samples.by_sample(tensor, value, count), first, count)
        if node in statistics.unreached and any(value.shape.num_elements() for value in outputs):
            statistics.unreached.remove(node)
        if isinstance(node, Operator) and node in statistics.too_small:
            if reason := node.too_small([value.shape for value in inputs]):
                statistics.too_small[node] = reason
            else:
                del statistics.too_small[node]
        if isinstance(node, Weighted) and node in statistics.layer_inputs:
            shape = tuple(outputs[0].shape)
            statistics.layer_inputs[node].add(np.asarray(inputs[0]), shape, first, count)
    return results
