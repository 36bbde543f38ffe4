"""Measures what each accuracy technique adds to the logit SQNR of the trained models."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from benchmarks.cache import Cache
from benchmarks.harness import positive
from benchmarks.models import TRAINED
from benchmarks.photos import Floats, list_photos
from benchmarks.runtimes import FLOAT
from benchmarks.tables import print_table
from tf_octet.backend.lower import lower
from tf_octet.evaluate.fidelity import Sqnr
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph
from tf_octet.plan.choose import FAST, FULL, Planner
from tf_octet.rewrite.prepare import prepare

# Each row switches on one more field of `Effort`, so the last is the default conversion.
_TECHNIQUES = {
    "ranges_by_error": "+ ranges chosen by error",
    "per_channel": "+ a scale for each channel",
    "correct_bias": "+ bias correction",
    "compensate": "+ compensated rounding",
    "float_shortcuts": "+ float32 shortcuts",
    "row_scales": "+ per-row scales in the classifier (the default)",
}
_BATCH = 4


def _conversions(model: keras.Model, photos: Floats) -> Iterator[tuple[str, Graph]]:
    """Yields each row's name and int8 graph. The rows that add up share one calibration."""
    prepared = prepare(model, photos)
    graph = prepared.graph
    planner = Planner(graph, prepared.batches)
    planner.effort = dataclasses.replace(FULL, **dict.fromkeys(_TECHNIQUES, False))
    yield "Min/max ranges, nearest rounding", lower(graph, planner.plan())
    for technique, row in _TECHNIQUES.items():
        planner.effort = dataclasses.replace(planner.effort, **{technique: True})
        yield row, lower(graph, planner.plan())
    yield "`fast=True`", lower(graph, Planner(graph, prepared.batches, FAST).plan())
    few = prepare(model, photos[:: len(photos) // 10][:10])
    yield "The default on 10 photos", lower(few.graph, Planner(few.graph, few.batches).plan())


def _measure(cache: Cache, every: int) -> dict[str, str]:
    expected = cache.logits(FLOAT)[::every]
    photos = cache.inputs(cache.validation[::every])
    model = keras.saving.load_model(cache.folder / "model.keras", compile=False)
    cells = {}
    for row, graph in _conversions(model, cache.inputs(cache.calibration)):
        function, starts = execute.as_function(graph), range(0, len(photos), _BATCH)
        logits = np.concatenate([function(photos[i : i + _BATCH])[0] for i in starts])
        sqnr = Sqnr()
        sqnr.add(expected, logits)
        cells[row] = f"{sqnr.db:.1f}"
        agreement = np.mean(expected.argmax(-1) == logits.argmax(-1))
        print(f"{cache.model}, {row}: {sqnr.db:.2f} dB, {agreement:.1%} agree", file=sys.stderr)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder with calibration/ and validation/ inside")
    add(
        "--models",
        nargs="+",
        choices=TRAINED,
        default=["resnet18", "resnet50", "efficientnet_lite0"],
    )
    add("--cache", type=Path, default=Path("build", "peers"), help="default: %(default)s")
    add("--every", type=positive, default=1, metavar="N", help="use every Nth validation photo")
    args = parser.parse_args()
    calibration = list_photos(args.photos / "calibration", 100)
    validation = list_photos(args.photos / "validation", 500)
    if len(calibration) < 10:
        parser.error("calibration/ must hold at least 10 photos")
    columns = [
        _measure(Cache(args.cache, model, calibration, validation), args.every)
        for model in args.models
    ]
    rows = [[row, *(column[row] for column in columns)] for row in columns[0]]
    print_table(["Logit SQNR, dB", *args.models], rows)


if __name__ == "__main__":
    main()
