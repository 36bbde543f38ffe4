"""The benchmarks' own arithmetic and book-keeping. Nothing here is timed or needs a peer."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from benchmarks.cache import Cache
from benchmarks.isolation import StepError, run_step
from benchmarks.peers import speed_against_peers


def test_only_peers_count_as_the_fastest():
    times = {"float": 1.0, "octet-fast": 2.0, "octet": 4.0, "litert": 6.0, "openvino": 5.0}
    rows = {name: {"ms": {"setting": ms}} for name, ms in times.items()}
    assert speed_against_peers(rows, "octet", "setting") == 1.25
    assert speed_against_peers({"octet": rows["octet"]}, "octet", "setting") is None


def test_accuracy_comes_from_cached_logits_of_the_same_photos(tmp_path):
    cache = Cache(tmp_path, "resnet18", [Path("a.jpg")], [Path("b.jpg")])
    for runtime, logits in {"float": [[3, 4], [5, 0]], "litert": [[3, 2], [5, 1]]}.items():
        cache.converted(runtime).mkdir(parents=True)
        (cache.folder / runtime / "conversion.json").write_text("{}")
        np.save(cache.folder / runtime / "logits.npy", logits)
    (cache.folder / "photos.json").write_text(json.dumps(["a.jpg", "b.jpg"]))
    assert cache.accuracy("litert") == pytest.approx({"sqnr_db": 10, "agreement": 0.5})
    with pytest.raises(SystemExit, match="other photos"):
        Cache(tmp_path, "resnet18", [Path("c.jpg")], [Path("b.jpg")]).accuracy("litert")


def test_steps_run_with_telemetry_off_and_report_failures(tmp_path):
    log = tmp_path / "log.txt"
    assert run_step("reading", log, os.getenv, "ORT_DISABLE_TELEMETRY") == "1"
    with pytest.raises(StepError, match="parsing failed: ValueError"):
        run_step("parsing", log, int, "eight")
    assert "Traceback" in log.read_text()
