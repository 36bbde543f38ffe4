"""The `tf-octet` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tf_octet.cli import bench, compare, info, output, quantize, serve

_COMMANDS: dict[str, Any] = {
    "quantize": quantize,
    "compare": compare,
    "bench": bench,
    "info": info,
    "serve": serve,
}
_FAILED, _BAD_USAGE = 1, 2
_MAX_ERROR_CHARACTERS = 1000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        output.note(f"error: {message}. See {self.prog} --help.")
        sys.exit(_BAD_USAGE)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns the exit status."""
    args = _make_parser().parse_args(argv)
    try:
        # What a model or a metric prints must not end up in the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            result = _COMMANDS[args.command].run(args)
    except Exception as error:
        if args.debug:
            raise
        output.note(f"error: {_explain(error)}")
        return _FAILED
    if result:
        print(output.to_json(result.figures) if args.json else result.text)
    return 0


def _make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tf-octet", description="int8 models that are still TensorFlow models.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        if module is not serve:
            command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--debug", action="store_true", help="show an error's traceback")
    return parser


def _explain(error: Exception) -> str:
    text = output.one_line(str(error))
    if not (text and isinstance(error, ValueError | TypeError | OSError)):
        text = f"{type(error).__name__}: {text}"
    if len(text) > _MAX_ERROR_CHARACTERS:
        half = _MAX_ERROR_CHARACTERS // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return text
