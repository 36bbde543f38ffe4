"""The result of `bench --layers`: where a call's time goes, against what the CPU could do."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tf_octet.cli.output import Result, table
from tf_octet.cli.profile import NodeTime

# Stock nodes faster than this, such as reads of weights, only count in the totals.
_NOTABLE_MS = 0.01
_HEADERS = ("Layer", "Op", "Weights", "Output", "ms", "G mult-adds/s", "Of peak", "Lost ms")


def summarize(nodes: Sequence[NodeTime], call_ms: float, peak: float) -> Result:
    """`peak` is the multiply-adds a second of all threads together."""
    rows = [{**dataclasses.asdict(node), **_rates(node.macs, node.ms, peak)} for node in nodes]
    rows.sort(key=lambda row: -row["lost_ms"])
    groups: dict[str, list[NodeTime]] = {}
    for node in nodes:
        groups.setdefault(node.op if _is_int8(node.op) else "Stock nodes", []).append(node)
    totals = {
        name: _rates(sum(node.macs for node in group), sum(node.ms for node in group), peak)
        for name, group in groups.items()
    }
    totals["Outside nodes"] = _rates(0, call_ms - sum(node.ms for node in nodes), peak)
    totals = dict(sorted(totals.items(), key=lambda item: -item[1]["lost_ms"]))
    totals["Whole call"] = _rates(sum(node.macs for node in nodes), call_ms, peak)

    lines = [
        [row["name"], row["op"], _shape(row["weights"]), _shape(row["output"]), *_cells(row)]
        for row in rows
        if _is_int8(row["op"]) or row["ms"] >= _NOTABLE_MS
    ]
    total_lines = [
        [name, len(groups.get(name, ())) or "", *_cells(total)] for name, total in totals.items()
    ]
    text = (
        f"{table(lines, _HEADERS, text_columns=4)}\n\n"
        f"{table(total_lines, ('Total', 'Nodes', *_HEADERS[4:]), text_columns=1)}\n\n"
        f"Measured peak: {peak / 1e9:.0f} G multiply-adds a second on all threads."
    )
    return Result(text, {"peak_macs_per_s": peak, "layers": rows, "totals": totals})


def _is_int8(op: str) -> bool:
    return op.startswith("Octet")


def _rates(macs: int, ms: float, peak: float) -> dict[str, Any]:
    rate = 1000 * macs / ms if macs and ms > 0 else None
    return {
        "macs": macs,
        "ms": ms,
        "macs_per_s": rate,
        "share_of_peak": rate and rate / peak,
        "lost_ms": ms - 1000 * macs / peak,
    }


def _cells(row: dict[str, Any]) -> list[str]:
    rate, share = row["macs_per_s"], row["share_of_peak"]
    speed = [f"{rate / 1e9:.1f}", f"{share:.0%}"] if rate else ["", ""]
    return [f"{row['ms']:.3f}", *speed, f"{row['lost_ms']:.3f}"]


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
