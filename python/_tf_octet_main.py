"""Starts the `tf-octet` command.

This module is outside the package because importing `tf_octet` loads TensorFlow, which reads its
log level once, as it loads.
"""

import logging
import os
import sys
import warnings

_INTERRUPTED = 130


def main() -> int:
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        _mute_tensorflow()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        from tf_octet import cli

        return cli.main()
    except ImportError as error:
        print(f"tf-octet: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tf-octet: interrupted", file=sys.stderr)
        return _INTERRUPTED


def _mute_tensorflow() -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", module="keras|tensorflow|PIL")
