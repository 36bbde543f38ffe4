"""The report's figures and its forms."""

import dataclasses
import html.parser
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from converting import chain, noise, sqnr
from hard_layer import DATA, model_with_hard_layer
from keras import layers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_octet as octet
from tf_octet.report import Report
from tf_octet.report.rows import Output

MARKUP = """</title></svg><script>document.title='hacked'</script><img src=x onerror="alert(1)">"""


@pytest.fixture(scope="module")
def model():
    return model_with_hard_layer()


@pytest.fixture(scope="module")
def q(model):
    return octet.quantize(model, DATA[:16], keep_float=["first"], min_sqnr=0)


def renamed(report, *names):
    rows = [
        dataclasses.replace(row, name=names[i % len(names)]) for i, row in enumerate(report.rows)
    ]
    outputs = (Output(names[0], 30.0, None),)
    verdict = dataclasses.replace(report.verdict, name=names[0], outputs=outputs)
    return dataclasses.replace(report, rows=tuple(rows), notes=names, verdict=verdict)


def test_rows_follow_the_layers(q):
    rows = q.report.layers
    assert [(row.name, row.int8, row.multiply_adds) for row in rows] == [
        ("first", False, 24 * 32),
        ("twins", True, 32 * 32),
        ("hard", True, 32 * 96),
        ("after", True, 96 * 32),
        ("last", True, 32 * 8),
    ]
    assert "keep_float" in rows[0].reason
    assert q.report.int8_fraction == 1 - 24 / 256
    assert sum(row.error_share for row in q.report.rows) == pytest.approx(1)


def test_the_hard_layer_ranks_first(q):
    [worst] = q.report.worst
    assert worst.name == "hard"
    assert worst.error_share > 0.95
    assert worst.own_sqnr + 10 < q.report.layers[3].own_sqnr
    assert 'keep_float=["hard"]' in worst.advice


def test_figures_are_those_of_the_real_model(model, q):
    last, y = q.report.layers[-1], model(DATA[:16]).numpy()
    assert q.report.sqnr == last.accumulated_sqnr
    assert q.report.sqnr == pytest.approx(sqnr(y, q(DATA[:16])), abs=0.01)
    assert (last.low, last.high) == pytest.approx((y.min(), y.max()), rel=1e-3)
    assert sum(last.histogram) == y.size


def test_the_predicted_gain_of_float_comes_true():
    model = chain((16, 24), *(layers.Dense(24, name=f"dense{i}") for i in range(3)))
    x = noise(16, 16, 24)
    before = octet.quantize(model, x).report
    worst = before.worst[0]
    after = octet.quantize(model, x, keep_float=worst.name).report
    predicted = float(re.search(r"about (\S+) dB", worst.advice)[1])
    assert after.sqnr - before.sqnr == pytest.approx(predicted, abs=0.7)


def test_an_outlier_is_named_and_its_clipping_counted():
    x = noise(16, 1, 1, 16)
    x[5, ..., 3] = 1000
    # A Dense layer would get per-row scales, which never clip.
    with pytest.warns(octet.QuantizationWarning, match="input is clipped"):
        report = octet.quantize(chain((1, 1, 16), layers.Conv2D(8, 2, padding="same")), x).report
    assert report.layers[0].clipped == 1 / x.size
    assert "Sample 5 dwarfs" in str(report)
    assert "clipped" in report.worst[0].advice


def test_very_few_samples_earn_a_warning(model, q):
    assert "fewer than 10 samples" in str(octet.quantize(model, DATA[:2]).report)
    assert "fewer than" not in str(q.report)


def test_a_model_with_integer_outputs_is_judged_before_them():
    weights = noise(8, 8)
    spec = [tf.TensorSpec((None, 8))]
    function = tf.function(lambda x: tf.argmax(x @ weights, 1), spec, autograph=False)
    assert 30 < octet.quantize(function, noise(16, 8)).report.sqnr < 60


def test_the_table_has_every_layer_and_no_control_characters(q):
    lines = str(q.report).split("\n\n")[1].splitlines()
    assert [line.split()[:3] for line in lines[2:4]] == [
        ["first", "MatMul", "float"],
        ["twins", "MatMul", "int8"],
    ]
    assert "4 of 5 layers and 90.6% of the multiply-adds are int8." in str(q.report)
    assert "\x1b" not in str(renamed(q.report, "\x1b[2J"))


def test_json_and_the_saved_model_keep_the_report(q, tmp_path):
    q.report.write_json(tmp_path / "report.json")
    text = (tmp_path / "report.json").read_text()
    assert Report.from_dict(json.loads(text, parse_constant=pytest.fail)) == q.report
    q.save(tmp_path / "model")
    assert octet.load(tmp_path / "model").report == q.report
    with pytest.raises(ValueError, match="not a tf-octet report"):
        Report.from_dict({"rows": [{"name": "x"}]})


def test_an_empty_report_has_every_form(tmp_path):
    assert "0 of 0 layers" in str(Report())
    assert "0 of 0 layers" in Report()._repr_html_()
    Report().write_tensorboard(tmp_path)
    assert EventAccumulator(str(tmp_path)).Reload().Tags()["scalars"] == ["model/int8_fraction"]


def test_tensorboard_reads_the_summaries(q, tmp_path):
    renamed(q.report, "a", "b", "hard", "a", "a (2)").write_tensorboard(tmp_path, step=7)
    events, hard = EventAccumulator(str(tmp_path)).Reload(), q.report.layers[2]
    for name in ("low", "high", "own_sqnr", "accumulated_sqnr", "error_share", "clipped"):
        [event] = events.Scalars(f"layers/hard/{name}")
        assert (event.step, event.value) == (7, np.float32(getattr(hard, name)))
    [event] = events.Histograms("layers/hard/values")
    assert tuple(event.histogram_value.bucket) == hard.histogram
    assert event.histogram_value.bucket_limit[-1] == hard.high
    assert len(events.Tags()["histograms"]) == 5


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def check_markup_stayed_text(source):
    page = Page(source)
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert page.texts.count(MARKUP) == 6  # Five cells and a note.
    assert page.tags.count("rect") == 5


def test_markup_stays_text_in_a_notebook(q):
    check_markup_stayed_text(renamed(q.report, MARKUP)._repr_html_())


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_markup_stays_text_in_a_browser(q, tmp_path):
    page = tmp_path / "report.html"
    renamed(q.report, MARKUP).write_html(page)
    command = [
        "chromium",
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>tf-octet report</title>" in dom
    check_markup_stayed_text(dom)
