"""Returns the fewest and cheapest layers to float until an accuracy budget holds."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tf_octet.ir.graph import Node
from tf_octet.ir.plan import Plan
from tf_octet.plan.choose import Planner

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


class Blame(NamedTuple):
    """Where a plan's error comes from.

    Attributes:
        shares: Each int8 node's part of the error.
        work: Each layer's part of the multiply-adds.
        predicted_db: The SQNR that the nodes' errors add up to, to first order.
    """

    shares: dict[Node, float]
    work: dict[Node, float]
    predicted_db: float


class Outcome(NamedTuple):
    """A plan that holds the budget.

    Attributes:
        scores: For each goal, its name, the least score allowed and the plan's score.
        moved: The part of all multiply-adds that went back to float.
    """

    plan: Plan
    scores: list[tuple[str, float, float]]
    moved: float


def meet(goals: Sequence[Goal], planner: Planner, blame: Callable[[Plan], Blame]) -> Outcome:
    """Raises `ValueError` if the goals leave no layer in int8."""

    @functools.cache
    def plan_with(kept: frozenset[Node]) -> Plan:
        return planner.plan(dict.fromkeys(kept, REASON))

    @functools.cache
    def score(goal: Goal, kept: frozenset[Node]) -> float:
        return goal.score(plan_with(kept))

    def holds(kept: Sequence[Node]) -> bool:
        return all(score(goal, frozenset(kept)) >= goal.least for goal in goals)

    first = plan_with(frozenset())
    shares, work, _ = blame(first)
    kept = frozenset([] if holds([]) else _fewest(_ranked(shares, work), holds))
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


def _ranked(errors: dict[Node, float], work: dict[Node, float]) -> list[Node]:
    """Orders the nodes by the error that float removes, over its price."""
    # Every float layer has a price besides its work: it is one more, and it needs conversions.
    return sorted(errors, key=lambda node: -errors[node] / (work.get(node, 0) + 1 / len(errors)))
