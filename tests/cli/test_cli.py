"""The `tf-octet` command, from arguments to files, output and exit status."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import tf_octet as octet
from _tf_octet_main import arguments
from tf_octet import cli
from tf_octet.cli import images, layer_table, self_test
from tf_octet.cli.profile import NodeTime

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)
X = PIXELS / np.float32(255)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with a float model, its data in several forms, and its int8 model."""
    folder = tmp_path_factory.mktemp("cli")
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3), name="image"),
            keras.layers.Conv2D(32, 3, activation="relu", name="stem"),
            keras.layers.DepthwiseConv2D(3, name="filter"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, name="head"),
            keras.layers.Softmax(),
        ]
    )
    model.save(folder / "float.keras")
    model.export(folder / "exported", verbose=False)
    np.save(folder / "x.npy", X)
    np.save(folder / "wrong.npy", X[:, :9])
    np.save(folder / "pickled.npy", np.array([{}]))
    np.savez(folder / "pair.npz", X, np.arange(12))
    np.savez_compressed(folder / "splits.npz", x_train=X, x_test=X[:2])
    (folder / "empty.npy").touch()
    (folder / "broken.keras").write_text("not a model")
    (folder / "photos").mkdir()
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(folder / "photos" / f"{index}.png")
    octet.quantize(model, X, fast=True).save(folder / "int8")
    return folder


@pytest.fixture
def run(files, capsys, monkeypatch):
    """Runs a command in `files`, and returns its status, standard output and standard error."""
    monkeypatch.chdir(files)

    def run(command):
        try:
            status = cli.main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def figures(run):
    def figures(command):
        status, out, err = run(f"{command} --json")
        assert status == 0, err
        return json.loads(out)

    return figures


def floats_of(report):
    return [row["name"] for row in report["rows"] if row["weighted"] and not row["int8"]]


def test_quantize_gives_the_model_that_python_gives(figures, tmp_path):
    reports = f"--report {tmp_path}/new/r.html --report {tmp_path}/r.json"
    result = figures(f"quantize float.keras --data x.npy --fast -o {tmp_path}/out {reports}")
    np.testing.assert_array_equal(octet.load(tmp_path / "out")(X), octet.load("int8")(X))
    assert result["report"] == json.loads((tmp_path / "r.json").read_text())
    assert "stem" in (tmp_path / "new" / "r.html").read_text()


def test_quantize_without_data_writes_its_report(figures, tmp_path):
    result = figures(f"quantize float.keras -o {tmp_path}/out --report {tmp_path}/r.json")
    assert result["report"] == json.loads((tmp_path / "r.json").read_text())
    assert floats_of(result["report"]) == ["stem", "filter"]


def test_quantize_a_saved_model_on_images_with_a_float_layer(figures, tmp_path):
    data = "--data photos --normalize unit"
    result = figures(f"quantize exported {data} --keep-float 'he*' --fast -o {tmp_path}")
    assert len(floats_of(result["report"])) == 1
    assert figures(f"compare exported {tmp_path} {data}")["outputs"]["output_0"]["sqnr"] > 30


def test_a_metric_from_a_file_sets_the_budget(figures, tmp_path):
    (tmp_path / "metric.py").write_text(
        "import keras, numpy as np\n"
        "x = np.load('x.npy')\n"
        "y = keras.saving.load_model('float.keras')(x)\n"
        "def score(model):\n"
        "    print('chatter')\n"
        "    return -np.abs(model(x) - y).max()\n"
    )
    error = figures("compare float.keras int8 --data x.npy")["outputs"]["output_0"]["max_error"]
    budget = f"--metric {tmp_path}/metric.py:score --max-drop {0.9 * error}"
    result = figures(f"quantize float.keras --data x.npy --fast {budget} -o {tmp_path}/out")
    assert floats_of(result["report"])


@pytest.mark.parametrize(
    "data", ["x.npy", "pair.npz", "splits.npz --key x_train", "photos --mean 0 --std 255"]
)
def test_compare_measures_the_same_on_every_data_form(figures, data):
    result = figures(f"compare float.keras int8 --data {data}")
    exact = keras.saving.load_model("float.keras")(X).numpy()
    actual = octet.load("int8")(X).numpy()
    assert result["samples"] == 12
    assert result["outputs"]["output_0"] == pytest.approx(
        {
            "sqnr": 10 * np.log10(np.sum(exact**2) / np.sum((exact - actual) ** 2)),
            "max_error": np.abs(exact - actual).max(),
            "agreement": np.mean(exact.argmax(-1) == actual.argmax(-1)),
        },
        rel=1e-3,
    )


def test_the_profile_counts_each_layer_of_the_running_graph(figures):
    result = figures("bench int8 --layers --batch 2 --seconds 0")
    macs = {row["name"].split("/")[0]: row["macs"] for row in result["layers"] if row["macs"]}
    assert macs == {
        "stem": 2 * 14 * 14 * 32 * 27,
        "filter": 2 * 12 * 12 * 32 * 9,
        "head": 2 * 12 * 12 * 32 * 10,
    }
    assert any("Softmax" in row["op"] for row in result["layers"])


def test_the_profile_ranks_by_lost_time():
    nodes = [
        NodeTime("big", "OctetConv2D", (), (), 9_000_000, 10.0),
        NodeTime("wasteful", "OctetConv2D", (), (), 1_000_000, 4.0),
        NodeTime("softmax", "Softmax", (), (), 0, 2.0),
    ]
    found = layer_table.summarize(nodes, call_ms=20.0, peak=1e9).figures
    assert [(row["name"], row["lost_ms"], row["share_of_peak"]) for row in found["layers"]] == [
        ("wasteful", 3, 0.25),
        ("softmax", 2, None),
        ("big", 1, 0.9),
    ]
    assert {name: total["ms"] for name, total in found["totals"].items()} == {
        "OctetConv2D": 14,
        "Stock nodes": 2,
        "Outside nodes": 4,
        "Whole call": 20,
    }


def test_bench_takes_float_models_and_real_data(figures):
    result = figures("bench float.keras --data x.npy --batch 3 --seconds 0")
    assert result["input_shapes"] == [[3, 16, 16, 3]]


def test_info_names_the_cuda_kernels(figures, cuda_build):
    assert "sm_90" in figures("info")["cuda_kernels"]


def test_info_describes_a_model(run):
    status, out, _ = run("info int8")
    assert status == 0
    assert "image: float32[None, 16, 16, 3]" in out
    assert str(octet.load("int8").report) in out


def test_the_self_test_can_fail(run, monkeypatch):
    monkeypatch.setattr(self_test, "Epilogue", lambda _, **rest: octet.ops.Epilogue(1.001, **rest))
    status, _, err = run("info --self-test")
    assert status == 1
    assert "exact_sums failed" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("quantize float.keras -o out --min-sqnr 30", "budget needs data"),
        ("quantize none.keras --data x.npy -o out", "no model at none.keras"),
        ("quantize broken.keras --data x.npy -o out", "broken.keras"),
        ("quantize int8 --data x.npy -o out", "already quantized"),
        ("quantize float.keras --data none.npy -o out", "no data at none.npy"),
        ("quantize float.keras --data empty.npy -o out", "plain arrays"),
        ("quantize float.keras --data pickled.npy -o out", "plain arrays"),
        ("quantize float.keras --data wrong.npy -o out", "received float32[12, 9, 16, 3]"),
        ("quantize float.keras --data splits.npz -o out", "--key"),
        ("quantize float.keras --data x.npy --normalize unit -o out", "folders of images"),
        ("quantize float.keras --data photos --mean .5 --std .2 -o out", "multiply them by 255"),
        ("quantize float.keras --data x.npy --keep-float haed -o out", "head"),
        ("quantize float.keras --data x.npy --max-drop 1 -o out", "go together"),
        ("quantize float.keras --data x.npy --fast --min-sqnr 140 -o out", "cannot hold"),
        ("quantize float.keras --data x.npy -o float.keras", "would change"),
        ("quantize exported --data x.npy -o photos/../exported/", "would change"),
        ("quantize exported --data x.npy -o exported/int8", "would change"),
        ("quantize exported --data x.npy -o .", "exists"),
        ("quantize exported --data x.npy -o out --report exported/r.json", "would change"),
        ("quantize exported --data x.npy -o out --report x.npy", ".html or .json"),
        ("compare int8 float.keras --data x.npy", "float model first"),
        ("bench float.keras --layers", "--layers needs"),
        ("bench int8 --threads 0", "above 0"),
        ("info float.keras --report r.html", "has a report"),
    ],
)
def test_errors_take_one_line_and_change_nothing(run, files, command, message):
    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in files.rglob("*")}

    before = snapshot()
    status, out, err = run(f"{command} -q" if command.startswith("quantize") else command)
    assert status != 0
    assert not out
    (line,) = err.splitlines()
    assert line.startswith("tf-octet: error: ")
    assert message in line
    assert snapshot() == before


def test_the_script_prints_no_log_noise(files):
    environment = {**os.environ, "PYTHONPATH": str(Path(octet.__file__).parent.parent)}
    environment.pop("TF_CPP_MIN_LOG_LEVEL", None)
    script = "import sys, _tf_octet_main; sys.exit(_tf_octet_main.main())"
    result = subprocess.run(
        [sys.executable, "-c", script, "info", "--self-test", "--json"],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stderr == ""
    assert set(json.loads(result.stdout)["self_test"].values()) == {"passed"}


@pytest.mark.parametrize(("words", "status"), [("--help", 0), ("serve -h", 0), ("quantize", 2)])
def test_help_and_usage_errors_import_nothing_slow(words, status, run_python):
    script = """
import sys, _tf_octet_main
try:
    _tf_octet_main.main()
except SystemExit as stop:
    print(stop.code, sorted({"numpy", "tensorflow", "tf_octet"} & set(sys.modules)))
"""
    assert run_python(script, *words.split()).endswith(f"{status} []\n")


def test_the_parser_knows_the_library_s_defaults():
    assert tuple(images.NORMALIZATIONS) == arguments.NORMALIZATIONS
    assert octet.quantize.__kwdefaults__["max_samples"] == arguments.CALIBRATED_SAMPLES


def test_compare_lists_the_tensors_that_clip(run, figures, tmp_path):
    np.save(tmp_path / "bright.npy", 2 * X)
    command = f"compare float.keras int8 --data {tmp_path}/bright.npy"
    clipped = figures(command)["clipped"]
    assert clipped == octet.load("int8").check(2 * X)
    assert clipped["image"] == pytest.approx(0.5, abs=0.05)
    assert f"{clipped['image']:.4%}" in run(command)[1]
