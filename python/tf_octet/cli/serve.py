"""Serve models with TensorFlow Serving's protocols and flags."""

import argparse

from _tf_octet_main.messages import note


def run(args: argparse.Namespace) -> None:
    try:
        from tf_octet.serve import server
    except ModuleNotFoundError as error:
        raise ValueError(
            f"serve needs tf-octet's serve extra ({error}). Beside tensorflow-cpu, take the extra "
            "serve-cpu and run `pip install --no-deps tensorflow-serving-api`."
        ) from error
    server.serve(args, note)
