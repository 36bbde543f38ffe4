"""The options and the order of work that the model benchmarks share."""

import argparse
import itertools
import json
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.cache import Cache
from benchmarks.isolation import StepError
from benchmarks.models import APPLICATIONS, MODELS, TRAINED
from benchmarks.photos import list_photos
from benchmarks.runtimes import FLOAT, OURS, cores
from benchmarks.timing import Setting, latencies

# One model on one runtime: its conversion's costs, its accuracy, and "ms" by setting.
Row = dict[str, Any]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(
    description: str | None,
    cache: str,
    models: list[str],
    choices: Collection[str] = TRAINED | APPLICATIONS,
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("photos", type=Path, help="a folder with calibration/ and validation/ inside")
    add("--models", nargs="+", choices=choices, default=models, metavar="MODEL", help="%(choices)s")
    add("--threads", nargs="+", type=positive, default=[cores()], help="default: one for each core")
    add("--batch", nargs="+", type=positive, default=[1], help="default: %(default)s")
    add("--concurrent", action="store_true", help="also time a caller for each core, at batch 1")
    add("--rounds", type=positive, default=10, help="of 2 s or more each (default: 10)")
    add("--cache", type=Path, default=Path("build", cache), help="default: %(default)s")
    add("--reconvert", action="store_true", help="convert with tf-octet again")
    add("--no-accuracy", action="store_true", help="skip validation")
    add("--no-timing", action="store_true", help="only convert and validate")
    add("--json", type=Path, metavar="FILE", help="also write every figure to FILE")
    add("--cpu", help="the CPU's name in that file (default: what Linux calls it)")
    return parser


class Run:
    """Measures every model on every runtime. A step that fails leaves a gap and is listed."""

    def __init__(self, args: argparse.Namespace, runtimes: Sequence[str]) -> None:
        self.args = args
        self.runtimes = list(dict.fromkeys(runtimes))
        # Fewer threads are timed at the first batch size only.
        settings = [Setting(args.batch[0], threads) for threads in args.threads]
        settings += [Setting(batch, max(args.threads)) for batch in args.batch[1:]]
        settings += [Setting(1, cores(), concurrent=True)] * args.concurrent
        self.settings = {} if args.no_timing else {str(setting): setting for setting in settings}
        self.rows: dict[str, dict[str, Row]] = {}
        self.failures: list[str] = []

    def measure_photos(self, calibration: int, validation: int, seeded_validation: int) -> None:
        """Takes photo counts."""
        caches = [
            Cache(
                self.args.cache,
                model,
                list_photos(self.args.photos / "calibration", calibration),
                list_photos(
                    self.args.photos / "validation",
                    validation if MODELS[model].trained else seeded_validation,
                ),
            )
            for model in self.args.models
        ]
        self.measure(caches)

    def measure(self, caches: Sequence[Cache]) -> None:
        """Timing comes last, when no other work disturbs it."""
        for cache, runtime in itertools.product(caches, self.runtimes):
            with self._noting_failure():
                self._prepare(cache, runtime)
        for cache, setting in itertools.product(caches, self.settings):
            with self._noting_failure():
                self._time(cache, setting)

    def finish(self) -> int:
        """Writes the JSON file, lists the failures and returns the exit status."""
        if self.args.json:
            result = {
                "machine": machine.describe(self.args.cpu),
                "models": self.rows,
                "failures": self.failures,
            }
            self.args.json.parent.mkdir(parents=True, exist_ok=True)
            self.args.json.write_text(json.dumps(result, indent=2) + "\n")
        for failure in self.failures:
            print(f"error: {failure}", file=sys.stderr)
        return int(bool(self.failures))

    def _prepare(self, cache: Cache, runtime: str) -> None:
        if self.args.reconvert and runtime in OURS:
            cache.forget(runtime)
        row: Row = {**cache.conversion(runtime), "ms": {}}
        self.rows.setdefault(cache.model, {})[runtime] = row
        if runtime != FLOAT and not self.args.no_accuracy:
            row.update(cache.accuracy(runtime))

    def _time(self, cache: Cache, setting: str) -> None:
        if rows := self.rows.get(cache.model):
            times = latencies(cache, list(rows), self.settings[setting], self.args.rounds)
            for runtime, ms in times.items():
                rows[runtime]["ms"][setting] = round(ms, 3)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except StepError as error:
            self.failures.append(str(error))
