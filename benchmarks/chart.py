"""Draws the README's chart from the JSON files of the peers and transformers benchmarks."""

import argparse
import json
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.runtimes import FLOAT, PEERS

_SETTING = "batch 1, threads 2"
_TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "inception_v3": "InceptionV3",
    "densenet121": "DenseNet121",
    "minilm": "MiniLM",
    "distilbert": "DistilBERT",
    "vit": "ViT",
}
_COLOURS = {"tf-octet": "#d9480f", "Fastest peer": "#495057", "Float TensorFlow": "#ced4da"}


def _times(files: list[Path]) -> dict[str, list[float]]:
    """For each model, the milliseconds of each of the chart's series."""
    times = {}
    for file in files:
        for model, rows in json.loads(file.read_text())["models"].items():
            ms = {runtime: row["ms"][_SETTING] for runtime, row in rows.items()}
            peer = min(ms[runtime] for runtime in ms if runtime in PEERS)
            times[_TITLES.get(model, model)] = [ms["octet"], peer, ms[FLOAT]]
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files written with --json")
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/speed.svg"))
    args = parser.parse_args()
    times = _times(args.results)

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes, width = figure.subplots(), 0.29
    for series, (name, colour) in enumerate(_COLOURS.items()):
        places = [i + (series - 1) * width for i in range(len(times))]
        speeds = [ms[-1] / ms[series] for ms in times.values()]
        bars = axes.bar(places, speeds, width, label=name, color=colour)
        labels = [f"{ms[series]:.{int(ms[series] < 100)}f}" for ms in times.values()]
        axes.bar_label(bars, labels, fontsize=7)
    axes.set_xticks(range(len(times)), list(times), fontsize=9)
    axes.set_ylabel("Times as fast as float")
    axes.set_title(f"Speed at {_SETTING}. Labels are ms a call.", loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tf-octet"})
    figure.savefig(args.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
