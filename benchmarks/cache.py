"""Keeps float models, converted models and their outputs, so that a rerun only has to time them."""

import json
import resource
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from benchmarks.inputs import Inputs, batches, count
from benchmarks.isolation import run_step
from benchmarks.models import MODELS
from benchmarks.photos import Floats
from benchmarks.runtimes import FLOAT, OURS, RUNTIMES, cores
from benchmarks.texts import Text


@dataclass(frozen=True)
class Cache:
    """One model's folder. Each step writes its marker last, so an interrupted one is redone."""

    root: Path
    model: str
    calibration: Sequence[Any]  # The photos' paths.
    validation: Sequence[Any]
    validation_batch: int = 1

    samples: ClassVar[str] = "photos"

    @property
    def folder(self) -> Path:
        return self.root / self.model

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def converted(self, runtime: str) -> Path:
        return self.folder / (RUNTIMES[runtime].files_of or runtime) / "files"

    def forget(self, runtime: str) -> None:
        shutil.rmtree(self.folder / runtime, ignore_errors=True)

    def conversion(self, runtime: str) -> dict[str, float]:
        """Converts the model unless that was done before, and returns what it cost."""
        if owner := RUNTIMES[runtime].files_of:
            return self.conversion(owner)
        self._ensure_source()
        marker = self.folder / runtime / "conversion.json"
        if not marker.exists():
            self.forget(runtime)
            self.converted(runtime).mkdir(parents=True)
            costs = run_step(
                f"{self.model}: converting, {runtime}", self.log, self._convert, runtime
            )
            marker.write_text(json.dumps(costs))
        result: dict[str, float] = json.loads(marker.read_text())
        return result

    def accuracy(self, runtime: str) -> dict[str, float]:
        """How close the outputs are to the float model's. Only classifiers have an agreement."""
        expected, actual = (self.logits(name).astype(np.float64) for name in (FLOAT, runtime))
        noise = np.sum((expected - actual) ** 2)
        norms = np.linalg.norm(expected, axis=-1) * np.linalg.norm(actual, axis=-1)
        cosines = np.sum(expected * actual, axis=-1) / norms
        result = {
            "sqnr_db": float(10 * np.log10(np.sum(expected**2) / noise)),
            "mean_cosine": float(cosines.mean()),
            "worst_cosine": float(cosines.min()),
        }
        if MODELS[self.model].classifies:
            result["agreement"] = float(np.mean(expected.argmax(-1) == actual.argmax(-1)))
        return result

    def inputs(self, samples: Sequence[Any]) -> Any:
        return MODELS[self.model].preprocessing.load(samples)

    def timing_batch(self, size: int) -> Inputs:
        return batches(self.inputs(self.validation[:size]), size)[0]

    def _ensure_source(self) -> None:
        marker = self.folder / f"{self.samples}.json"
        names = [sample.name for sample in (*self.calibration, *self.validation)]
        if not marker.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            run_step(f"{self.model}: building", self.log, self._build)
            marker.write_text(json.dumps(names))
        if json.loads(marker.read_text()) != names:
            raise SystemExit(
                f"error: {self.folder} was made from other {self.samples}. Use a new --cache."
            )

    def logits(self, runtime: str) -> Floats:
        self.conversion(runtime)
        file = self.folder / runtime / "logits.npy"
        if not file.exists():
            title = f"{self.model}: validating, {runtime}"
            file.parent.mkdir(exist_ok=True)
            np.save(file, run_step(title, self.log, self._validate, runtime))
        logits: Floats = np.load(file)
        return logits

    # The methods below run in processes of their own.

    def _build(self) -> None:
        model = MODELS[self.model].build(self.inputs(self.calibration))
        model.save(self.folder / "model.keras")

    def _convert(self, runtime: str) -> dict[str, float]:
        import keras

        model = keras.saving.load_model(self.folder / "model.keras", compile=False)
        inputs, folder = self.inputs(self.calibration), self.converted(runtime)
        start = time.perf_counter()
        RUNTIMES[runtime].convert(model, inputs, folder)
        costs = {
            "convert_s": time.perf_counter() - start,
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "file_bytes": sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()),
            "float_weight_bytes": 4 * model.count_params(),
        }
        if runtime in OURS:
            import tf_octet as octet

            costs["int8_fraction"] = octet.load(folder / "model").report.int8_fraction
        return costs

    def _validate(self, runtime: str) -> Any:
        inputs = self.inputs(self.validation)
        parts = batches(inputs, 1 if RUNTIMES[runtime].mixes_rows else self.validation_batch)
        predict = RUNTIMES[runtime].load(self.converted(runtime), cores(), parts[0])
        return np.concatenate([predict(part) for part in parts])[: count(inputs)]


@dataclass(frozen=True)
class TextCache(Cache):
    """A cache whose samples are `Text`s. It keeps their tokens, since tokenizing starts
    TensorFlow, whose thread count is then fixed."""

    timed: Sequence[Text] = ()

    samples: ClassVar[str] = "texts"

    def inputs(self, samples: Sequence[Text]) -> Any:
        rows = {text: row for row, text in enumerate(self._texts())}
        with np.load(self.folder / "tokens.npz") as tokens:
            return {name: array[[rows[text] for text in samples]] for name, array in tokens.items()}

    def timing_batch(self, size: int) -> Inputs:
        return batches(self.inputs(self.timed[:size]), size)[0]

    def _texts(self) -> list[Any]:
        return [*self.calibration, *self.validation, *self.timed]

    def _build(self) -> None:
        np.savez(self.folder / "tokens.npz", **super().inputs(self._texts()))
        super()._build()
