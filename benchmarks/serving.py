"""Times `tf-octet serve` over gRPC on loopback, and swaps versions under load."""

import argparse
import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from benchmarks.cache import Cache
from benchmarks.harness import positive
from benchmarks.models import TRAINED
from benchmarks.photos import list_photos
from benchmarks.runtimes import FLOAT, RUNTIMES, cores
from benchmarks.tables import print_table

_TURN_S = 1.0
_CLIENTS = 8
_SWAPS = 10
_BROKEN_VERSION = 6
_SECONDS_TO_SWAP = 120
_MOST_GROWTH = 0.1


class Server(NamedTuple):
    stub: Any
    pid: int
    log: Path

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextlib.contextmanager
def _serving(root: Path, models: dict[str, Path]) -> Iterator[Server]:
    """Each model is version 1 in a folder of its name."""
    for name, folder in models.items():
        shutil.copytree(folder, root / name / "1")
    entries = "".join(f'config {{ name: "{name}" base_path: "{name}" }}' for name in models)
    (root / "config").write_text(f"model_config_list {{ {entries} }}")
    start = "import sys, _tf_octet_main; sys.exit(_tf_octet_main.main())"
    command = [sys.executable, "-c", start, "serve", "--port=0", "--model_config_file=config"]
    log = root / "log"
    with log.open("w") as file, subprocess.Popen(command, cwd=root, stderr=file) as process:
        try:
            while not (address := re.search(r"gRPC on (\S+),", log.read_text())):
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            with grpc.insecure_channel(address[1], [("grpc.enable_http_proxy", 0)]) as channel:
                yield Server(PredictionServiceStub(channel), process.pid, log)
        finally:
            process.terminate()


def _request(name: str, folder: Path, x: Any) -> Any:
    [key] = (
        tf.saved_model.load(str(folder)).signatures["serving_default"].structured_input_signature[1]
    )
    return PredictRequest(model_spec={"name": name}, inputs={key: tf.make_tensor_proto(x)})


def _times(call: Callable[[], Any]) -> list[float]:
    call()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < _TURN_S:
        call()
        marks.append(time.perf_counter())
    return list(np.diff(marks))


def _throughput(call: Callable[[], Any], callers: int) -> tuple[float, float]:
    """Calls a second, and the share of all cores that this process took."""
    wall, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(callers) as pool:
        rate = sum(len(times) / sum(times) for times in pool.map(_times, [call] * callers))
    return rate, (time.process_time() - cpu) / (time.perf_counter() - wall) / cores()


def _compare(local: Callable[[], Any], remote: Callable[[], Any], rounds: int) -> list[str]:
    """A row of the table. The two take turns."""
    times: tuple[list[float], list[float]] = [], []
    added, rates = [], []
    for _ in range(rounds):
        turns = _times(local), _times(remote)
        for each, turn in zip(times, turns, strict=True):
            each += turn
        added.append(np.median(turns[1]) - np.median(turns[0]))
        ours, _ = _throughput(local, 2 * cores())
        served, clients = _throughput(remote, 2 * cores())
        rates.append([ours, served, served / (1 - clients) / ours])
    ms = [np.median(times[0]), *np.percentile(times[1], [50, 99]), np.median(added)]
    ours, served, share = np.median(rates, axis=0)
    return [*(f"{1000 * t:.1f}" for t in ms), f"{ours:.0f}", f"{served:.0f}", f"{share:.0%}"]


def _publish(base: Path, version: int) -> None:
    staged = shutil.copytree(base / "1", base / "staged")
    if version == _BROKEN_VERSION:
        os.truncate(staged / "saved_model.pb", 1000)
    staged.rename(base / str(version))


def _swap_under_load(server: Server, base: Path, request: Any, expected: Any) -> bool:
    done, answered = threading.Event(), set[int]()

    def client(_: int) -> list[bool]:
        results = []
        while not done.is_set():
            try:
                response = server.stub.Predict(request)
            except grpc.RpcError:
                results.append(False)
                continue
            answered.add(response.model_spec.version.value)
            [y] = response.outputs.values()
            results.append(tf.make_ndarray(y).tobytes() == expected.tobytes())
        return results

    def has_settled(version: int) -> bool:
        if version == _BROKEN_VERSION:
            return f"version {version} cannot be loaded" in server.log.read_text()
        return version in answered

    memory = []
    with ThreadPoolExecutor(_CLIENTS) as pool:
        clients = pool.map(client, range(_CLIENTS))
        try:
            for version in range(2, 2 + _SWAPS):
                _publish(base, version)
                end = time.monotonic() + _SECONDS_TO_SWAP
                while not has_settled(version):
                    if time.monotonic() > end:
                        raise SystemExit(f"No swap to version {version}:\n{server.log.read_text()}")
                    time.sleep(0.1)
                time.sleep(2 * _TURN_S)
                memory.append(server.resident_mb())
        finally:
            done.set()
        results = list(itertools.chain.from_iterable(clients))
    print(f"{len(results)} requests across {_SWAPS} swaps: {results.count(False)} lost or wrong.")
    print("Resident MB after each swap:", *(f"{mb:.0f}" for mb in memory))
    is_flat = memory[-1] <= (1 + _MOST_GROWTH) * max(memory[:3])
    return all(results) and is_flat and _BROKEN_VERSION not in answered


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder with calibration/ and validation/ inside")
    add("--model", choices=TRAINED, default="resnet50", help="default: %(default)s")
    add("--rounds", type=positive, default=15, help="default: %(default)s")
    add("--cache", type=Path, default=Path("build/peers"), help="default: %(default)s")
    args = parser.parse_args()
    calibration = list_photos(args.photos / "calibration", 100)
    cache = Cache(args.cache, args.model, calibration, list_photos(args.photos / "validation", 500))
    folders = {"octet": cache.converted("octet") / "model", FLOAT: cache.converted(FLOAT)}
    for name in folders:
        cache.conversion(name)
    x = cache.timing_batch(1)
    local = {name: RUNTIMES[name].load(cache.converted(name), cores(), x) for name in folders}
    requests = {name: _request(name, folder, x) for name, folder in folders.items()}
    with tempfile.TemporaryDirectory() as root, _serving(Path(root), folders) as server:
        rows = []
        for name, request in requests.items():
            calls = partial(local[name], x), partial(server.stub.Predict, request)
            rows.append([RUNTIMES[name].title, *_compare(*calls, args.rounds)])
        latency = ["In process, ms", "Served p50, ms", "p99, ms", "Added, ms"]
        print_table(["Model", *latency, "In process, calls/s", "Served, calls/s", "Share"], rows)
        return not _swap_under_load(
            server, Path(root, "octet"), requests["octet"], local["octet"](x)
        )


if __name__ == "__main__":
    sys.exit(main())
