"""Convert a float model to int8."""

import argparse
import inspect
import runpy
from pathlib import Path
from typing import Any

import tf_octet as octet
from tf_octet.cli import data_files, reports
from tf_octet.cli.models import size_on_disk
from tf_octet.cli.output import Result, one_line
from tf_octet.model import folder

_MAX_SAMPLES = inspect.signature(octet.quantize).parameters["max_samples"].default


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help=".keras, .h5, a frozen .pb or a SavedModel folder")
    add(
        "-o",
        "--out",  # As a mere prefix it could mean --outputs too.
        "--output",
        dest="output",
        type=Path,
        required=True,
        metavar="OUT",
        help="the folder to write",
    )
    data_files.add_arguments(parser, required=False)
    add("--samples", type=data_files.positive, default=_MAX_SAMPLES, help="default: %(default)s")
    add(
        "--keep-float",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATTERN",
        help="layer names, globs or op types to leave in float",
    )
    add(
        "--weight-bits", type=int, choices=(8, 4), default=8, help="4 is smaller, and less accurate"
    )
    add("--fast", action="store_true", help="skip the costly accuracy steps")
    add("--min-sqnr", type=float, metavar="DB", help="return layers to float until this holds")
    add("--metric", metavar="FILE.py:FUNCTION", help="scores a model; more is better")
    add("--max-drop", type=float, metavar="DROP", help="how far --metric may fall")
    add("--portable", action="store_true", help="save with stock ops only: small, but slower")
    add("-q", "--quiet", action="store_true", help="show no progress bars")
    reports.add_arguments(parser)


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
        progress=not args.quiet,
    )
    quantized.save(args.output, portable=args.portable)
    reports.write(quantized.report, args)

    before, after = size_on_disk(args.model), size_on_disk(args.output)
    saved = f"Saved {args.output}: {after / 1e6:.2f} MB, from {before / 1e6:.2f} MB."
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
