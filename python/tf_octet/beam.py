"""Batch scoring with Apache Beam's `RunInference`."""

from __future__ import annotations

import collections
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.ml.inference import base

from tf_octet.model.quantized import QuantizedModel, load
from tf_octet.model.runnable import load_copy

__all__ = ["ModelHandler"]


class ModelHandler(base.ModelHandler[Any, base.PredictionResult, QuantizedModel]):
    """Scores elements with a saved int8 model, which each worker process loads once.

    An element is one sample without a batch axis: an array, or a tuple or dict of them. Its
    `inference` is its row of each output. For keyed elements, wrap this in `KeyedModelHandler`.

    Args:
        model_uri: A folder that `q.save` wrote, on any file system of Beam's.
        signature: The key of a signature to run in place of `q(...)`. Elements are then dicts.
        min_batch_size: For Beam's `BatchElements`, as are the next two.
        max_batch_size: By default Beam's own limit.
        max_batch_duration_secs: Set it in a streaming pipeline, to batch across bundles.
    """

    def __init__(
        self,
        model_uri: str | os.PathLike[str],
        *,
        signature: str | None = None,
        min_batch_size: int | None = None,
        max_batch_size: int | None = None,
        max_batch_duration_secs: float | None = None,
    ) -> None:
        super().__init__()
        self._uri, self._signature = os.fspath(model_uri), signature
        limits = {
            "min_batch_size": min_batch_size,
            "max_batch_size": max_batch_size,
            "max_batch_duration_secs": max_batch_duration_secs,
        }
        self._limits = {name: value for name, value in limits.items() if value is not None}

    def load_model(self) -> QuantizedModel:
        is_local = FileSystems.get_scheme(self._uri) is None
        model = load(self._uri) if is_local else load_copy(QuantizedModel, self._download)
        if self._signature not in (None, *model.signatures):
            raise ValueError(
                f"{self._uri} has no signature {self._signature!r}, only {list(model.signatures)}."
            )
        return model

    def run_inference(
        self,
        batch: Sequence[Any],
        model: QuantizedModel,
        inference_args: dict[str, Any] | None = None,
    ) -> Iterable[base.PredictionResult]:
        """Elements of the same shapes run together."""
        samples = list(map(_as_arrays, batch))
        groups = collections.defaultdict(list)
        for index, sample in enumerate(samples):
            groups[tuple(x.shape for x in tf.nest.flatten(sample))].append(index)
        rows: dict[int, Any] = {}
        for indices in groups.values():
            inputs = tf.nest.map_structure(lambda *x: np.stack(x), *(samples[i] for i in indices))
            rows.update(zip(indices, _rows(self._run(model, inputs), len(indices)), strict=True))
        return [base.PredictionResult(x, rows[i], self._uri) for i, x in enumerate(batch)]

    def batch_elements_kwargs(self) -> dict[str, Any]:
        return self._limits

    def update_model_path(self, model_path: str | None = None) -> None:
        self._uri = model_path or self._uri

    def get_metrics_namespace(self) -> str:
        return "BeamML_TFOctet"

    def _run(self, model: QuantizedModel, inputs: Any) -> Any:
        if self._signature is None:
            return model(inputs)
        function = model.signatures[self._signature]
        specs = function.structured_input_signature[1]
        if not isinstance(inputs, dict) or inputs.keys() != specs.keys():
            raise TypeError(f"For this signature, an element is a dict of {sorted(specs)}.")
        return function(**{name: tf.constant(x, specs[name].dtype) for name, x in inputs.items()})

    def _download(self, folder: Path) -> None:
        prefix = self._uri.rstrip("/") + "/"
        paths = [file.path for file in FileSystems.match([prefix + "**"])[0].metadata_list]
        if not paths:
            raise FileNotFoundError(f"There is no model at {self._uri}.")
        for path in paths:
            target = folder / path.removeprefix(prefix)
            if path.endswith("/") or not target.resolve().is_relative_to(folder.resolve()):
                continue  # An object store may list folders, and allows any name.
            target.parent.mkdir(parents=True, exist_ok=True)
            source = FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
            with source, target.open("wb") as copy:
                shutil.copyfileobj(source, copy)


def _as_arrays(element: Any) -> Any:
    """A list holds numbers or strings, and is no structure."""
    if isinstance(element, dict):
        return {name: _as_arrays(value) for name, value in element.items()}
    if isinstance(element, tuple):
        return tuple(map(_as_arrays, element))
    array = np.asarray(element)
    # NumPy's own strings lose trailing zero bytes.
    return np.asarray(element, object) if array.dtype.kind in "SU" else array


def _rows(outputs: Any, count: int) -> list[Any]:
    outputs = dict(outputs) if isinstance(outputs, dict) else outputs
    arrays = [np.asarray(y) for y in tf.nest.flatten(outputs)]
    if any(y.shape[:1] != (count,) for y in arrays):
        shapes = [y.shape for y in arrays]
        raise ValueError(f"Each output needs a row for each of {count} elements, but got {shapes}.")
    return [tf.nest.pack_sequence_as(outputs, row) for row in zip(*arrays, strict=True)]
