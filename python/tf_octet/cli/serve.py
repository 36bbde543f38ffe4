"""Serve models with TensorFlow Serving's protocols and flags."""

import argparse
import os
from collections.abc import Callable

from tf_octet.cli import output


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> None:
    try:
        from tf_octet.serve import server
    except ModuleNotFoundError as error:
        raise ValueError(
            f"serve needs tf-octet's serve extra ({error}). Beside tensorflow-cpu, take the extra "
            "serve-cpu and run `pip install --no-deps tensorflow-serving-api`."
        ) from error
    server.serve(args, output.note)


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
