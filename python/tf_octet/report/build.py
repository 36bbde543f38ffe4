"""Measures a plan on some calibration samples, and fills in the report."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.backend.lower import lower
from tf_octet.calibrate import samples
from tf_octet.calibrate.sensitivity import probes
from tf_octet.evaluate.fidelity import Sqnr, judged_tensors
from tf_octet.evaluate.oracle import Oracle
from tf_octet.evaluate.own_errors import OwnError, OwnErrors
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.plan import Plan
from tf_octet.operators import cost
from tf_octet.plan.budget import Outcome
from tf_octet.report import advice
from tf_octet.report.report import Report
from tf_octet.report.rows import Row

_BINS = 32
_BINNED_VALUES_PER_BATCH = 4096


def build_report(
    graph: Graph,
    plan: Plan,
    oracle: Oracle | None,
    *,
    notes: Sequence[str] = (),
    budget: Outcome | None = None,
    progress: bool = False,
) -> Report:
    """Measures on all of the oracle's batches, so give it few. Without one, no error is known."""
    batches = oracle.batches if oracle else []
    survey = _Survey(graph, plan, batches[0] if batches else None)
    sqnr = None
    if oracle:
        oracle.state.reset()
        for batch in samples.shown(batches, "Measuring", progress):
            survey.add(batch, oracle.state.snapshot())
        sqnr = survey.judge(oracle)
    report = Report(survey.rows(), sqnr, sum(map(samples.size, batches)))
    if budget is not None:
        notes = [advice.on_budget(budget, report.int8_fraction), *notes]
        # The budget's figure covers all the data.
        scores = {name: score for name, _, score in budget.scores}
        report = dataclasses.replace(report, sqnr=scores.get("SQNR", report.sqnr))
    others = [node for node in graph.nodes if node not in survey.work]
    return dataclasses.replace(report, notes=(*notes, *advice.on_float_ops(others, plan.placement)))


class _Values:
    """The extremes of a tensor, a random sample of it, and the converted model's error in it."""

    def __init__(self) -> None:
        self.sqnr = Sqnr()
        self.low, self.high = np.inf, -np.inf
        self._picked: list[Array] = []

    def add(self, exact: tf.Tensor, actual: tf.Tensor, random: np.random.Generator) -> None:
        self.sqnr.add(exact, actual)
        values = np.asarray(exact).ravel()
        if not np.isfinite(values).all():
            values = values[np.isfinite(values)]
        if values.size:
            self.low = min(self.low, float(values.min()))
            self.high = max(self.high, float(values.max()))
            count = min(values.size, _BINNED_VALUES_PER_BATCH)
            self._picked.append(random.choice(values, count, replace=False))

    def histogram(self) -> tuple[float, float, tuple[int, ...]]:
        if not self._picked:
            return 0.0, 0.0, ()
        above = np.concatenate(self._picked).astype(np.float64) - self.low
        counts, _ = np.histogram(above, _BINS, (0, self.high - self.low or 1))
        return self.low, self.high, tuple(counts.tolist())


class _Survey:
    """Compares the converted model with the float one, batch by batch."""

    def __init__(self, graph: Graph, plan: Plan, example: samples.Batch | None) -> None:
        counts = cost.multiply_adds(graph, example)
        size = samples.size(example or ())
        self.work = {node: round(count / size) for node, count in counts.items()}
        self._measured = example is not None
        self._graph, self._plan = graph, plan
        self._errors = OwnErrors(plan, graph.nodes)
        self._nodes = [n for n in graph.nodes if n in self.work or n in self._errors.by_node]
        self._judged = judged_tensors(graph) if self._measured else []
        results = [node.output for node in self._nodes if len(node.outputs) == 1]
        self._values = {tensor: _Values() for tensor in results + self._judged}
        # Traced, because TensorFlow never frees an eager op's kernel, which holds its weights.
        self._converted = execute.as_function(lower(graph, plan, list(self._values)))
        self._verdicts: dict[Tensor, float] = {}
        self._random = np.random.default_rng(0)

    def add(self, batch: samples.Batch, restore_state: Callable[[], None]) -> None:
        actual = self._run(batch)
        restore_state()
        for probe in probes(self._graph, batch, self._random):
            self._errors.add(probe, samples.size(batch))
            if probe.tensor in actual:
                self._values[probe.tensor].add(probe.value, actual.pop(probe.tensor), self._random)

    def judge(self, oracle: Oracle) -> float | None:
        """Gives the worst output's SQNR. The rows that end in an output get the oracle's too."""

        def judged(*batch: Array) -> list[tf.Tensor]:
            return list(map(self._run(batch).__getitem__, self._judged))

        self._verdicts = dict(zip(self._judged, oracle.judge(self._graph)(judged), strict=True))
        return min(self._verdicts.values(), default=None)

    def _run(self, batch: samples.Batch) -> dict[Tensor, tf.Tensor]:
        return dict(zip(self._values, self._converted(*batch), strict=True))

    def rows(self) -> tuple[Row, ...]:
        shares = self._errors.shares()
        rows = [self._row(node, shares.get(node, 0.0)) for node in self._nodes]
        errors = self._errors.by_node
        worst, total = Report(tuple(rows)).worst, sum(self.work.values())
        return tuple(
            dataclasses.replace(row, advice=advice.for_row(row, node, errors[node], total))
            if row in worst
            else row
            for node, row in zip(self._nodes, rows, strict=True)
        )

    def _row(self, node: Node, share: float) -> Row:
        int8 = node in self._plan.placement.int8
        own = self._errors.by_node.get(node, OwnError())
        values = self._values.get(node.output, _Values())
        low, high, histogram = values.histogram()
        return Row(
            name=node.name,
            kind=node.kind,
            weighted=node in self.work,
            int8=int8,
            reason=None if int8 else self._plan.placement.reasons[node],
            multiply_adds=self.work.get(node, 0),
            own_sqnr=own.sqnr.db if int8 and self._measured else None,
            accumulated_sqnr=self._verdicts.get(node.output, values.sqnr.db) if histogram else None,
            error_share=share,
            clipped=own.clipped / max(own.inputs, 1),
            low=low,
            high=high,
            histogram=histogram,
            row_scales=int8 and self._plan.placement.int8[node].is_dynamic,
        )
