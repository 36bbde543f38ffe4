"""Admits, runs and counts the requests of one protocol."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import prometheus_client
import tensorflow as tf

from tf_octet.serve.errors import error, status_of

STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}

# Serving's names and buckets. A `Counter` would add `_total` to its name.
METRICS = prometheus_client.CollectorRegistry()
prometheus_client.ProcessCollector(registry=METRICS)
_COUNT = prometheus_client.Gauge(
    ":tensorflow:serving:request_count",
    "Requests so far.",
    ["model_name", "status"],
    registry=METRICS,
)
_LATENCY = prometheus_client.Histogram(
    ":tensorflow:serving:request_latency",
    "Microseconds for a request that succeeded.",
    ["model_name", "API", "entrypoint"],
    buckets=[10 * 1.8**power for power in range(33)],
    registry=METRICS,
)


class Ticket:
    """One request. Its handler names the model once it knows it."""

    model = ""


class Gate:
    """For the event loop's thread alone. `queue` requests may wait for one of the `threads`."""

    def __init__(self, protocol: str, threads: int, queue: int, models: Container[str]) -> None:
        self._protocol, self._models = protocol, models
        self._pool = ThreadPoolExecutor(threads, f"tf-octet-{protocol}")
        self._limit, self._inside = threads + queue, 0

    @contextlib.contextmanager
    def admit(self, call: str) -> Iterator[Ticket]:
        """Comes before the request's body is read, so that it also bounds the memory."""
        ticket, start, code = Ticket(), time.perf_counter(), tf.errors.CANCELLED
        self._inside += 1
        try:
            if self._inside > self._limit:
                message = f"The queue is full: {self._limit} requests are in the server."
                raise error(tf.errors.UnavailableError, message)
            yield ticket
            code = tf.errors.OK
        except Exception as failure:
            code = status_of(failure)[0]
            raise
        finally:
            self._inside -= 1
            model = ticket.model if ticket.model in self._models else ""
            _COUNT.labels(model, STATUS_CODES[code].name).inc()
            if code == tf.errors.OK:
                elapsed = time.perf_counter() - start
                _LATENCY.labels(model, call, self._protocol).observe(1e6 * elapsed)

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """If the caller is cancelled while it waits for a thread, `function` never runs."""
        return await asyncio.get_running_loop().run_in_executor(self._pool, function, *arguments)


@contextlib.asynccontextmanager
async def deadline(seconds: float) -> Any:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        message = f"The request took over {seconds:g} s."
        raise error(tf.errors.DeadlineExceededError, message) from None
