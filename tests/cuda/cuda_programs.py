"""Builds the CUDA test program without TensorFlow, for a real GPU or for the emulation."""

import os
import runpy
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIG = runpy.run_path(str(ROOT / "tf_ops/build_config.bzl"))
CXX = shlex.split(os.environ.get("CXX", "g++"))
NVCC = shlex.split(os.environ.get("NVCC", "nvcc"))

KERNELS = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tf_ops/cuda/*.cu"))
HOST = [
    "tests/cuda/cuda_test.cc",
    "tf_ops/cuda/comparison.cc",
    "tf_ops/cuda/self_check.cc",
    *(f"tf_ops/core/base/{name}.cc" for name in ("cores", "float_mode", "huge_buffer", "workers")),
    *(f"tf_ops/core/stock/{name}.cc" for name in ("affine_conv", "relu_x")),
    "tf_ops/core/reference/reference.cc",
]
# The oracles are plain code. Dropping unused functions spares compiling the tuned CPU kernels.
HOST_COMPILER = [*CXX, "-I.", *CONFIG["COMMON_FLAGS"], "-O1", "-ffunction-sections"]


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    if result.returncode:
        raise RuntimeError(f"{shlex.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def objects_of(compilers, folder):
    """Takes a command for each source, and gives an object for each."""
    objects = {source: folder / (source.replace("/", "_") + ".o") for source in compilers}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda s: output_of(*compilers[s], "-c", s, "-o", objects[s]), compilers))
    return objects


def build_emulated(folder):
    checks = ["-fsanitize=alignment", "-fno-sanitize-recover"]
    as_cxx = ["-x", "c++", "-include", "tests/cuda/emulation.h", "-Wno-unknown-pragmas"]
    kernel = [*HOST_COMPILER, *as_cxx, "-fno-strict-aliasing", *checks]
    compilers = {source: kernel for source in KERNELS if not source.endswith("runtime.cu")}
    compilers |= dict.fromkeys(HOST, HOST_COMPILER)
    # A fortified longjmp refuses to change stacks.
    compilers["tests/cuda/emulation.cc"] = [*HOST_COMPILER, "-O3", "-U_FORTIFY_SOURCE"]
    objects, program = objects_of(compilers, folder).values(), folder / "cuda_test"
    output_of(*CXX, *objects, *checks, "-pthread", "-Wl,--gc-sections", "-o", program)
    return program


def build_for_gpu(folder):
    """The test program and the benchmark's library, with the flags and targets that ship."""
    targets = CONFIG["CUDA_TARGET_FLAGS"]
    kernel = [*NVCC, "-I.", *CONFIG["CUDA_FLAGS"], *targets, "-lineinfo"]
    compilers = dict.fromkeys([*KERNELS, "tests/cuda/memory.cu"], kernel)
    compilers |= dict.fromkeys([*HOST, "benchmarks/gpu/layers.cc"], HOST_COMPILER)
    objects = objects_of(compilers, folder)
    layers = objects.pop("benchmarks/gpu/layers.cc")
    program, library = folder / "cuda_test", folder / "liblayers.so"
    link = [*NVCC, *targets, "-Xlinker=--gc-sections"]
    output_of(*link, *objects.values(), "-o", program)
    kernels = [objects[source] for source in KERNELS if not source.endswith("stock.cu")]
    output_of(*link, "-shared", "-Xlinker=-z,defs", layers, *kernels, "-o", library)
    return program, library
