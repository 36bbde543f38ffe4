"""Runs one step of a benchmark in a process of its own.

That gives each conversion its own peak memory and each timing its own thread pools, and it keeps
the runtimes' chatter out of the tables.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


class StepError(Exception):
    """A step raised an error, or its process died."""


def run_step(title: str, log: Path, function: Callable[..., Result], *args: Any) -> Result:
    """Returns `function(*args)`. What it prints is appended to `log`."""
    print(title, file=sys.stderr, flush=True)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=_start, initargs=(log,)) as pool:
        try:
            return pool.submit(function, *args).result()
        except Exception as error:
            with log.open("a") as file:
                print(error.__cause__ or error, file=file)
            raise StepError(f"{title} failed: {error!r:.300}. See {log}.") from error


def _start(log: Path) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # The peers run on the CPU.
    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
