"""The report as plain text, and the wording that the HTML page shares with it."""

from __future__ import annotations

from tabulate import tabulate

from tf_octet.report import verdict
from tf_octet.report.rows import Contents, Row

HEADERS = ("Layer", "Kind", "Runs in", "Own dB", "So far dB", "Share", "Clipped", "Multiply-adds")
TEXT_COLUMNS = 3
# Ops without weights are listed only if they cause this part of the error.
_LISTED_SHARE = 0.01


def listed(report: Contents) -> list[Row]:
    return [row for row in report.rows if row.weighted or row.error_share >= _LISTED_SHARE]


def cells(row: Row) -> list[str]:
    form = "int8 by row" if row.row_scales else "int8" if row.int8 else "float"
    return [
        row.name,
        row.kind,
        form if row.weight_bits == Row.weight_bits else f"{form}, {row.weight_bits}-bit",
        _decibels(row.own_sqnr),
        _decibels(row.accumulated_sqnr),
        f"{row.error_share:.1%}" if row.own_sqnr is not None else "",
        f"{row.clipped:.3%}" if row.own_sqnr is not None else "",
        f"{row.multiply_adds:,}" if row.weighted else "",
    ]


def summary(report: Contents) -> str:
    layers = report.layers
    text = (
        f"{sum(row.int8 for row in layers)} of {len(layers)} layers and "
        f"{report.int8_fraction:.1%} of the multiply-adds are int8."
    )
    if report.sqnr is not None:
        text += f" The output SQNR on calibration samples is {report.sqnr:.1f} dB."
    return text


def sections(report: Contents) -> dict[str, list[str]]:
    """The sentences that go with the table, under their headings."""
    floats: dict[str | None, list[str]] = {}
    for row in report.layers:
        if not row.int8:
            floats.setdefault(row.reason, []).append(row.name)
    found = {
        "Worst layers": [
            f"{row.name} causes {row.error_share:.0%} of the error. {row.advice or ''}".strip()
            for row in report.worst
        ],
        "Float layers": [f"{', '.join(names)}: {reason}." for reason, names in floats.items()],
        "Notes": list(report.notes),
    }
    return {heading: lines for heading, lines in found.items() if lines}


def as_text(report: Contents) -> str:
    rows = [[_printable(cell) for cell in cells(row)] for row in listed(report)]
    align = ["left" if i < TEXT_COLUMNS else "right" for i in range(len(HEADERS))]
    parts = []
    if found := report.verdict:
        opening = (f"{label + ':':8}{line}" for label, line in verdict.lines(report, found))
        parts.append("\n".join(map(_printable, [verdict.headline(report, found), *opening])))
    if rows:
        parts.append(tabulate(rows, HEADERS, colalign=align, disable_numparse=True))
    parts.append(summary(report))
    for heading, lines in sections(report).items():
        parts.append("\n".join([f"{heading}:", *(f"- {_printable(line)}" for line in lines)]))
    return "\n\n".join(parts)


def _decibels(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def _printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
