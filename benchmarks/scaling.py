"""Measures a ResNet-50's loading, its memory, and how its time grows with the image."""

import argparse
import os
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from benchmarks.harness import positive
from benchmarks.isolation import run_step
from benchmarks.photos import Floats
from benchmarks.tables import print_table

_SIDES = (224, 448, 709)  # 1, 4 and 10 times the usual pixels
_ROUNDS = 7


def _images(count: int, side: int) -> Floats:
    return np.random.default_rng(0).standard_normal((count, side, side, 3), np.float32)


def resident_mb() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def _save_both(folder: Path) -> None:
    import keras

    import tf_octet as octet

    keras.utils.set_random_seed(0)
    model = keras.applications.ResNet50(weights=None, include_top=False, pooling="avg")
    model.export(folder / "float", verbose=False)
    octet.quantize(model, _images(4, _SIDES[0]), fast=True).save(folder / "int8")


def _measure(path: Path, threads: int) -> list[str]:
    import tensorflow as tf

    import tf_octet  # noqa: F401  (registers the ops)

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    images = [tf.constant(_images(1, side)) for side in _SIDES]
    before, start = resident_mb(), time.perf_counter()
    model = tf.saved_model.load(path)
    model.serve(images[0])
    cells = [f"{time.perf_counter() - start:.1f}", f"{resident_mb() - before:.0f}"]
    timers = [timeit.Timer(lambda x=x: model.serve(x)) for x in images]  # type: ignore[misc]
    rounds = [[timer.timeit(1) for timer in timers] for _ in range(_ROUNDS)]
    return cells + [f"{1000 * statistics.median(t):.0f}" for t in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=positive, default=2, help="default: 2")
    threads = parser.parse_args().threads
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch), Path(scratch, "log.txt")
        run_step("converting", log, _save_both, folder)
        rows = [
            [name, *run_step(f"measuring {name}", log, _measure, folder / name, threads)]
            for name in ("float", "int8")
        ]
    sides = [f"{side} x {side}, ms" for side in _SIDES]
    print_table(["Model", "Load and first call, s", "Memory added, MB", *sides], rows)


if __name__ == "__main__":
    main()
