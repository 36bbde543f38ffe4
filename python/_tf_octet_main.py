"""Starts the `tf-octet` command.

This module is outside the package because importing `tf_octet` loads TensorFlow, which reads its
log level once, as it loads.
"""

import importlib
import logging
import os
import sys
import warnings

_INTERRUPTED = 130
_STDERR = 2


def main() -> int:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
            _load_tensorflow_quietly()
        from tf_octet import cli

        return cli.main()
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
