"""The commands' results, which go to standard output."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from _tf_octet_main.messages import one_line


class Result(NamedTuple):
    """A command's result, for people and for `--json`."""

    text: str
    figures: Mapping[str, Any]


def table(rows: Sequence[Sequence[Any]], headers: Sequence[str] = (), text_columns: int = 2) -> str:
    """Aligns the first `text_columns` columns to the left, and the rest to the right."""
    cells = [[one_line(str(value)) for value in row] for row in rows]
    width = len(rows[0]) if rows else 0
    align = ["left" if column < text_columns else "right" for column in range(width)]
    style = "simple" if headers else "plain"
    return str(tabulate(cells, headers, style, colalign=align, disable_numparse=True))


def to_json(result: Mapping[str, Any]) -> str:
    return json.dumps(_finite(result), indent=2)


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the SQNR of equal outputs, so that becomes null."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
