"""Exports plans, and measures them beside the original."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_octet.backend.export import Export, export, export_original
from tf_octet.backend.lower import lower
from tf_octet.calibrate import samples
from tf_octet.evaluate import speed
from tf_octet.evaluate.fidelity import LIMIT_DB, detections, is_refused_nan, judged_tensors
from tf_octet.evaluate.oracle import Oracle, compare
from tf_octet.evaluate.survey import Survey
from tf_octet.ir import execute
from tf_octet.ir.graph import Tensor
from tf_octet.ir.plan import Plan
from tf_octet.plan import budget, mend
from tf_octet.plan.budget import Blame, Budget, Goal, Outcome
from tf_octet.plan.choose import Planner
from tf_octet.rewrite.prepare import Prepared


class Trials:
    """Each plan is measured once. Only the last export is kept, since it holds packed weights."""

    def __init__(
        self, prepared: Prepared, oracle: Oracle, planner: Planner, progress: bool = False
    ) -> None:
        self._prepared, self._oracle, self._planner = prepared, oracle, planner
        self._progress = progress
        graph = prepared.graph
        self._judged = judged_tensors(graph)
        # The original does not show its inner tensors, so the checked graph supplies those.
        self._inner = [tensor for tensor in self._judged if tensor not in graph.outputs]
        self._inner_values = oracle.outputs_of(graph.pruned(self._inner)) if self._inner else ()
        self._exports: dict[Plan, Export] = {}
        self._scores: dict[Plan, dict[Tensor, float]] = {}
        self._agreements: dict[Plan, list[float]] = {}
        self._surveys: dict[Plan, Survey] = {}

    @property
    def estimates(self) -> bool:
        """Whether scores are first-order estimates, since the last floats lie inside a loop."""
        return not self._judged and any(node.holds_layers for node in self._prepared.graph.nodes)

    def export(self, plan: Plan) -> Export:
        """Its state is as before calibration."""
        if plan not in self._exports:
            self._exports.clear()
            self._exports[plan] = export(self._prepared, plan)
        self._oracle.state.reset()
        return self._exports[plan]

    def scores(self, plan: Plan) -> dict[Tensor, float]:
        """The SQNR of each judged tensor, over all the data."""
        if plan not in self._scores:
            try:
                self._scores[plan] = self._measure(plan)
            except tf.errors.InvalidArgumentError as error:
                if not is_refused_nan(error):
                    raise
                self._scores[plan] = dict.fromkeys(self._judged, -LIMIT_DB)
        return self._scores[plan]

    def _measure(self, plan: Plan) -> dict[Tensor, float]:
        graph, oracle = self._prepared.graph, self._oracle
        if self.estimates:
            return dict.fromkeys(graph.outputs, self.survey(plan).errors.mean_db)
        run = functools.partial(self._prepared.run_parts, self.export(plan).module)
        selected = detections(graph).intersection(self._judged)
        unordered = [index for index, tensor in enumerate(graph.outputs) if tensor in selected]
        differences = compare(oracle.outputs, oracle.run(run), unordered)
        self._agreements[plan] = [each.agreement for each in differences]
        found = dict(zip(graph.outputs, differences, strict=True))
        if self._inner:
            inner = execute.as_function(lower(graph, plan, self._inner))
            actual = oracle.run(lambda batch: inner(*batch))
            found.update(zip(self._inner, compare(self._inner_values, actual), strict=True))
        return {tensor: found[tensor].sqnr.db for tensor in self._judged}

    def sqnr(self, plan: Plan) -> float:
        return min(self.scores(plan).values(), default=LIMIT_DB)

    def fidelity(self, plan: Plan) -> list[tuple[str, float | None, float | None]]:
        """Each output's name, and its SQNR if it is judged or its agreement if it is discrete."""
        prepared, scores = self._prepared, self.scores(plan)
        key, part = next(iter(prepared.parts.items()))
        found = []
        for name, index in zip(prepared.interfaces[key].output_names, part.outputs, strict=True):
            tensor = prepared.graph.outputs[index]
            is_counted = plan in self._agreements and not (
                tensor.dtype.is_floating or tensor.dtype.is_complex
            )
            found.append(
                (name, scores.get(tensor), self._agreements[plan][index] if is_counted else None)
            )
        return found

    def times(self, plan: Plan) -> tuple[float, float, int] | None:
        """Milliseconds for the original and for the plan, and the number of samples in a call."""
        prepared = self._prepared
        if self._oracle.failure or self.sqnr(plan) <= -LIMIT_DB:
            return None
        key, part = next(iter(prepared.parts.items()))
        models = prepared.original, self.export(plan).module
        for batch in (
            samples.spread(prepared.graph, self._oracle.batches, 1)[0],
            self._oracle.batches[0],
        ):
            inputs = [batch[i] for i in part.inputs]
            with contextlib.suppress(tf.errors.OpError):  # A model may refuse a lone sample.
                before, after = speed.median_ms([functools.partial(m, key, inputs) for m in models])
                return before, after, samples.size(batch)
        return None

    def survey(self, plan: Plan) -> Survey:
        if plan not in self._surveys:
            graph, oracle = self._prepared.graph, self._oracle
            batches = samples.spread(graph, oracle.batches, self._planner.effort.probed_samples)
            self._surveys[plan] = Survey(graph, plan, oracle.state, batches, self._progress)
        return self._surveys[plan]

    def blame(self, plan: Plan) -> Blame:
        survey = self.survey(plan)
        total = sum(survey.work.values()) or 1
        work = {node: count / total for node, count in survey.work.items()}
        return Blame(survey.errors.shares(), work, survey.errors.predicted_db)

    def default(self, narrow: bool) -> tuple[Plan, list[str]]:
        """The plan without a budget, with 4-bit weights if `narrow`. Also returns notes.

        A collapse is mended at 8 bits, where it stands out. Logits are not judged by their SQNR.
        """
        planner = self._planner
        if planner.effort.language:
            if narrow:
                planner.narrow(planner.candidates)
            return planner.plan(), []
        plan, notes = self._mended()
        if narrow:
            int8, reasons = plan.placement.int8, plan.placement.reasons
            floats = {node: reason for node, reason in reasons.items() if reason == mend.REASON}
            plan = planner.plan(floats, int8 | planner.narrow(int8))
        return plan, notes

    def _mended(self) -> tuple[Plan, list[str]]:
        trials = self
        if ignored := self._planner.statistics.ignored:  # Their error is no layer's fault.
            batches = self._oracle.batches
            oracle = Oracle(self._prepared, samples.without(batches, ignored) or batches)
            trials = Trials(self._prepared, oracle, self._planner, self._progress)

        def sqnr(plan: Plan) -> float:
            noisy = trials.sqnr(plan) < mend.GOOD_DB and self._oracle.is_random
            return LIMIT_DB if noisy else trials.sqnr(plan)

        return mend.mend(self._planner, sqnr, trials.blame)

    def meet(self, wanted: Budget, make_model: Callable[[Export], Any], narrow: bool) -> Outcome:
        """Raises `ValueError` if no layer can be int8. The metric gets `make_model`'s."""
        if narrow:
            self._planner.narrow(self._planner.candidates)
        goals = []
        if wanted.min_sqnr is not None:
            goals.append(Goal("SQNR", float(wanted.min_sqnr), self.sqnr))
        if wanted.metric is not None and wanted.max_drop is not None:
            score = functools.partial(_metric_score, wanted.metric, make_model)
            baseline = score(self._float_export())
            if not math.isfinite(baseline):
                raise ValueError(f"The metric gives {baseline} for the float model.")
            least = baseline - float(wanted.max_drop)
            goals.append(Goal("metric", least, lambda plan: score(self.export(plan))))
        return budget.meet(goals, self._planner, self.blame)

    def _float_export(self) -> Export:
        if self._oracle.failure:
            return self.export(
                self._planner.plan(dict.fromkeys(self._planner.graph.all_nodes(), "float"))
            )
        self._oracle.state.reset()
        return export_original(self._prepared)


def _metric_score(
    metric: Callable[[Any], float], make_model: Callable[[Export], Any], exported: Export
) -> float:
    try:
        result = metric(make_model(exported))
    except tf.errors.InvalidArgumentError as error:
        if not is_refused_nan(error):
            raise
        return math.nan
    try:
        return float(result)
    except (TypeError, ValueError):
        raise TypeError(f"The metric must return one number, not {result!r}.") from None
