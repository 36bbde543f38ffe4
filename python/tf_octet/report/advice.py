"""Says what to try for the worst layers, and what else the user should know."""

from __future__ import annotations

import collections
import glob
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tf_octet.evaluate.fidelity import LIMIT_DB
from tf_octet.evaluate.own_errors import OwnError
from tf_octet.ir.graph import Array, Node
from tf_octet.operators import MatMul
from tf_octet.plan import mend
from tf_octet.plan.budget import Outcome
from tf_octet.report.rows import Contents, Row

# About how many int8 multiply-adds take the time of a float one.
_FLOAT_PRICE = 4
_LARGEST_STATED_GAIN_DB = 20
_MOST_KINDS = 8
# 4-bit weights are 15 to 25 dB from float even when all is well.
_USELESS_NARROW_DB = 10
ESTIMATED = (
    "A loop or a branch turns its results into integers, so the SQNR is a first-order estimate for "
    "the floats before them. To bound the change of the outputs, pass a metric."
)
WITHOUT_DATA = (
    "There was no calibration data, so only matrix products and embedding tables are int8, no "
    "error was measured, and free dimensions count as 1. About 100 real samples would move "
    "outliers into the weights, round the weights better, put convolutions in int8, and measure "
    "the error."
)
SELF_SAMPLED = (
    "There was no calibration data, so the model was calibrated and measured on text that it "
    "sampled itself."
)
FROM_TRAINING = (
    "There was no calibration data, so the scales are those of quantization-aware training, no "
    "error was measured, and free dimensions count as 1. With data, the layers that training left "
    "without a range would be int8 too, and the error would be measured."
)


class QuantizationWarning(UserWarning):
    """The int8 model is probably useless. The message says what to try."""


def on_result(report: Contents, on_data: Sequence[str]) -> str | None:
    """The text of a `QuantizationWarning`, if the report calls for one. It repeats `on_data`."""
    if not report.int8_fraction and any(row.reason == mend.REASON for row in report.layers):
        return (
            "No layer could stay in int8 without ruining the outputs, so the result is no faster "
            "than the float model. Check that the data is prepared as in production."
        )
    narrow = any(row.weight_bits < Row.weight_bits for row in report.rows)
    if report.sqnr is None or report.sqnr >= (_USELESS_NARROW_DB if narrow else mend.USELESS_DB):
        return None
    lost = report.sqnr <= -LIMIT_DB
    state = (
        "is not finite where the float model's is, or is all noise"
        if lost
        else f"has an SQNR of only {report.sqnr:.1f} dB"
    )
    worst = "".join(f" The worst layer is {row.name!r}. {row.advice}" for row in report.worst[:1])
    causes = "".join(f" {note}" for note in on_data)
    return (
        f"An output of the int8 model {state}.{worst}{causes} Check that the data is prepared as "
        "in production, or pass min_sqnr=30 to return layers to float until that holds."
    )


def on_constant_inputs(specs: Sequence[Any], batches: Iterable[Sequence[Array]]) -> list[str]:
    extremes: list[set[float]] = [set() for _ in specs]
    for batch in batches:
        for spec, array, seen in zip(specs, batch, extremes, strict=True):
            if spec.dtype.is_floating and array.size and len(seen) < 2:
                seen.update((float(array.min()), float(array.max())))
    return [
        f"Input {spec.name!r} was {min(seen):g} throughout calibration, so other values may be "
        "clipped. If it varies in use, give data in which it does."
        for spec, seen in zip(specs, extremes, strict=True)
        if len(seen) == 1
    ]


def for_row(row: Row, node: Node, own: OwnError, all_multiply_adds: int) -> str:
    gain = -10 * math.log10(max(1 - row.error_share, 1e-9))
    amount = "over 20" if gain > _LARGEST_STATED_GAIN_DB else f"about {gain:.1f}"
    names = (isinstance(node, MatMul) and node.joined) or (row.name,)
    patterns = json.dumps([glob.escape(name) for name in dict.fromkeys(names)], ensure_ascii=False)
    work = row.multiply_adds / max(all_multiply_adds, 1)
    advice = f"keep_float={patterns} gains {amount} dB, with {work:.1%} of the work in float."
    if own.clipping_noise > own.input_noise / 2:
        return f"Its input is clipped: check the data for outliers, or give more of it. {advice}"
    return advice


def on_budget(outcome: Outcome, int8_fraction: float) -> str:
    scores = ", and ".join(
        f"the {name} is {score:.4g}{' dB' * (name == 'SQNR')} against a least of {least:.4g}"
        for name, least, score in outcome.scores
    )
    if not outcome.moved:
        return f"The budget holds with no weighted layer returned to float: {scores}."

    def time(fraction: float) -> float:
        return fraction + _FLOAT_PRICE * (1 - fraction)

    slowdown = time(int8_fraction) / time(int8_fraction + outcome.moved)
    return (
        f"The budget holds: {scores}. It returned {outcome.moved:.1%} of the multiply-adds to "
        f"float, which makes the model an estimated {slowdown:.2f} times as slow."
    )


def on_float_ops(reasons: Mapping[Node, str]) -> list[str]:
    """Counts the float ops that have no row, leaving out arithmetic on shapes."""
    kinds = collections.Counter(
        (node.kind, reason)
        for node, reason in reasons.items()
        if any(t.dtype.is_floating for t in node.outputs)
    )
    notes = [
        f"{kind} stays float in {_places(count)}: {reason}."
        for (kind, reason), count in kinds.most_common(_MOST_KINDS)
    ]
    others = sum(count for _, count in kinds.most_common()[_MOST_KINDS:])
    return [*notes, f"Other ops stay float in {_places(others)}."] if others else notes


def _places(count: int) -> str:
    return "one place" if count == 1 else f"{count} places"
