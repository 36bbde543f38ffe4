"""Outputs that have attributes, such as a Hugging Face model's. A SavedModel keeps only a dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Outputs(dict[str, Any]):
    """Its entries can also be read as attributes, and by position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The model has no output {name!r}, only {list(self)}.")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        return self.to_tuple()[key] if isinstance(key, int | slice) else super().__getitem__(key)

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


def attribute_names(outputs: Any) -> list[str]:
    """In order. Empty unless `outputs` is a mapping that has its entries as attributes too."""
    names = list(outputs) if isinstance(outputs, Mapping) else []
    return names if all(getattr(outputs, str(n), None) is outputs[n] for n in names) else []
