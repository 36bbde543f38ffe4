"""Measure how closely an int8 model follows its float model."""

import argparse
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tf_octet.calibrate.samples import size as batch_size
from tf_octet.cli import data_files
from tf_octet.cli.models import Model, open_model, size_on_disk
from tf_octet.cli.output import Result, table
from tf_octet.evaluate.fidelity import Sqnr
from tf_octet.frontend.data import batches
from tf_octet.ir.graph import Array
from tf_octet.model.runnable import drift_of

_MOST_LISTED = 10


@dataclasses.dataclass
class _Difference:
    """The running difference in one output."""

    is_float: bool
    sqnr: Sqnr = dataclasses.field(default_factory=Sqnr)
    max_error: float = 0.0
    agreeing: int = 0
    choices: int = 0

    def add(self, exact: Array, actual: Array) -> None:
        if self.is_float:
            exact, actual = exact.astype(np.float64), actual.astype(np.float64)
            self.sqnr.add(exact, actual)
        if exact.shape != actual.shape:  # A size that depends on values agrees nowhere.
            self.choices += max(len(exact), len(actual))
            return
        if self.is_float:
            finite = np.isfinite(exact)
            errors = np.abs(exact[finite] - actual[finite])
            self.max_error = float(errors.max(initial=self.max_error))
            if exact.ndim < 2 or exact.shape[-1] < 2:
                return
            exact, actual = exact.argmax(-1), actual.argmax(-1)
        self.agreeing += int(np.sum(exact == actual))
        self.choices += exact.size

    def figures(self) -> dict[str, Any]:
        return {
            "sqnr": self.sqnr.db if self.is_float else None,
            "max_error": self.max_error if self.is_float else None,
            "agreement": self.agreeing / self.choices if self.choices else None,
        }


def run(args: argparse.Namespace) -> Result:
    source, data = data_files.open_with_data(args.float, args, args.samples)
    quantized = open_model(args.int8)
    _check_pair(source, quantized)
    differences = {
        name: _Difference(spec.dtype.is_floating) for name, spec in source.output_specs.items()
    }
    drift = drift_of(quantized.loaded)
    with tqdm(desc="Comparing", unit=" samples", leave=False, disable=args.quiet or None) as bar:
        samples = 0
        for batch in batches(data, source.interface.keyed_specs, args.samples):
            results = source.predict(batch), quantized.predict(batch)
            for difference, exact, actual in zip(differences.values(), *results, strict=True):
                difference.add(exact, actual)
            if drift:
                drift.add(batch)
            size = batch_size(batch)
            samples += size
            bar.update(size)
    outputs = {name: difference.figures() for name, difference in differences.items()}
    sizes = {"float_bytes": size_on_disk(args.float), "int8_bytes": size_on_disk(args.int8)}
    figures = {"samples": samples, "outputs": outputs, "clipped": drift and drift.shares(), **sizes}
    return Result(_as_text(figures), figures)


def _check_pair(source: Model, quantized: Model) -> None:
    if source.is_int8 or not quantized.is_int8:
        raise ValueError("Give the float model first, then a folder that tf-octet saved.")
    for what, ours, theirs in (
        ("inputs", source.interface.flat_specs, quantized.interface.flat_specs),
        ("outputs", [*source.output_specs.values()], [*quantized.output_specs.values()]),
    ):
        if len(ours) != len(theirs) or not all(map(tf.TensorSpec.is_compatible_with, ours, theirs)):
            raise ValueError(f"The models have different {what}: {ours} and {theirs}.")


def _as_text(figures: dict[str, Any]) -> str:
    forms = {"sqnr": "{:.1f} dB", "max_error": "{:.3g}", "agreement": "{:.1%}"}
    rows = [
        [
            name,
            *("" if found[key] is None else form.format(found[key]) for key, form in forms.items()),
        ]
        for name, found in figures["outputs"].items()
    ]
    return (
        f"{table(rows, ['Output', 'SQNR', 'Largest error', 'Agreement'], text_columns=1)}\n\n"
        f"{_on_clipping(figures['clipped'])}"
        f"{figures['samples']} samples. Size: {figures['float_bytes'] / 1e6:.2f} MB in float, "
        f"{figures['int8_bytes'] / 1e6:.2f} MB in int8."
    )


def _on_clipping(shares: dict[str, float] | None) -> str:
    if not shares:
        return ""
    worst = sorted(filter(shares.get, shares), key=shares.__getitem__, reverse=True)
    if not worst:
        return "No value was clipped.\n\n"
    rows = [[name, f"{shares[name]:.4%}"] for name in worst[:_MOST_LISTED]]
    listed = table(rows, ["Tensor", "Clipped"], text_columns=1)
    return f"{listed}\n\n{len(worst)} of {len(shares)} tensors had clipped values.\n\n"
