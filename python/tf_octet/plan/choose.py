"""Chooses a plan: what runs in int8, with which scales and which weights."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np
import threadpoolctl

from tf_octet.calibrate import ranges, samples
from tf_octet.calibrate.progress import shown
from tf_octet.calibrate.statistics import collect
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.plan import NO_SMOOTHING, Encoding, Placement, Plan, Smoothing, Tie, Weights
from tf_octet.ir.scheme import ACTIVATION_CODES, BLOCK_CODES, WEIGHT_CODES, Coding, Scheme
from tf_octet.operators import Fused, Operator, Weighted
from tf_octet.operators.embedding import Embedding
from tf_octet.plan import learnt, tied
from tf_octet.plan.compensate import compensate
from tf_octet.plan.correct_bias import correct_bias
from tf_octet.plan.fast_activations import fast_activations
from tf_octet.plan.float_shortcuts import float_shortcuts
from tf_octet.plan.narrow import narrow_codings, table_loss
from tf_octet.plan.place import place, without_weights
from tf_octet.plan.smooth import in_common, smooth

# Per-row scales make the layer before write floats. All the layers that keep fixed scales to save
# that may together add this part to the error.
_FIXED_ALLOWANCE = 0.1
_UNREACHED = "the calibration data never reaches it"


@dataclasses.dataclass(frozen=True)
class Effort:
    """Which techniques run, and on how much of the data.

    Attributes:
        calibrated_samples: About how many samples give ranges and moments. None is all.
        probed_samples: About how many get a backward pass, for the plan and again for the report.
        language: The graph gives a language model's logits. Its products all get per-row scales,
            and all else stays float, so that decoding can run the same ops token by token.
    """

    ranges_by_error: bool = True
    per_channel: bool = True
    correct_bias: bool = True
    compensate: bool = True
    float_shortcuts: bool = True
    row_scales: bool = True
    calibrated_samples: int | None = None
    probed_samples: int = 16
    language: bool = False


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
        self._progress = progress
        self._floats = without_weights(graph) if effort.language else {}
        self.candidates = place(graph, self._floats).int8
        with _one_blas_thread():
            self.statistics = collect(
                graph,
                self.candidates,
                batches,
                calibrated_samples=effort.calibrated_samples,
                probed_samples=effort.probed_samples,
                covariance=effort.compensate,
                logits=effort.language,
                progress=progress,
            )
        self._ranges: dict[Hashable, ranges.Range] = {}
        self._weights: dict[Hashable, Weights] = {}
        self._groups = tied.repeated(graph)
        self._repeated = {node for group in self._groups for node in group}
        by_row = graph.flat().nodes if effort.language else self._repeated
        self._rangeless: dict[Node, Coding] = {
            node: coding
            for node in (*self.statistics.unreached, *by_row)
            if isinstance(node, Operator) and (coding := node.rangeless_coding)
        }
        self._unfit = self._unfit_nodes()
        self._grids = learnt.grids_of(graph)
        self._rounded = learnt.grids_of(graph, implied=True)
        self._heads = tied.heads_of(graph)
        self._ceilings = {
            node.output: node.activation.high
            for node in graph.flat().nodes
            if isinstance(node, Fused) and 0 <= node.activation.low < node.activation.high
            if not node.grid
        }
        self._smooth = functools.cache(functools.partial(smooth, statistics=self.statistics))
        self._smoothing = functools.cache(self._shared_smoothing)
        self._narrow: dict[Node, Coding] = {}
        with _one_blas_thread():
            self._dynamic = self._choose_row_scales()

    def narrow(self, int8: Container[Node]) -> dict[Node, Coding]:
        """Gives 4-bit weights to most of these nodes in later plans, and returns their codings."""

        def loss(node: Operator) -> float:
            if isinstance(node, Embedding):
                return table_loss(node, self.statistics.sensitivity[node.output])
            if node not in self.statistics.row_examples:
                return 0.0
            few, many = (self._smooth(node, scheme=s).error for s in (BLOCK_CODES, WEIGHT_CODES))
            return few - many

        with _one_blas_thread():
            self._narrow = narrow_codings(self.graph, int8, loss)
        return self._narrow

    def plan(
        self,
        keep_float: Mapping[Node, str] | None = None,
        codings: Mapping[Node, Coding] | None = None,
    ) -> Plan:
        """The plan with more nodes in float, and with other schemes for some."""
        with _one_blas_thread():
            floats = {**self._unfit, **(keep_float or {})}
            chosen = self._dynamic if self.effort.row_scales else {}
            codings = {**chosen, **self._rangeless, **self._narrow, **(codings or {})}
            return self._plan(place(self.graph, floats, codings))

    def _shared_smoothing(self, node: Node, scheme: Scheme) -> Smoothing:
        """Products with the same weights must have the same."""
        group: Sequence[Node] = next((each for each in self._groups if node in each), [node])
        if node is not group[0]:
            return self._smoothing(group[0], scheme)
        seen = {
            n: self._smooth(n, scheme=scheme) for n in self.statistics.row_examples if n in group
        }
        if len(group) > 1:
            return in_common(seen, self.statistics, scheme)
        return next((choice.smoothing for choice in seen.values()), NO_SMOOTHING)

    def _choose_row_scales(self) -> dict[Node, Coding]:
        """The products that do better with a scale for each row than with fixed scales."""
        fixed = place(self.graph, self._unfit, self._rangeless)
        choices = {
            node: self._smooth(node, scheme=WEIGHT_CODES)
            for node in shown(self.statistics.row_examples, "Smoothing", self._progress, "layer")
            if node in fixed.int8 and node not in self._rangeless
        }
        if not choices:
            return {}
        errors = {tie: found.error for tie, found in self._tie_ranges(fixed).items()}
        ties = {tensor: tie for tie in errors for tensor in tie.slots}
        least = errors | {
            ties[n.inputs[0]]: min(errors[ties[n.inputs[0]]], choices[n].error) for n in choices
        }
        price = _FIXED_ALLOWANCE * sum(least.values()) / len(self.statistics.layer_inputs)

        def gains(node: Weighted) -> bool:
            x = node.inputs[0]
            if learnt.range_of(ties[x], self._grids):
                return False
            error = errors[ties[x]] or np.inf  # Too few samples leave it unmeasured.
            return error - choices[node].error > price * (x not in fixed.unrounded)

        return {n: next(c for c in n.codings if c.is_dynamic) for n in choices if gains(n)}

    def _tie_ranges(self, placement: Placement) -> dict[Tie, ranges.Range]:
        coded = {node for node, coding in placement.int8.items() if coding.needs_ranges}
        layers = self.statistics.layer_inputs
        summed = {node.inputs[0] for node in layers if node in coded and node.mixes_channels}
        return {tie: self._range(tie, not summed.isdisjoint(tie.slots)) for tie in placement.ties}

    def _plan(self, placement: Placement) -> Plan:
        chosen = self._tie_ranges(placement)
        wide = float_shortcuts(chosen, self.statistics) if self.effort.float_shortcuts else set()
        encodings: dict[Tensor, Encoding] = {}
        for tie, found in chosen.items():
            if tie not in wide:
                encodings |= tie.encodings(self._within_clamps(tie, found), found.zero_point)
        smoothings: dict[Node, Smoothing] = {
            node: self._smoothing(node, coding.weights)
            for node, coding in placement.int8.items()
            if coding.is_dynamic
        }
        weights: dict[Node, Weights] = {}
        for node, coding in shown(placement.int8.items(), "Rounding", self._progress, "layer"):
            if isinstance(node, Operator) and coding.weights:
                smoothing = smoothings.get(node, NO_SMOOTHING)
                scale = encodings[node.inputs[0]].scale if coding.needs_ranges else smoothing.scale
                weights[node] = self._round(node, coding, scale, smoothing.shift)
        plan = tied.share(Plan(placement, encodings, weights, smoothings), self._heads)
        row_errors: dict[Node, float] = {
            node: self._smooth(node, scheme=placement.int8[node].weights).error
            for node in self.statistics.row_examples
            if node in smoothings
        }
        plan.fast_activations = fast_activations(self.graph, plan, self.statistics, row_errors)
        return plan

    def _unfit_nodes(self) -> dict[Node, str]:
        peaks = self.statistics.peaks
        endless = {tensor for tensor in peaks if not np.isfinite(peaks[tensor].reach).all()}
        unfit = {
            node: "it meets NaN or infinity on the calibration data"
            for node in self.graph.flat().nodes
            if not endless.isdisjoint(node.inputs + node.outputs)
        }
        unreached = [node for node in self.statistics.unreached if node not in self._rangeless]
        return (
            dict.fromkeys(unreached, _UNREACHED) | self.statistics.too_small | unfit | self._floats
        )

    def _range(self, tie: Tie, summed: bool) -> ranges.Range:
        if fixed := learnt.range_of(tie, self._grids):
            return fixed
        if not self.effort.ranges_by_error:
            return ranges.min_max(tie, self.statistics)
        # Another placement may number the channels of the same tensors in another order.
        slots = frozenset((tensor, each.tobytes()) for tensor, each in tie.slots.items())
        key = (slots, frozenset(tie.sources), summed, self.effort.per_channel)
        if key not in self._ranges:
            self._ranges[key] = ranges.by_error(
                tie, self.statistics, per_channel=self.effort.per_channel, summed=summed
            )
        return self._ranges[key]

    def _within_clamps(self, tie: Tie, found: ranges.Range) -> Array:
        """No range passes a clamp such as ReLU6's, so that saturation does the clamp's work."""
        ceiling = ranges.by_slot(
            tie, np.maximum, lambda t: np.full(t.channels or 1, self._ceilings.get(t, np.inf))
        )
        scales: Array = np.minimum(
            found.scales, ceiling / max(ACTIVATION_CODES.largest - found.zero_point, 1)
        )
        return scales

    def _round(self, node: Operator, coding: Coding, input_scale: Array, shift: Array) -> Weights:
        """Only a layer with per-row scales has a `shift` other than 0."""
        assert coding.weights is not None
        key = (
            node,
            coding,
            input_scale.tobytes(),
            self.effort.compensate,
            self.effort.correct_bias,
        )
        if key not in self._weights:
            weights = node.nearest(coding.weights, input_scale)
            if isinstance(node, Weighted):
                inputs = self.statistics.layer_inputs.get(node)
                # Compensation moves weights from their nearest codes, which others may share.
                shared = node in self._repeated or any(node is h for h, _ in self._heads.values())
                if inputs and self.effort.compensate and not shared:
                    weights = compensate(node, coding.weights, input_scale, weights, inputs)
                if shift.any():
                    # The shift is the inputs' mean, and it passes through the unrounded weights.
                    bias = node.bias + shift.astype(np.float64) @ node.weights
                    weights = dataclasses.replace(weights, bias=bias.astype(np.float32))
                elif inputs and self.effort.correct_bias:
                    rounds = coding.needs_ranges and node.inputs[0] not in self._rounded
                    weights = correct_bias(node, input_scale, weights, inputs, rounds)
            self._weights[key] = weights
        return self._weights[key]


_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


def _one_blas_thread() -> AbstractContextManager[object]:
    """NumPy's products are small here, and its idle threads would spin against TensorFlow's."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
