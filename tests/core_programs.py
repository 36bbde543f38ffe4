"""Compiles and runs programs that use the CPU core without TensorFlow."""

import os
import runpy
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONFIG = runpy.run_path(str(ROOT / "tf_ops/build_config.bzl"))
CXX = shlex.split(os.environ.get("CXX", "g++"))
PATHS = ["direct", "depthwise", "max pool", "average pool", "add", "multiply", "quantize", "lookup"]
PATHS += ["attention", "quantized attention", "recurrent", "affine", "gate"]
PATHS += ["cached attention", "rotary", "float product", "dynamic 4-bit"]
PATHS += ["dynamic direct", "layer norm", "trial", "planned chain", "fused chain"]


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def sources(folders):
    return {
        source.relative_to(ROOT): flags
        for folder, flags in folders.items()
        for source in sorted((ROOT / "tf_ops" / folder).glob("*.cc"))
    }


BASELINE = sources(dict.fromkeys(CONFIG["BASELINE_FOLDERS"], ("-O1",)))
TEST = {Path("tests/core/core_test.cc"): ["-O1"]}


def compile_all(compiler, flags_by_source, folder):
    def one(source):
        target = folder / ("_".join(source.parts) + ".o")
        flags = [*CONFIG["COMMON_FLAGS"], "-Werror", "-I.", *flags_by_source[source]]
        run(*compiler, *flags, "-c", source, "-o", target)
        return source, target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(pool.map(one, flags_by_source))


def link(compiler, objects, folder, *flags):
    run(*compiler, *objects.values(), "-pthread", *flags, "-o", folder / "core_test")
    return folder / "core_test"


def assert_covered(output, families, paths):
    counts = dict(line.rsplit(": ", 1) for line in output.splitlines())
    for family in families:
        for path in paths:
            assert int(counts[f"{family} {path}"]) >= 10, (family, path)
