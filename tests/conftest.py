"""Settings and fixtures for all tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# TensorFlow reads this when it is first imported.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption(
        "--graph-cases",
        type=int,
        default=40,
        help="how many of each stock op's 500 cases also run in graphs and SavedModels",
    )


@pytest.fixture(scope="session")
def run_python():
    """Runs code in a new process that can import tf_octet, and returns what it printed."""

    def run(code, *args, **environment):
        result = subprocess.run(
            [sys.executable, "-c", code, *map(str, args)],
            env={**os.environ, "PYTHONPATH": str(ROOT / "python"), **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def cuda_build():
    """The library's path, if it has CUDA kernels. In CI it must."""
    from tf_octet.ops import library

    if not library.cuda_targets():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs a library built with nvcc, and without TF_OCTET_CUDA=0")
    return library.library_path()
