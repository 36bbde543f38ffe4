"""The report as HTML. It has no script, and the template escapes every value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jinja2

from tf_octet.report import text, verdict
from tf_octet.report.rows import Contents, Row

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_MOST_DB = 80


def document(report: Contents) -> str:
    """A whole page."""
    return _render("document.html", report)


def fragment(report: Contents) -> str:
    """One element, whose styles leave the notebook around it alone."""
    return _render("report.html", report)


def _render(template: str, report: Contents) -> str:
    rows = text.listed(report)
    return _TEMPLATES.get_template(template).render(
        report=report,
        rows=rows,
        text=text,
        verdict=verdict,
        share_axis=_axis([0.0, *(100 * row.error_share for row in rows)], 5),
        sqnr_axis=_axis(_decibels(rows), 10),
        bars=_bars,
    )


def _decibels(rows: Sequence[Row]) -> list[float]:
    """Exact layers would squeeze the others into a corner, so the axis stops short of them."""
    values = [value for row in rows for value in (row.own_sqnr, row.accumulated_sqnr)]
    return [min(value, _MOST_DB) for value in values if value is not None] or [0.0]


def _axis(values: Sequence[float], unit: int) -> dict[str, Any]:
    """Round ticks around the values, at most about five."""
    gap = unit * max(1, math.ceil((max(values) - min(values)) / (5 * unit)))
    low = gap * math.floor(min(values) / gap)
    high = max(gap * math.ceil(max(values) / gap), low + gap)
    return {"low": low, "high": high, "ticks": range(low, high + 1, gap)}


def _bars(histogram: Sequence[int]) -> str:
    """An SVG path with one unit of width per bin. Heights are logarithmic, to show the tails."""
    top = math.log1p(max(histogram, default=0)) or 1.0
    return "M0 1" + "".join(f"V{1 - math.log1p(n) / top:.2f}h1" for n in histogram) + "V1z"
