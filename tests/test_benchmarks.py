"""The benchmarks' own arithmetic and book-keeping. Nothing here is timed or needs a peer."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from benchmarks import publish, results, timing
from benchmarks.cache import Cache, TextCache
from benchmarks.inputs import batches
from benchmarks.isolation import StepError, run_step
from benchmarks.peers import speed_against_peers
from benchmarks.texts import TOKENS, Text, filling_a_row, openings


def test_only_peers_count_as_the_fastest():
    times = {"float": 1.0, "octet-fast": 2.0, "octet": 4.0, "litert": 6.0, "openvino": 5.0}
    rows = {name: {"ms": {"setting": ms}} for name, ms in times.items()}
    assert speed_against_peers(rows, "octet", "setting") == 1.25
    assert speed_against_peers({"octet": rows["octet"]}, "octet", "setting") is None


def test_the_speed_tables_are_those_of_the_recorded_results():
    page = publish.PAGE.read_text()
    assert publish.with_tables(page, results.read()) == page
    assert publish.with_tables(page, []) != page


def test_a_table_has_each_peers_fastest_form_and_both_ratios():
    times = {"octet": 4, "octet-signature": 5, "onnxruntime-plain": 9, "onnxruntime-dynamic": 6}
    rows = {name: {"ms": {"batch 1": ms}} for name, ms in times.items()}
    machine = {"cpu": "CPU", "cores": 2, "instructions": ["avx2"], "versions": {}}
    page = publish.with_tables(publish.PAGE.read_text(), [results.Results(machine, {"Net": rows})])
    assert "|batch1|Net|4.0|5.0||6.0|||1.50|1.20|" in page.replace(" ", "")


def test_a_new_record_replaces_a_cpus_files_and_keeps_only_times(tmp_path):
    folder, files = tmp_path / "results", [tmp_path / "old.json", tmp_path / "new.json"]
    folder.mkdir()
    for file in files:
        row = {"ms": {"batch 1": 2.0}, "convert_s": 9.0}
        file.write_text(json.dumps({"machine": {}, "models": {file.stem: {"octet": row}}}))
        results.replace(folder / "cpu", [file])
    assert results.read(folder) == [results.Results({}, {"new": {"octet": {"ms": {"batch 1": 2}}}})]


class SharedHost:
    """A clock whose calls take twice as long for half of the time, and while threads spin."""

    def __init__(self, seed):
        self.flips = np.cumsum(np.random.default_rng(seed).exponential(1.0, 1000))
        self.now = self.used = self.spins_until = 0.0
        self.last = None

    def perf_counter(self):
        return self.now

    def process_time(self):
        return self.used

    def sleep(self, seconds):
        self.used += np.clip(self.spins_until - self.now, 0, seconds)
        self.now += seconds

    def runtime(self, ms, spins=0.0):
        def predict(x):
            disturbed = self.now < self.spins_until and self.last is not predict
            self.now += (
                ms / 1000 * (1 + np.searchsorted(self.flips, self.now) % 2) * (1 + disturbed)
            )
            if spins:
                self.spins_until, self.last = self.now + spins, predict

        return [predict]


@pytest.mark.parametrize("seed", range(8))
def test_a_ratio_survives_a_host_of_two_speeds_and_a_spinning_peer(monkeypatch, seed):
    host = SharedHost(seed)
    monkeypatch.setattr(timing, "time", host)
    ms = timing.in_turns({"peer": host.runtime(6, spins=0.1), "ours": host.runtime(5)}, None, 15)
    assert ms["peer"] / ms["ours"] == pytest.approx(1.2, rel=0.06)


def test_one_of_several_callers_that_fails_ends_the_timing():
    with pytest.raises(ZeroDivisionError):
        timing.in_turns({"runtime": [lambda x: x, lambda x: 1 / x]}, 0, 1)


def test_accuracy_comes_from_cached_logits_of_the_same_photos(tmp_path):
    cache = Cache(tmp_path, "resnet18", [Path("a.jpg")], [Path("b.jpg")])
    for runtime, logits in {"float": [[3, 4], [5, 0]], "litert": [[3, 2], [5, 1]]}.items():
        cache.converted(runtime).mkdir(parents=True)
        (cache.folder / runtime / "conversion.json").write_text("{}")
        np.save(cache.folder / runtime / "logits.npy", logits)
    (cache.folder / "photos.json").write_text(json.dumps(["a.jpg", "b.jpg"]))
    cosines = [17 / (5 * 13**0.5), 5 / 26**0.5]
    assert cache.accuracy("litert") == pytest.approx(
        {
            "sqnr_db": 10,
            "agreement": 0.5,
            "mean_cosine": np.mean(cosines),
            "worst_cosine": cosines[0],
        }
    )
    with pytest.raises(SystemExit, match="other photos"):
        Cache(tmp_path, "resnet18", [Path("c.jpg")], [Path("b.jpg")]).accuracy("litert")


def test_batches_keep_the_order_and_are_filled_from_the_start():
    assert np.array_equal(batches(np.arange(5), 2), [[0, 1], [2, 3], [4, 0]])
    (batch,) = batches({"ids": np.arange(2), "mask": np.arange(2) + 5}, 3)
    assert {name: list(x) for name, x in batch.items()} == {"ids": [0, 1, 0], "mask": [5, 6, 5]}


def test_openings_vary_in_length_and_timed_texts_fill_a_row():
    short, long = Text("short", "Good? Yes! Rated 9.5 here. Go."), Text("long", "word " * TOKENS)
    contents = [text.content for text in openings([short] * 3)]
    assert contents == ["Good?", "Good? Yes!", "Good? Yes! Rated 9.5 here."]
    assert filling_a_row([short, long]) == [long]


def test_each_part_of_the_texts_gets_its_own_tokens(tmp_path):
    texts = [Text(name, name) for name in "abcde"]
    cache = TextCache(tmp_path, "minilm", texts[:1], texts[1:3], timed=texts[3:])
    cache.folder.mkdir()
    np.savez(cache.folder / "tokens.npz", token_ids=np.arange(5))
    assert list(cache.inputs(cache.calibration)["token_ids"]) == [0]
    assert list(cache.inputs(cache.validation)["token_ids"]) == [1, 2]
    assert list(cache.timing_batch(3)["token_ids"]) == [3, 4, 3]


def test_steps_run_with_telemetry_off_and_report_failures(tmp_path):
    log = tmp_path / "log.txt"
    assert run_step("reading", log, os.getenv, "ORT_DISABLE_TELEMETRY") == "1"
    with pytest.raises(StepError, match="parsing failed: ValueError"):
        run_step("parsing", log, int, "eight")
    assert "Traceback" in log.read_text()
