"""What the report opens with, and the progress on the way there."""

import dataclasses
import sys

import numpy as np
import pytest
import tensorflow as tf
from converting import X, chain, mlp, noise, sqnr, traced
from hard_layer import DATA, model_with_hard_layer
from keras import layers

import tf_octet as octet
from tf_octet.evaluate import speed
from tf_octet.report import Report
from tf_octet.report.rows import Speed


def opening(report):
    return str(report).split("\n\n")[0]


def test_sizes_are_those_of_the_weights_and_not_of_the_file(tmp_path):
    model, x = chain((256,), layers.Dense(256, "relu"), layers.Dense(64)), noise(16, 256)
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "trained.keras")
    q = octet.quantize(tmp_path / "trained.keras", x, fast=True)
    report = q.report
    assert report.verdict.float_bytes == pytest.approx(4 * model.count_params(), rel=0.001)
    assert 1 < report.verdict.int8_bytes / model.count_params() < 1.1
    assert opening(report).startswith("trained.keras in int8: 3.")
    assert report.verdict.speed.batch == 1
    assert Report.from_dict(report.to_dict()) == report
    q.save(tmp_path / "int8")
    assert opening(octet.load(tmp_path / "int8").report) == opening(report)


def test_each_output_has_its_own_fidelity():
    def heads(x):
        return {"scores": mlp(x), "class": tf.argmax(mlp(x), 1), "copy": x}

    model = traced(heads)
    q = octet.quantize(model, X, fast=True)
    exact, actual, found = model(X), q(X), {y.name: y for y in q.report.verdict.outputs}
    assert found["scores"].sqnr == pytest.approx(sqnr(exact["scores"], actual["scores"]), abs=0.01)
    assert found["class"].agreement == np.mean(exact["class"] == actual["class"])
    error = (
        100 * np.linalg.norm(exact["scores"] - actual["scores"]) / np.linalg.norm(exact["scores"])
    )
    for words in (f"its error is {error:.2g}% of", "class equals float in", "copy equals float."):
        assert words in opening(q.report)
        assert words in q.report._repr_html_()


def test_the_next_step_follows_from_the_figures():
    base = octet.quantize(model_with_hard_layer(), DATA[:16], min_sqnr=0).report

    def said(sqnr, int8_ms=1.0, rows=base.rows, **changes):
        verdict = dataclasses.replace(base.verdict, speed=Speed(3, int8_ms, 1, "avx2"), **changes)
        return opening(dataclasses.replace(base, sqnr=sqnr, rows=rows, verdict=verdict))

    even = tuple(dataclasses.replace(row, error_share=0.2) for row in base.rows)
    for text, *wanted in (
        (said(45), "3.0 times faster, very close to float", "ship it"),
        (said(35, int8_ms=6), "2.0 times slower, close to float", "tf-octet bench --batch"),
        (said(25), "noticeably different", 'keep_float=["hard"]'),
        (said(25, fast=True), "without fast=True"),
        (said(15, rows=even), "far from float", "min_sqnr=30"),
        (said(None), "accuracy not measured", "100 real samples"),
        (said(45, rows=()), "Keep the float model"),
    ):
        assert all(words in text for words in wanted), text


def test_a_timing_leaves_out_the_first_call_of_each_turn(monkeypatch):
    now, last = [0.0], [None]

    def taking(seconds):
        def call():
            now[0] += seconds * (1 if last[0] is call else 50)
            last[0] = call

        return call

    monkeypatch.setattr(speed.time, "perf_counter", lambda: now[0])
    assert speed.median_ms([taking(0.004), taking(0.001)]) == pytest.approx([4, 1])


@pytest.mark.parametrize(
    ("place", "option", "bars"),
    [
        ("pipe", None, False),
        ("terminal", None, True),
        ("notebook", None, True),
        ("terminal", False, False),
    ],
)
def test_progress_shows_where_someone_watches(place, option, bars, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    octet.quantize(traced(mlp), X, fast=True, progress=option)
    printed = capsys.readouterr().err
    assert ("Calibrating" in printed, "Rounding" in printed) == (bars, bars)
