"""examples/serve.c gives Python's bits through TensorFlow's C API."""

import os
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_octet as octet

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/compatibility/saved"
LIBRARY = ["-l", octet.library_path()]
X, Y = np.load(SAVED / "converted.npz").values()


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder, tensorflow = tmp_path_factory.mktemp("serve"), tf.sysconfig.get_lib()
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-isystem", tf.sysconfig.get_include()]
    flags += [*tf.sysconfig.get_link_flags(), "-l:libtensorflow_cc.so.2"]
    flags += [f"-Wl,-rpath,{tensorflow}", *["-fuse-ld=gold"] * bool(shutil.which("ld.gold"))]
    subprocess.run(["cc", ROOT / "examples/serve.c", *flags, "-o", folder / "serve"], check=True)
    for name in ("converted", "model_ops"):
        shutil.unpack_archive(SAVED / f"{name}.zip", folder / name)

    def run(*arguments, x=X):
        return subprocess.run(
            ["./serve", *map(str, arguments)],
            input=x.tobytes(),
            cwd=folder,
            env={**os.environ, "PATH": "", "CUDA_VISIBLE_DEVICES": "-1"},
            capture_output=True,
            check=False,
        )

    assert "python" not in subprocess.getoutput(f"ldd {folder / 'serve'} | cut -d= -f1")
    return run


def test_a_recorded_model_with_variables(serve):
    result = serve(*LIBRARY, "converted", *X.shape)
    assert (result.returncode, result.stdout) == (0, Y.tobytes()), result.stderr


def test_a_new_model_with_a_uint8_input(serve, tmp_path):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 3, activation="gelu")]
    model = keras.Sequential([keras.Input((9, 9, 3), dtype="uint8"), *layers])
    x = np.random.default_rng(0).integers(0, 256, (4, 9, 9, 3), np.uint8)
    q = octet.quantize(model, x, fast=True)
    q.save(tmp_path)
    result = serve(*LIBRARY, tmp_path, *x.shape, x=x)
    assert (result.returncode, result.stdout) == (0, q(x).numpy().tobytes()), result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-l"], "usage"),
        (["converted", *X.shape], "not registered 'Octet"),
        ([*LIBRARY, "nowhere", *X.shape], "nowhere"),
        ([*LIBRARY, "model_ops", *X.shape], "one dense output"),
        ([*LIBRARY, "converted", 1, 12, 14, 3], "exactly 2016 bytes"),
        ([*LIBRARY, "converted", 2**40, 2**40], "too large"),
        ([*LIBRARY, "converted", 2, 12, 21, 2], "channels"),
    ],
)
def test_mistakes_are_explained(serve, arguments, message):
    result = serve(*arguments)
    assert (result.returncode, result.stdout) == (1, b"")
    assert message in result.stderr.decode().partition("serve: ")[2]


def test_a_library_for_another_tensorflow_is_not_loaded(serve, tmp_path):
    (tmp_path / "ops.tf_version").write_text("2.3.0")
    error = serve("-l", tmp_path / "ops.so", "converted", *X.shape).stderr.decode()
    assert f"TensorFlow 2.3.0, but {tf.__version__} is running" in error
