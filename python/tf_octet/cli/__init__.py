"""The `tf-octet` command. Each subcommand is a module with a `run`."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from _tf_octet_main.arguments import make_parser
from _tf_octet_main.messages import note, one_line
from tf_octet.cli import bench, compare, info, output, quantize, serve

_COMMANDS: dict[str, Any] = {
    "quantize": quantize,
    "compare": compare,
    "bench": bench,
    "info": info,
    "serve": serve,
}
_FAILED = 1
_MAX_ERROR_CHARACTERS = 1000


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns the exit status."""
    return run(make_parser().parse_args(argv))


def run(args: argparse.Namespace) -> int:
    try:
        # What a model or a metric prints must not end up in the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            result = _COMMANDS[args.command].run(args)
    except Exception as error:
        if args.debug:
            raise
        note(f"error: {_explain(error)}")
        return _FAILED
    if result:
        print(output.to_json(result.figures) if args.json else result.text)
    return 0


def _explain(error: Exception) -> str:
    text = one_line(str(error))
    if not (text and isinstance(error, ValueError | TypeError | OSError)):
        text = f"{type(error).__name__}: {text}"
    if len(text) > _MAX_ERROR_CHARACTERS:
        half = _MAX_ERROR_CHARACTERS // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return text
