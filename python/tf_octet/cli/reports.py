"""Writes a model's report to files."""

import argparse
from pathlib import Path

from tf_octet.report import Report

_WRITERS = {".html": Report.write_html, ".json": Report.write_json}


def check_apart(target: Path, kept: Path) -> None:
    """Refuses to write to `kept` or into it, by whatever link or spelling."""
    if target.resolve().is_relative_to(kept.resolve()):
        raise ValueError(f"Writing {target} would change {kept}. Choose another path.")


def check_paths(args: argparse.Namespace, *kept: Path | None) -> None:
    for file in args.report:
        if file.suffix.lower() not in _WRITERS:
            raise ValueError(f"--report takes a name that ends in .html or .json, not {file}.")
    for target in filter(None, (*args.report, args.tensorboard)):
        for path in filter(None, kept):
            check_apart(target, path)


def write(report: Report, args: argparse.Namespace) -> None:
    for file in args.report:
        file.parent.mkdir(parents=True, exist_ok=True)
        _WRITERS[file.suffix.lower()](report, file)
    if args.tensorboard:
        report.write_tensorboard(args.tensorboard)
