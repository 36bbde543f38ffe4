"""Returns the fewest and cheapest layers to float until an accuracy budget holds."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_octet.calibration import samples
from tf_octet.calibration.fidelity import Sqnr, judged_tensors
from tf_octet.calibration.own_errors import OwnErrors
from tf_octet.calibration.sensitivity import probes
from tf_octet.graph import cost, export
from tf_octet.graph.ir import Node
from tf_octet.graph.plan import Plan
from tf_octet.passes.choose import Planner
from tf_octet.passes.lower import lower

REASON = "the accuracy budget needs it"
# Each try of a layer back in int8 costs a run over the data, or a call of the user's metric.
_MOST_SECOND_TRIES = 24


@dataclasses.dataclass(frozen=True)
class Budget:
    """The options of `quantize` that set a budget, checked."""

    min_sqnr: float | None = None
    metric: Callable[[Any], float] | None = None
    max_drop: float | None = None

    def __post_init__(self) -> None:
        if (self.metric is None) != (self.max_drop is None):
            raise ValueError("metric and max_drop go together: give both or neither.")
        if self.metric is not None and not callable(self.metric):
            raise TypeError(f"metric must be a function of a model, not {self.metric!r}.")
        for name, value in (("min_sqnr", self.min_sqnr), ("max_drop", self.max_drop)):
            if value is not None and not (isinstance(value, numbers.Real) and math.isfinite(value)):
                raise ValueError(f"{name} must be a finite number, not {value!r}.")
        if self.max_drop is not None and self.max_drop < 0:
            raise ValueError(f"max_drop cannot be negative, but it is {self.max_drop}.")

    def __bool__(self) -> bool:
        return self.min_sqnr is not None or self.metric is not None


class Goal(NamedTuple):
    """A score, of which more is better, and the least that will do."""

    name: str
    least: float
    score: Callable[[Plan], float]


class Outcome(NamedTuple):
    """A plan that holds the budget.

    Attributes:
        scores: For each goal, its name, the least score allowed and the plan's score.
        moved: The part of all multiply-adds that went back to float.
    """

    plan: Plan
    scores: list[tuple[str, float, float]]
    moved: float


def meet(
    budget: Budget,
    planner: Planner,
    batches: Sequence[samples.Batch],
    make_model: Callable[[Plan], Any],
) -> Outcome:
    """Raises `ValueError` if the budget leaves no layer in int8. The metric gets `make_model`'s."""
    goals = _goals(budget, planner, batches, make_model)

    @functools.cache
    def plan_with(kept: frozenset[Node]) -> Plan:
        return planner.plan(dict.fromkeys(kept, REASON))

    @functools.cache
    def score(goal: Goal, kept: frozenset[Node]) -> float:
        return goal.score(plan_with(kept))

    def holds(kept: Sequence[Node]) -> bool:
        return all(score(goal, frozenset(kept)) >= goal.least for goal in goals)

    first = plan_with(frozenset())
    work = _work(planner, batches)
    kept = frozenset([] if holds([]) else _fewest(_ranked(planner, first, batches, work), holds))
    plan = plan_with(kept)
    if not holds(list(kept)) or (first.weights and not plan.weights):
        wanted = " and ".join(f"{goal.name} >= {goal.least:.6g}" for goal in goals)
        found = " and ".join(f"{score(goal, frozenset()):.6g}" for goal in goals)
        raise ValueError(
            f"The budget, {wanted}, cannot hold unless every layer is float. With every layer in "
            f"int8 the model scores {found}. Relax the budget or give more calibration data."
        )
    moved = sum(work.get(node, 0.0) for node in first.weights if node not in plan.weights)
    return Outcome(plan, [(goal.name, goal.least, score(goal, kept)) for goal in goals], moved)


def _fewest(ranked: list[Node], holds: Callable[[Sequence[Node]], bool]) -> list[Node]:
    """Finds the shortest start of `ranked` that holds, then drops those that it can do without."""
    most = 1
    while most < len(ranked) and not holds(ranked[:most]):
        most *= 2
    lengths = range(most // 2 + 1, min(most, len(ranked)))
    length = lengths.start + bisect.bisect_left(lengths, True, key=lambda n: holds(ranked[:n]))
    kept = ranked[:length]
    for node in kept[-2::-1][:_MOST_SECOND_TRIES]:
        others = [other for other in kept if other is not node]
        if holds(others):
            kept = others
    return kept


def _work(planner: Planner, batches: Sequence[samples.Batch]) -> dict[Node, float]:
    counts = cost.multiply_adds(planner.graph, batches[0])
    total = sum(counts.values()) or 1
    return {node: count / total for node, count in counts.items()}


def _ranked(
    planner: Planner, plan: Plan, batches: Sequence[samples.Batch], work: dict[Node, float]
) -> list[Node]:
    """Orders the nodes by the error that float removes, over its price."""
    errors = OwnErrors(plan, planner.graph.nodes)
    random = np.random.default_rng(0)
    for batch in samples.spread(planner.graph, batches, planner.effort.probed_samples):
        for probe in probes(planner.graph, batch, random):
            errors.add(probe, samples.size(batch))
    shares = errors.shares()
    # Every float layer has a price besides its work: it is one more, and it needs conversions.
    return sorted(shares, key=lambda node: -shares[node] / (work.get(node, 0) + 1 / len(shares)))


def _goals(
    budget: Budget,
    planner: Planner,
    batches: Sequence[samples.Batch],
    make_model: Callable[[Plan], Any],
) -> list[Goal]:
    goals = []
    if budget.min_sqnr is not None:
        goals.append(Goal("SQNR", float(budget.min_sqnr), _sqnr_score(planner, batches)))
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


def _sqnr_score(planner: Planner, batches: Sequence[samples.Batch]) -> Callable[[Plan], float]:
    graph, tensors = planner.graph, judged_tensors(planner.graph)
    exact = [export.run(graph, batch, tensors) for batch in batches]

    def score(plan: Plan) -> float:
        model = export.as_function(lower(graph, plan, tensors))
        ratios = [Sqnr() for _ in tensors]
        for batch, wanted in zip(batches, exact, strict=True):
            for ratio, one, other in zip(ratios, wanted, model(*batch), strict=True):
                ratio.add(one, other)
        return min((ratio.db for ratio in ratios), default=Sqnr().db)

    return score
