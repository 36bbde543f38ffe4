"""The report that users hold."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from tf_octet.frontend import paths
from tf_octet.report import page, summaries, text
from tf_octet.report.rows import Contents, Output, Row, Speed, Verdict


class Report(Contents):
    """What is int8, what stayed float and why, and where the error comes from."""

    def __str__(self) -> str:
        return text.as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `write_json` writes: all but the speed, which no two conversions share."""
        fields = with_speed(self)
        if self.verdict:
            del fields["verdict"]["speed"]
        return fields

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Report:
        """Reads the result of `to_dict` or the content of a JSON report."""
        try:
            rows = (_row(row) for row in saved["rows"])
            verdict = _verdict(saved["verdict"]) if saved.get("verdict") else None
            return cls(tuple(rows), saved["sqnr"], saved["samples"], tuple(saved["notes"]), verdict)
        except (KeyError, TypeError) as error:
            raise ValueError(f"This is not a tf-octet report: {error!r}.") from None

    def write_json(self, path: str | os.PathLike[str]) -> None:
        """Writes the result of `to_dict` as JSON."""
        paths.local(path).write_text(json.dumps(self.to_dict(), indent=1) + "\n", encoding="utf-8")

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page with plots, which needs no other file and no network."""
        paths.local(path).write_text(page.document(self), encoding="utf-8")

    def write_tensorboard(self, logdir: str | os.PathLike[str], step: int = 0) -> None:
        """Adds an event file with each layer's range, histogram and errors to `logdir`."""
        summaries.write(self, os.path.expanduser(logdir), step)


def with_speed(report: Report) -> dict[str, Any]:
    """Every field, as a saved model keeps them."""
    return {"int8_fraction": report.int8_fraction, **dataclasses.asdict(report)}


def _verdict(saved: Mapping[str, Any]) -> Verdict:
    speed = Speed(**saved["speed"]) if saved.get("speed") else None
    outputs = tuple(Output(**each) for each in saved["outputs"])
    return Verdict(**{**saved, "outputs": outputs, "speed": speed})


def _row(saved: Mapping[str, Any]) -> Row:
    # An earlier release's report lacks the newer fields, which have defaults.
    fields = {f.name: saved[f.name] for f in dataclasses.fields(Row) if f.name in saved}
    return Row(**{**fields, "histogram": tuple(fields["histogram"])})
