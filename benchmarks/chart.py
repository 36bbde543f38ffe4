"""Draws the README's chart: a panel for each CPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.results import Results
from benchmarks.runtimes import FLOAT, PEERS

_COLOURS = {"tf-octet": "#d9480f", "Fastest peer": "#495057", "Float TensorFlow": "#ced4da"}


def draw(cpus: Sequence[Results], path: Path) -> None:
    figure = Figure(figsize=(11, 3.4 * len(cpus)), layout="constrained")
    for results, [axes] in zip(cpus, figure.subplots(len(cpus), squeeze=False), strict=True):
        _draw_panel(results, axes)
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tf-octet"})
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _draw_panel(results: Results, axes: Any) -> None:
    setting = f"batch 1, threads {results.machine['cores']}"
    times = {}  # For each model, the milliseconds of each series.
    for model, rows in results.models.items():
        ms = {runtime: row["ms"][setting] for runtime, row in rows.items()}
        times[model] = [ms["octet"], min(ms[name] for name in ms if name in PEERS), ms[FLOAT]]
    width = 0.29
    for series, (name, colour) in enumerate(_COLOURS.items()):
        places = [i + (series - 1) * width for i in range(len(times))]
        speeds = [each[-1] / each[series] for each in times.values()]
        bars = axes.bar(places, speeds, width, label=name, color=colour)
        labels = [f"{each[series]:.{int(each[series] < 100)}f}" for each in times.values()]
        axes.bar_label(bars, labels, fontsize=7)
    axes.set_xticks(range(len(times)), list(times), fontsize=8, rotation=20, ha="right")
    axes.margins(x=0.01)
    axes.set_ylabel("Times as fast as float")
    title = f"{results.machine['cpu']}, {setting}. Labels are ms a call."
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
