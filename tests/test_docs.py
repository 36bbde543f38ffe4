"""The Python examples of the README and docs/ run, and their links and paths lead somewhere."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest

import tf_octet as octet
from tf_octet.ops import registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def given():
    """The names that examples use without defining them."""
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((6, 6, 3)),
            layers.Conv2D(8, 3, activation="relu", name="stem_conv"),
            layers.DepthwiseConv2D(3),
            layers.Conv2D(8, 1),
            keras.Sequential([layers.Flatten(), layers.Dense(4)], name="head"),
        ]
    )
    data = np.random.default_rng(0).random((8, 6, 6, 3), np.float32)
    labels = np.argmax(model(data), -1)
    names = {"model": model, "data": data, "x": data[:1], "x_test": data, "y_test": labels}
    names["q"] = octet.quantize(model, data, fast=True)
    return {"__name__": "example", "np": np, "octet": octet, **names}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, given, monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "endpoints", dict(registry.endpoints))
    monkeypatch.chdir(tmp_path)
    exec(compile(examples(page), page.name, "exec"), dict(given))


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
    package = ROOT / "python" / "tf_octet"
    folders = (ROOT, package, package / "rewrite")
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.cc|\.h|\.bzl))`", prose(ROOT / "docs" / name))
    missing = {path for path in paths if not any((f / path).exists() for f in folders)}
    assert paths
    assert missing <= {"family.cc"}  # The file that the reader is to write.
