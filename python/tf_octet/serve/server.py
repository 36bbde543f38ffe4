"""Starts both protocols, and drains them on a signal."""

import argparse
import asyncio
import contextlib
import gc
import signal

from aiohttp import web

from tf_octet.serve import config, rpc
from tf_octet.serve.gate import Gate
from tf_octet.serve.rest import Rest
from tf_octet.serve.versions import Models, Note

_SECONDS_TO_DRAIN = 30


def serve(flags: argparse.Namespace, note: Note) -> None:
    """Returns after SIGTERM or SIGINT."""
    configs, settings, metrics = (
        config.models(flags),
        config.settings(flags),
        config.metrics_path(flags),
    )
    gc.freeze()  # Every collection would walk through TensorFlow's modules, and stop all requests.
    asyncio.run(_listen(Models(configs, settings, note), flags, metrics, note))


async def _listen(
    models: Models, flags: argparse.Namespace, metrics: str | None, note: Note
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    host = f"[{flags.host}]" if ":" in flags.host else flags.host
    queue, most_bytes = flags.max_queued_requests, flags.max_request_bytes
    gate = Gate("GRPC", flags.grpc_max_threads, queue, models.by_name)
    server = rpc.make_server(models, gate, most_bytes)
    try:
        port = server.add_insecure_port(f"{host}:{flags.port}")
    except RuntimeError as error:
        raise OSError(f"cannot listen on {host}:{flags.port}. Is the port in use?") from error
    gate = Gate("REST", flags.rest_api_num_threads, queue, models.by_name)
    rest = Rest(models, gate, most_bytes, flags.rest_api_timeout_in_ms / 1000, metrics)
    runner = web.AppRunner(
        rest.application(),
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=_SECONDS_TO_DRAIN,
    )
    await runner.setup()
    places = f"gRPC on {host}:{port}"
    if flags.rest_api_port:
        await web.TCPSite(runner, flags.host, flags.rest_api_port).start()
        places += f" and REST on {host}:{flags.rest_api_port}"
    await server.start()
    is_loopback = flags.host in ("127.0.0.1", "::1", "localhost")
    reach = "for this machine alone; --host=0.0.0.0 opens it" if is_loopback else "for any caller"
    note(f"serving {places}, {reach}")

    watching = asyncio.create_task(_watch(models, flags.file_system_poll_wait_seconds))
    await stop.wait()
    note("stopping after the requests in progress")
    watching.cancel()
    await asyncio.gather(server.stop(_SECONDS_TO_DRAIN), runner.cleanup())
    with contextlib.suppress(asyncio.CancelledError):
        await watching


async def _watch(models: Models, seconds: float) -> None:
    while seconds > 0:
        await asyncio.sleep(seconds)
        await asyncio.to_thread(models.refresh)
