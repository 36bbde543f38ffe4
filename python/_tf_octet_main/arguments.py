"""The commands and their options. This imports nothing slow."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from _tf_octet_main.messages import note

CALIBRATED_SAMPLES = 256
NORMALIZATIONS = ("none", "unit", "signed", "imagenet", "caffe")
_BAD_USAGE = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"error: {message}. See {self.prog} --help.")
        sys.exit(_BAD_USAGE)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tf-octet", description="int8 models that are still TensorFlow models.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (add_arguments, meaning) in COMMANDS.items():
        command = commands.add_parser(name, help=meaning, description=meaning)
        add_arguments(command)
        if name != "serve":
            command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--debug", action="store_true", help="show an error's traceback")
    return parser


def _quantize(parser: argparse.ArgumentParser) -> None:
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
    _data_options(parser, required=False)
    add(
        "--samples",
        type=_positive,
        default=CALIBRATED_SAMPLES,
        help="the most to calibrate on (default: %(default)s)",
    )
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
    add(
        "--portable",
        action="store_true",
        help="for hosts without the plugin: as small, but only as fast as float",
    )
    add("-q", "--quiet", action="store_true", help="show no progress bars")
    _report_options(parser)


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("float", type=Path, help=".keras, .h5 or a SavedModel folder")
    add("int8", type=Path, help="a folder that tf-octet saved")
    _data_options(parser, required=True)
    add(
        "--samples",
        type=_positive,
        default=1000,
        help="the most to compare on (default: %(default)s)",
    )
    add("-q", "--quiet", action="store_true", help="show no progress bar")


def _bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a folder that tf-octet saved, or a float model")
    add("--layers", action="store_true", help="profile each layer of an int8 model")
    add("--batch", type=_positive, help="samples a call (default: 1)")
    add("--threads", type=_positive, help="default: one for each core")
    add("--seconds", type=float, default=2.0, help="time to measure for (default: %(default)s)")
    _data_options(parser, required=False)


def _info(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, nargs="?", help="an int8 or a float model")
    parser.add_argument("--self-test", action="store_true", help="check the kernels on this CPU")
    _report_options(parser)


def _serve(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # A flag of Serving's must not pass for a longer one of these.
    port, count, positive = _between(0, 65535), _between(0), _between(1)
    threads = 4 * len(os.sched_getaffinity(0))
    for name, kind, default, meaning in (
        ("model_name", str, "default", "the name that clients use"),
        ("model_base_path", str, "", "a folder of numbered SavedModel folders"),
        ("model_config_file", str, "", "a ModelServerConfig, in place of the two flags above"),
        ("host", str, "127.0.0.1", "the address to listen on"),
        ("port", port, 8500, "for gRPC"),
        ("rest_api_port", port, 0, "for REST, which 0 leaves off"),
        ("enable_batching", _boolean, False, "run requests that arrive together as one batch"),
        ("batching_parameters_file", str, "", "a BatchingParameters message"),
        ("file_system_poll_wait_seconds", float, 1, "between looks for new versions; 0 looks once"),
        ("enable_model_warmup", _boolean, True, "run a version before it is served"),
        ("monitoring_config_file", str, "", "a MonitoringConfig, to move or drop the metrics"),
        ("tensorflow_intra_op_parallelism", count, 0, "threads within an op; 0 takes all cores"),
        ("tensorflow_inter_op_parallelism", count, 0, "threads across ops; 0 takes all cores"),
        ("tensorflow_session_parallelism", count, 0, "sets both of these"),
        ("grpc_max_threads", positive, threads, "gRPC requests that run at once"),
        ("rest_api_num_threads", positive, threads, "REST requests that run at once"),
        ("rest_api_timeout_in_ms", positive, 30000, "for a REST request to arrive and run"),
        ("max_queued_requests", count, 128, "that may wait for a thread, for each protocol"),
        ("max_request_bytes", positive, 64 << 20, "of a request, and of each tensor in it"),
    ):
        is_switch = kind is _boolean
        parser.add_argument(
            f"--{name}",
            type=kind,
            default=default,
            nargs="?" if is_switch else None,
            const=True if is_switch else None,
            metavar="BOOL" if is_switch else "TEXT" if kind is str else "N",
            help=meaning + (" (default: %(default)s)" if default else ""),
        )


def _between(low: int, high: int = 2**31 - 1) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)

    return number


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError("must be true or false")
    return text.lower() in ("true", "1")


def _model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("float model").add_argument
    add(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or a .py file that defines the model's custom layers",
    )
    add("--inputs", nargs="+", metavar="NAME", help="a frozen graph's input tensors")
    add("--outputs", nargs="+", metavar="NAME", help="a frozen graph's output tensors")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _size(text: str) -> tuple[int, ...]:
    return tuple(map(_positive, text.lower().split("x")))


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 127.5 or 124,116,104") from None


def _data_options(parser: argparse.ArgumentParser, *, required: bool) -> None:
    _model_options(parser)
    add = parser.add_argument_group("data").add_argument
    add(
        "--data",
        type=Path,
        required=required,
        help=".npy, .npz, a TFRecord file or a folder of images",
    )
    add("--key", help="the array to use from an .npz file, or the feature of a tf.Example")
    add("--size", type=_size, metavar="HxW", help="image size, if the model leaves it free")
    add("--stretch", action="store_true", help="resize images without cropping them")
    add("--normalize", choices=NORMALIZATIONS, help="default: none, for values from 0 to 255")
    add("--mean", type=_numbers, metavar="R,G,B", help="subtracted from values of 0 to 255")
    add("--std", type=_numbers, metavar="R,G,B", help="divides the values after that")


def _report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("report").add_argument
    add("--report", type=Path, action="append", default=[], metavar="FILE", help=".html or .json")
    add("--tensorboard", type=Path, metavar="DIR", help="write the report for TensorBoard")


COMMANDS = {
    "quantize": (_quantize, "Convert a float model to int8."),
    "compare": (_compare, "Measure how closely an int8 model follows its float model."),
    "bench": (_bench, "Time a float or int8 model on the CPU."),
    "info": (_info, "Describe this installation, or a model."),
    "serve": (_serve, "Serve models with TensorFlow Serving's protocols and flags."),
}
