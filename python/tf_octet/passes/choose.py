"""Chooses a plan: what runs in int8, with which steps and which weights."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np
import threadpoolctl

from tf_octet.calibration import ranges, samples
from tf_octet.calibration.statistics import collect
from tf_octet.graph.ir import Array, Graph, Node, Tensor
from tf_octet.graph.nodes import Depthwise, Fused, Weighted
from tf_octet.graph.plan import Encoding, Placement, Plan, Tie, Weights
from tf_octet.passes.compensate import compensate
from tf_octet.passes.correct_bias import correct_bias
from tf_octet.passes.float_shortcuts import float_shortcuts
from tf_octet.passes.place import place
from tf_octet.passes.round_weights import nearest


@dataclasses.dataclass(frozen=True)
class Effort:
    """Which techniques run, and on how much of the data.

    Attributes:
        calibrated_samples: About how many samples give ranges and moments. None is all.
        probed_samples: About how many get a backward pass, for the plan and again for the report.
    """

    ranges_by_error: bool = True
    per_channel: bool = True
    correct_bias: bool = True
    compensate: bool = True
    float_shortcuts: bool = True
    calibrated_samples: int | None = None
    probed_samples: int = 16


FULL = Effort()
FAST = Effort(compensate=False, float_shortcuts=False, calibrated_samples=32, probed_samples=4)


class Planner:
    """Calibrates once. Plans that keep different layers in float then share most of their work."""

    def __init__(
        self,
        graph: Graph,
        batches: Sequence[samples.Batch],
        effort: Effort = FULL,
        progress: bool = False,
    ) -> None:
        self.graph = graph
        self.effort = effort
        with _one_blas_thread():
            self.statistics = collect(
                graph,
                place(graph).int8,
                batches,
                calibrated_samples=effort.calibrated_samples,
                probed_samples=effort.probed_samples,
                covariance=effort.compensate,
                progress=progress,
            )
        self._ranges: dict[Hashable, ranges.Range] = {}
        self._weights: dict[Hashable, Weights] = {}
        self._unfit = self._unfit_nodes()
        self._ceilings = {
            node.output: node.activation.high
            for node in graph.nodes
            if isinstance(node, Fused) and 0 <= node.activation.low < node.activation.high
        }

    def plan(self, keep_float: Mapping[Node, str] | None = None) -> Plan:
        """Returns the plan in which the nodes of `keep_float` stay float too."""
        with _one_blas_thread():
            return self._plan(place(self.graph, {**self._unfit, **(keep_float or {})}))

    def _plan(self, placement: Placement) -> Plan:
        layers = [node for node in self.statistics.layer_inputs if node in placement.int8]
        summed = {node.inputs[0] for node in layers if not isinstance(node, Depthwise)}
        chosen = {tie: self._range(tie, not summed.isdisjoint(tie.slots)) for tie in placement.ties}
        wide = float_shortcuts(chosen, self.statistics) if self.effort.float_shortcuts else set()
        encodings: dict[Tensor, Encoding] = {}
        for tie, own in chosen.items():
            if tie not in wide:
                encodings |= tie.encodings(self._within_clamps(tie, own), own.zero_point)
        weights = {node: self._round(node, encodings[node.inputs[0]].step) for node in layers}
        return Plan(placement, encodings, weights)

    def _unfit_nodes(self) -> dict[Node, str]:
        peaks = self.statistics.peaks
        endless = {tensor for tensor in peaks if not np.isfinite(peaks[tensor].reach).all()}
        return {
            node: "it meets NaN or infinity on the calibration data"
            for node in self.graph.nodes
            if not endless.isdisjoint(node.inputs + node.outputs)
        }

    def _range(self, tie: Tie, summed: bool) -> ranges.Range:
        if not self.effort.ranges_by_error:
            return ranges.min_max(tie, self.statistics)
        key = (frozenset(tie.slots), tie.size, summed, self.effort.per_channel)
        if key not in self._ranges:
            self._ranges[key] = ranges.by_error(
                tie, self.statistics, per_channel=self.effort.per_channel, summed=summed
            )
        return self._ranges[key]

    def _within_clamps(self, tie: Tie, own: ranges.Range) -> Array:
        """No range passes a clamp such as ReLU6's, so that saturation does the clamp's work."""
        ceiling = ranges.by_slot(
            tie, np.maximum, lambda t: np.full(t.channels or 1, self._ceilings.get(t, np.inf))
        )
        steps: Array = np.minimum(own.steps, ceiling / max(255 - own.zero_point, 1))
        return steps

    def _round(self, node: Weighted, input_step: Array) -> Weights:
        key = (node, input_step.tobytes(), self.effort.compensate, self.effort.correct_bias)
        if key not in self._weights:
            inputs = self.statistics.layer_inputs[node]
            weights = nearest(node, input_step)
            if self.effort.compensate:
                weights = compensate(node, input_step, weights, inputs)
            if self.effort.correct_bias:
                weights = correct_bias(node, input_step, weights, inputs)
            self._weights[key] = weights
        return self._weights[key]


_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


def _one_blas_thread() -> AbstractContextManager[object]:
    """NumPy's products are small here, and its idle threads would spin against TensorFlow's."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
