"""Describe this installation, or a model."""

import argparse
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import keras
import tensorflow as tf

from tf_octet.cli import reports, self_test
from tf_octet.cli.models import Model, open_model, size_on_disk
from tf_octet.cli.output import Result, table
from tf_octet.ops import library


def run(args: argparse.Namespace) -> Result:
    model = args.model and open_model(args.model)
    figures = _describe_model(model) if model else _describe_installation()
    if args.self_test:
        figures["self_test"] = self_test.run()
    text = table([[key.replace("_", " "), _as_text(value)] for key, value in figures.items()])
    if model and model.is_int8:
        report = model.loaded.report
        reports.check_paths(args, args.model)
        reports.write(report, args)
        return Result(f"{text}\n\n{report}", {**figures, "report": report.to_dict()})
    if args.report or args.tensorboard:
        raise ValueError("Only a model that tf-octet saved has a report.")
    return Result(text, figures)


def _describe_installation() -> dict[str, Any]:
    installed = [found.version for found in metadata.distributions(name="tf-octet")]
    return {
        "version": installed[0] if installed else "source tree",
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "library": library.library_path(),
        "isa": library.isa(),
        "supported_isas": library.supported_isas(),
        "cuda_kernels": library.cuda_targets(),
        "gpus": [device.name for device in tf.config.list_physical_devices("GPU")],
    }


def _describe_model(model: Model) -> dict[str, Any]:
    return {
        "model": str(model.path),
        "kind": "int8" if model.is_int8 else "float",
        "bytes": size_on_disk(model.path),
        "inputs": {spec.name: _form(spec) for spec in model.interface.flat_specs},
        "outputs": {name: _form(spec) for name, spec in model.output_specs.items()},
        "signatures": list(getattr(model.loaded, "signatures", ())),
    }


def _form(spec: tf.TensorSpec) -> str:
    return f"{spec.dtype.name}{'[...]' if spec.shape.rank is None else spec.shape.as_list()}"


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}: {item}" for key, item in value.items()]
    return (", ".join(value) or "none") if isinstance(value, list) else str(value)
