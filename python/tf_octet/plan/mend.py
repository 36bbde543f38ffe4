"""Mends a collapse that a handful of layers explain: with other scales if they help, else float.

Noise that is spread over many layers is left alone. Removing nine tenths of it would take more
than a handful of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence

from tf_octet.ir.graph import Node
from tf_octet.ir.plan import Plan
from tf_octet.ir.scheme import Coding
from tf_octet.operators import Conv, Fused, Operator
from tf_octet.plan.budget import Blame
from tf_octet.plan.choose import Planner

# A model that is this close has not collapsed, however unevenly its layers share the error.
GOOD_DB = 30.0
# Only under this is most of the work worth giving up.
_POOR_DB = 25.0
USELESS_DB = 20.0
_LEAST_GAIN_DB = 10.0
_EXPLAINED = 1 - 10 ** (-_LEAST_GAIN_DB / 10)
_HANDFUL = 6
# A culprit goes back to int8 if that loses less than this, or leaves the SQNR this far above good.
_NEGLIGIBLE_DB, _MARGIN_DB = 1.0, 5.0
REASON = "in int8 it would cause most of the model's error"

_Recoded = frozenset[tuple[Node, Coding]]


def mend(
    planner: Planner, sqnr: Callable[[Plan], float], blame: Callable[[Plan], Blame]
) -> tuple[Plan, list[str]]:
    """Returns the plan, and a note if it is not the planner's first."""

    @functools.cache
    def plan_with(floats: frozenset[Node], recoded: _Recoded) -> Plan:
        return planner.plan(dict.fromkeys(floats, REASON), dict(recoded))

    def in_float(nodes: Sequence[Node]) -> Plan:
        return plan_with(frozenset(nodes), frozenset())

    first, culprits = in_float([]), _culprits(in_float, sqnr, blame)
    if not culprits:
        return first, []
    enough = min(sqnr(in_float(culprits)) - _NEGLIGIBLE_DB, GOOD_DB + _MARGIN_DB)
    floats, recoded = frozenset(culprits), _Recoded()
    # A band that is quiet in the data may matter later, so a bank of filters stays whole.
    bank = sum(map(_filters_a_signal, culprits)) > 1
    apart = [node for node in culprits if not (bank and _filters_a_signal(node))]
    for node in reversed(apart[-2 * _HANDFUL :]):
        assert isinstance(node, Operator)
        others = (coding for coding in node.codings if coding != first.placement.int8[node])
        for change in (_Recoded(), *({(node, coding)} for coding in others)):
            if sqnr(plan_with(floats - {node}, recoded | change)) >= enough:
                floats, recoded = floats - {node}, recoded | change
                break
    plan = plan_with(floats, recoded)
    return plan, [_note(sqnr(first), sqnr(plan), [n for n in culprits if n in floats], recoded)]


def _culprits(
    in_float: Callable[[Sequence[Node]], Plan],
    sqnr: Callable[[Plan], float],
    blame: Callable[[Plan], Blame],
) -> list[Node]:
    """One fault can hide the next, so suspects gather until they gain enough together."""
    culprits: list[Node] = []
    suspects: list[Node] = []
    rounding = sum(isinstance(n, Fused) for n in in_float([]).placement.int8)
    while (before := sqnr(in_float(culprits))) < GOOD_DB:
        shares, work, predicted_db = blame(in_float(suspects))
        more = _worst(shares)
        if any(map(_filters_a_signal, more)):  # Its other filters are the same kind of risk.
            more += [node for node in shares if _filters_a_signal(node) and node not in more]
        suspects = suspects + more
        if not more or _count(suspects, work) > _HANDFUL:
            break
        # In a shallow net, a handful may be most of the nodes, and the error spread over them all.
        if before >= USELESS_DB and len(suspects) > max(rounding / 2, 4):
            break
        # Rounding also flips a threshold now and then, for which no layer is to blame.
        collapsed = max(before, predicted_db) < _POOR_DB
        if not collapsed and sum(work.get(node, 0) for node in suspects) > 0.5:
            break
        if sqnr(in_float(suspects)) >= before + _LEAST_GAIN_DB:
            culprits = suspects
    return culprits


def _count(nodes: Sequence[Node], work: Container[Node]) -> float:
    """A node without weights is cheap in float, and counts as half a layer.

    The filters of a lone signal, such as the octaves of a constant-Q transform, count as one.
    """
    others = [node for node in nodes if not _filters_a_signal(node)]
    return (len(others) < len(nodes)) + sum(1 if node in work else 0.5 for node in others)


def _filters_a_signal(node: Node) -> bool:
    return isinstance(node, Conv) and node.inputs[0].channels == 1


def _worst(shares: dict[Node, float]) -> list[Node]:
    """The fewest nodes that explain the least gain."""
    worst: list[Node] = []
    for node in sorted(shares, key=shares.__getitem__, reverse=True):
        if not shares[node] > 0 or sum(shares[each] for each in worst) >= _EXPLAINED:
            break
        worst.append(node)
    return worst


def _note(before: float, after: float, floats: list[Node], recoded: _Recoded) -> str:
    changes = [f"{node.name} stays float" for node in floats]
    if len(floats) > _HANDFUL:
        changes = [f"{floats[0].name} and {len(floats) - 1} others stay float"]
    changes += sorted(
        f"{node.name} has {'per-row' if coding.is_dynamic else 'fixed per-channel'} scales"
        for node, coding in recoded
    )
    return (
        f"A few layers caused most of the error, so {', and '.join(dict.fromkeys(changes))}. That "
        f"raised the SQNR from {before:.1f} to {after:.1f} dB. A budget, such as min_sqnr=0, takes "
        "the place of this choice."
    )
