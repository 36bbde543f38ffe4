"""Writes the speed tables of docs/benchmarks.md and the README's chart from recorded results."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import results
from benchmarks.peers import speed_against_peers
from benchmarks.runtimes import FLOAT, SIGNATURE
from benchmarks.tables import cell, table

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_START, _END = "<!-- benchmarks.publish writes from here -->", "<!-- to here -->"
# A peer's column has the fastest of the runtimes whose names start so.
_PEERS = {"OpenVINO": "openvino", "ONNX Runtime": "onnxruntime", "LiteRT": "litert"}
_HEADERS = [
    "Setting",
    "Model",
    "`q(x)`",
    "Signature",
    *_PEERS,
    "Float",
    "Ratio",
    "Signature's ratio",
]


def with_tables(page: str, cpus: Sequence[results.Results]) -> str:
    before, after = page[: page.index(_START)], page[page.index(_END) :]
    return "\n\n".join([before + _START, *map(_section, cpus), after])


def _section(cpu: results.Results) -> str:
    lines = []
    for setting in cpu.settings():
        timed = {
            model: rows for model, rows in cpu.models.items() if setting in rows["octet"]["ms"]
        }
        for i, (model, rows) in enumerate(timed.items()):
            ms = {name: row["ms"].get(setting) for name, row in rows.items()}
            peers = [
                min(
                    (time for name, time in ms.items() if time and name.startswith(start)),
                    default=None,
                )
                for start in _PEERS.values()
            ]
            times = [ms["octet"], ms.get(SIGNATURE), *peers, ms.get(FLOAT)]
            ratios = [speed_against_peers(rows, name, setting) for name in ("octet", SIGNATURE)]
            cells = [cell(time, ".1f" if time and time < 100 else ".0f") for time in times]
            lines.append(["" if i else setting, model, *cells, *(cell(r, ".2f") for r in ratios)])
    machine = cpu.machine
    versions = ", ".join(" ".join(pair) for pair in machine["versions"].items())
    about = f"{machine['cores']} cores with {', '.join(machine['instructions'])}; {versions}."
    return f"### {machine['cpu']}\n\n{about}\n\n{table(_HEADERS, lines)}"


def main() -> None:
    from benchmarks import chart  # Only this needs matplotlib.

    cpus = results.read()
    PAGE.write_text(with_tables(PAGE.read_text(), cpus))
    chart.draw(cpus, PAGE.with_name("speed.svg"))


if __name__ == "__main__":
    main()
