"""Starts the `tf-octet` command.

This is outside `tf_octet`, because importing that loads TensorFlow. Loading takes seconds, which
help and usage errors should not wait for, and fixes TensorFlow's log level.
"""

import importlib
import logging
import os
import sys
import warnings

from _tf_octet_main.arguments import make_parser

_INTERRUPTED = 130
_STDERR = 2


def main() -> int:
    args = make_parser().parse_args()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
            _load_tensorflow_quietly()
        from tf_octet import cli

        return cli.run(args)
    except ImportError as error:
        print(f"tf-octet: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tf-octet: interrupted", file=sys.stderr)
        return _INTERRUPTED


def _load_tensorflow_quietly() -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", module="keras|tensorflow|PIL")
    if sys.stderr is None:  # It was closed.
        return
    # Where oneDNN is on, the libraries announce it as they load, whatever the log level.
    saved = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        importlib.import_module("tensorflow")
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
