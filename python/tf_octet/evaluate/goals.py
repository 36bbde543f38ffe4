"""Measures plans for an accuracy budget."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_octet.backend.lower import lower
from tf_octet.calibrate import samples
from tf_octet.calibrate.sensitivity import probes
from tf_octet.evaluate.fidelity import Sqnr, judged_tensors
from tf_octet.evaluate.oracle import Oracle
from tf_octet.evaluate.own_errors import OwnErrors
from tf_octet.frontend.original import Original
from tf_octet.ir import execute
from tf_octet.ir.graph import Node
from tf_octet.ir.plan import Plan
from tf_octet.operators import cost
from tf_octet.plan.budget import REASON, Budget, Goal, Outcome, meet
from tf_octet.plan.choose import Planner


def meet_budget(
    budget: Budget,
    planner: Planner,
    original: Original,
    batches: Sequence[samples.Batch],
    make_model: Callable[[Plan], Any],
) -> Outcome:
    """Raises `ValueError` if the budget leaves no layer in int8. The metric gets `make_model`'s."""
    goals = _goals(budget, planner, original, batches, make_model)
    return meet(
        goals, planner, _work(planner, batches), functools.partial(_blame, planner, batches)
    )


def _work(planner: Planner, batches: Sequence[samples.Batch]) -> dict[Node, float]:
    counts = cost.multiply_adds(planner.graph, batches[0])
    total = sum(counts.values()) or 1
    return {node: count / total for node, count in counts.items()}


def _blame(planner: Planner, batches: Sequence[samples.Batch], plan: Plan) -> dict[Node, float]:
    errors = OwnErrors(plan, planner.graph.nodes)
    random = np.random.default_rng(0)
    for batch in samples.spread(planner.graph, batches, planner.effort.probed_samples):
        for probe in probes(planner.graph, batch, random):
            errors.add(probe, samples.size(batch))
    return errors.shares()


def _goals(
    budget: Budget,
    planner: Planner,
    original: Original,
    batches: Sequence[samples.Batch],
    make_model: Callable[[Plan], Any],
) -> list[Goal]:
    goals = []
    if budget.min_sqnr is not None:
        goals.append(
            Goal("SQNR", float(budget.min_sqnr), _sqnr_score(planner, Oracle(original, batches)))
        )
    if budget.metric is not None and budget.max_drop is not None:
        score = functools.partial(_metric_score, budget.metric, make_model)
        baseline = score(planner.plan(dict.fromkeys(planner.graph.nodes, REASON)))
        if not math.isfinite(baseline):
            raise ValueError(f"The metric gives {baseline} for the float model.")
        goals.append(Goal("metric", baseline - float(budget.max_drop), score))
    return goals


def _metric_score(
    metric: Callable[[Any], float], make_model: Callable[[Plan], Any], plan: Plan
) -> float:
    result = metric(make_model(plan))
    try:
        return float(result)
    except (TypeError, ValueError):
        raise TypeError(f"The metric must return one number, not {result!r}.") from None


def _sqnr_score(planner: Planner, oracle: Oracle) -> Callable[[Plan], float]:
    graph, tensors = planner.graph, judged_tensors(planner.graph)
    judge = oracle.judge(graph)
    return lambda plan: min(
        judge(execute.as_function(lower(graph, plan, tensors))), default=Sqnr().db
    )
