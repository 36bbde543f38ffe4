"""Progress bars."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")


def is_watched() -> bool:
    """Whether this runs on a terminal or in a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def shown(
    items: Collection[Item], task: str, progress: bool, unit: str = "batch"
) -> Iterable[Item]:
    """The items, behind a progress bar if one is wanted."""
    bar: Iterable[Item] = tqdm(items, task, unit=unit, leave=False, disable=not progress)
    return bar
