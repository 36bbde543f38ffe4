"""Fills in the report from what was measured."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from tf_octet.backend.export import Export
from tf_octet.evaluate.own_errors import OwnError
from tf_octet.evaluate.survey import Survey, Values
from tf_octet.evaluate.trials import Trials
from tf_octet.ir.graph import Node, Tensor
from tf_octet.ir.plan import Plan
from tf_octet.ops.library import isa
from tf_octet.plan.budget import Outcome
from tf_octet.report import advice
from tf_octet.report.report import Report
from tf_octet.report.rows import Output, Row, Speed, Verdict
from tf_octet.rewrite.prepare import Prepared


def sized_verdict(prepared: Prepared, exported: Export) -> Verdict:
    """All that is known without data."""
    graphs = [prepared.imported, *prepared.imported_others.values()]
    inputs = (t for graph in graphs for node in graph.all_nodes() for t in node.inputs)
    sizes = {t.digest: t.value.nbytes for t in inputs if t.value is not None and t.dtype.is_numeric}
    return Verdict(prepared.source.name, sum(sizes.values()), exported.module.weight_bytes)


def measured_verdict(prepared: Prepared, trials: Trials, plan: Plan, fast: bool) -> Verdict:
    times = trials.times(plan)
    return dataclasses.replace(
        sized_verdict(prepared, trials.export(plan)),
        outputs=tuple(Output(*each) for each in trials.fidelity(plan)),
        fast=fast,
        is_language_model=bool(prepared.source.language),
        speed=Speed(*times, isa()) if times else None,
    )


def build_report(
    survey: Survey,
    scores: Mapping[Tensor, float],
    verdict: Verdict,
    notes: Sequence[str] = (),
    budget: Outcome | None = None,
) -> Report:
    """`scores` has the SQNR of each judged tensor against the original, over all the data."""
    shares = survey.errors.shares()
    rows = [_row(survey, scores, node, shares.get(node, 0.0)) for node in survey.nodes]
    worst, total = Report(tuple(rows)).worst, sum(survey.work.values())
    for index, (node, row) in enumerate(zip(survey.nodes, rows, strict=True)):
        if row in worst:
            text = advice.for_row(row, node, survey.errors.by_node[node], total)
            rows[index] = dataclasses.replace(row, advice=text)
    report = Report(tuple(rows), min(scores.values(), default=None), survey.samples, (), verdict)
    if budget is not None:
        notes = [advice.on_budget(budget, report.int8_fraction), *notes]
    reasons = survey.plan.placement.reasons.items()
    floats = {n: why for n, why in reasons if n not in survey.work and not n.holds_layers}
    return dataclasses.replace(report, notes=(*notes, *advice.on_float_ops(floats)))


def _row(survey: Survey, scores: Mapping[Tensor, float], node: Node, share: float) -> Row:
    coding = survey.plan.placement.int8.get(node)
    own = survey.errors.by_node.get(node, OwnError())
    result = next(iter(node.outputs), None)
    values = survey.values.get(result, Values()) if result else Values()
    low, high, histogram = values.histogram()
    return Row(
        name=node.name,
        kind=node.kind,
        weighted=node in survey.work,
        int8=coding is not None,
        reason=survey.plan.placement.reasons.get(node),
        multiply_adds=survey.work.get(node, 0),
        own_sqnr=own.sqnr.db if coding and own.probes else None,
        accumulated_sqnr=scores.get(node.output, values.sqnr.db) if histogram else None,
        error_share=share,
        clipped=own.clipped / max(own.inputs, 1),
        low=low,
        high=high,
        histogram=histogram,
        row_scales=coding is not None and coding.is_dynamic,
        weight_bits=coding.weights.bits if coding and coding.weights else Row.weight_bits,
    )
