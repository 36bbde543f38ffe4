"""Markdown tables of results."""

from collections.abc import Sequence

from tabulate import tabulate


def cell(value: float | None, form: str, unit: float = 1) -> str:
    """`value / unit` in the format `form`, or an empty cell for a figure that was not measured."""
    return "" if value is None else format(value / unit, form)


def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return str(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


def print_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(table(headers, rows), end="\n\n")
