"""The manual's examples run, and its links and paths lead somewhere."""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from language_models import batch, decoder
from PIL import Image

import tf_octet as octet
from tf_octet import cli
from tf_octet.ops import registry

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
L = keras.layers


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def commands(page):
    return re.findall(r"^tf-octet (.*)", blocks(page, "sh"), re.MULTILINE)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def given():
    """The names that examples use without defining them."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((6, 6, 3)),
            L.Conv2D(8, 3, activation="relu", name="stem_conv"),
            L.DepthwiseConv2D(3),
            L.Conv2D(8, 1),
            keras.Sequential([L.Flatten(), L.Dense(4)], name="head"),
        ]
    )
    data = np.random.default_rng(0).random((8, 6, 6, 3), np.float32)
    labels = np.argmax(model(data), -1)
    names = {"model": model, "data": data, "x": data[:1], "x_test": data, "y_test": labels}
    names["q"] = octet.quantize(model, data, fast=True)
    return {"__name__": "example", "np": np, "octet": octet, **names}


def image_files(names):
    names["model"].save("model.keras")
    for folder in map(Path, ("photos", "other_photos")):
        folder.mkdir()
        for index, image in enumerate(names["data"]):
            Image.fromarray(np.uint8(255 * image)).save(folder / f"{index}.png")


def old_files(names):
    v1, weights = tf.compat.v1, np.random.default_rng(0).normal(size=(108, 4)).astype("float32")
    with tf.Graph().as_default() as graph:
        image = v1.placeholder(tf.float32, [None, 6, 6, 3], "image")
        tf.matmul(tf.reshape(image, [-1, 108]), weights, name="logits")
    Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with tf.Graph().as_default(), v1.Session() as session:
        records = v1.placeholder(tf.string, [None])
        x = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([108], tf.float32)})["x"]
        v1.saved_model.simple_save(session, "old_model", {"examples": records}, {"y": x @ weights})
    with tf.io.TFRecordWriter("examples.tfrecord") as writer:
        for sample in names["data"]:
            feature = {"x": {"float_list": {"value": sample.ravel()}}}
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())


def encoder(names):
    model = decoder()
    names.update(model=keras.Model(model.input, model.output), tokens=batch())


# What stands in for the reader's own files, or for a download.
SET_UP = {
    "image-model.md": image_files,
    "old-models.md": old_files,
    "text-encoder.md": encoder,
    "generation.md": lambda names: names.update(model=decoder()),
}
QUICK = [page for page in PAGES if blocks(page, "python") and page != TUTORIAL]


@pytest.mark.parametrize("page", QUICK, ids=lambda page: page.name)
def test_examples_run(page, given, monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "endpoints", dict(registry.endpoints))
    monkeypatch.chdir(tmp_path)
    names = dict(given)
    SET_UP.get(page.name, id)(names)
    for command in commands(page):
        assert cli.main(shlex.split(command)) == 0, command
    exec(compile(blocks(page, "python"), page.name, "exec"), names)


@pytest.mark.extended
def test_the_tutorial_runs_after_its_install(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    shell = blocks(TUTORIAL, "sh").replace("8501 &", "8501 --port=0 &").replace("8501", str(port))
    script = f"""
        set -e
        trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
        PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH no_proxy=127.0.0.1
        python -c "$0" >python.txt
        {shell}"""
    command = ["bash", "-c", script, blocks(TUTORIAL, "python")]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    answer = re.search(r'{"predictions":\[\[(.*)\]\]}', result.stdout)
    assert answer, result.stdout + result.stderr
    assert "Agreement" in result.stdout
    assert "digits in int8: 3." in (tmp_path / "python.txt").read_text()
    expected = octet.load(tmp_path / "models/digits/1")(np.load(tmp_path / "test.npy")[:1])
    np.testing.assert_array_equal([np.float32(answer[1].split(","))], expected)


def test_relative_links_resolve():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


@pytest.mark.parametrize("name", ["architecture.md", "extending.md"])
def test_the_source_files_that_a_page_names_exist(name):
    folders = (ROOT, ROOT / "python/tf_octet")
    text = prose(ROOT / "docs/internals" / name)
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.cc|\.h|\.bzl))`", text)
    assert paths
    assert not [path for path in paths if not any((f / path).exists() for f in folders)]
