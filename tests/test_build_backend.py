"""The build takes the TensorFlow that will run it. tools/check_installs.sh does real installs."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from packaging.requirements import Requirement

BACKEND = Path(__file__).parents[1] / "tools/build_backend.py"


def install(folder, release):
    version, _, kind = release.partition(" ")
    name = "tensorflow" + f"_{kind}" * bool(kind)
    record = folder / f"{name}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


@pytest.mark.parametrize(
    ("target", "isolated", "fetches", "pins"),
    [
        ("2.22.7", None, False, ["tensorflow==2.22.7", "tf_keras==2.22.*"]),
        ("2.22.7", "2.22.9", False, ["tensorflow==2.22.7", "tf_keras==2.22.*"]),
        (None, "2.22.9", False, ["tensorflow==2.22.9", "tf_keras==2.22.*"]),
        ("2.3.0", "2.22.9", False, ["tensorflow==2.22.9", "tf_keras==2.22.*"]),
        ("2.22.7 cpu", None, False, ["tensorflow-cpu==2.22.7"]),
        ("2.3.0", None, True, None),
        (None, None, True, None),
    ],
)
def test_under_pips_isolation(target, isolated, fetches, pins, tmp_path, monkeypatch):
    backend = runpy.run_path(str(BACKEND))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    overlay = tmp_path / "pip-build-env-x"
    overlay.mkdir()
    (overlay / "sitecustomize.py").write_text(f"import sys; sys.path.remove({str(site)!r})")
    for folder, version in (site, target), (overlay, isolated):
        if version:
            install(folder, version)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/bin/python"))
    monkeypatch.setenv("PYTHONPATH", str(overlay))
    assert backend["get_requires_for_build_wheel"]() == [backend["SUPPORTED"]] * fetches
    required = backend["pinned"](backend["find_tensorflow"]())
    assert required == pins if pins else required[0] == backend["SUPPORTED"]


def test_the_running_tensorflow_is_found():
    found = runpy.run_path(str(BACKEND))["find_tensorflow"]()
    assert (found.version, found.supported) == (tf.__version__, True)


def test_the_released_wheel_leaves_tensorflow_alone_unless_asked(monkeypatch):
    backend = runpy.run_path(str(BACKEND))
    monkeypatch.setenv("TF_OCTET_DIST", "1")
    pins = backend["pinned"](backend["TensorFlow"]("tensorflow", "2.22.7", {}))
    for extra, expected in ("", []), ("tensorflow", ["tensorflow", "tf_keras"]):
        assert [
            r.name for r in map(Requirement, pins) if r.marker.evaluate({"extra": extra})
        ] == expected
