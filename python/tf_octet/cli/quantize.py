"""Convert a float model to int8."""

import argparse
import runpy
from pathlib import Path
from typing import Any

import tf_octet as octet
from _tf_octet_main.messages import one_line
from tf_octet.cli import data_files, reports
from tf_octet.cli.models import size_on_disk
from tf_octet.cli.output import Result
from tf_octet.model import folder


def run(args: argparse.Namespace) -> Result:
    # Conversion takes minutes, so whatever can be refused is refused first.
    if (args.metric is None) != (args.max_drop is None):
        raise ValueError("--metric and --max-drop go together: give both or neither.")
    reports.check_apart(args.output, args.model)
    folder.check_replaceable(args.output.resolve())
    reports.check_paths(args, args.model, args.output, args.data)
    metric = args.metric and _load_function(args.metric)
    model, data = data_files.open_with_data(args.model, args, args.samples)
    if model.is_int8:
        raise ValueError(f"{args.model} is already quantized.")

    quantized = octet.quantize(
        model.source,
        data,
        keep_float=args.keep_float,
        max_samples=args.samples,
        weight_bits=args.weight_bits,
        fast=args.fast,
        min_sqnr=args.min_sqnr,
        metric=metric,
        max_drop=args.max_drop,
        progress=False if args.quiet else None,
    )
    quantized.save(args.output, portable=args.portable)
    reports.write(quantized.report, args)

    before, after = size_on_disk(args.model), size_on_disk(args.output)
    saved = f"Saved {args.output}: {after / 1e6:.2f} MB."
    figures = {
        "output": str(args.output),
        "source_bytes": before,
        "bytes": after,
        "report": quantized.report.to_dict(),
    }
    return Result(f"{quantized.report}\n\n{one_line(saved)}", figures)


def _load_function(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not Path(file).is_file():
        raise ValueError(f"--metric takes FILE.py:FUNCTION, but {reference!r} names no file.")
    function = runpy.run_path(file).get(name)
    if not callable(function):
        raise ValueError(f"{file} defines no function {name!r}.")
    return function
