"""What can be known of the CUDA kernels without a GPU."""

import os
import re
import subprocess
from importlib import metadata

import pytest
from cuda_programs import CXX, NVCC, build_emulated, output_of

from tf_octet.ops import library

pytestmark = pytest.mark.extended

METHODS = ["convolution", "dp4a", "mma 64x64", "mma 128x64", "mma 128x128"]
KERNELS = [
    *METHODS,
    *(f"{kind} {method}" for kind in ("dynamic", "4-bit", "recurrent") for method in METHODS),
    *("depthwise", "layer norm", "attention", "quantized attention", "group norm", "resize"),
    *("cached attention", "rotary", "float product"),
    *("max pool", "average pool", "add", "multiply", "quantize", "dequantize", "lookup"),
    *("relu x", "affine int8", "affine float64", "permute", "refusal"),
]


def installed(distribution, name):
    """The path of a file of one of NVIDIA's packages."""
    return next(file.locate() for file in metadata.files(distribution) if file.match(name))


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    return build_emulated(tmp_path_factory.mktemp("emulated"))


@pytest.fixture
def dump(cuda_build, monkeypatch):
    """Runs cuobjdump on the library, and gives its output for each architecture."""
    folder = installed("nvidia-cuda-nvdisasm", "bin/nvdisasm").parent
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def run(*options):
        tool = installed("nvidia-cuda-cuobjdump", "bin/cuobjdump")
        parts = re.split(r"^arch = (\w+)$", output_of(tool, *options, cuda_build), flags=re.M)
        texts = dict.fromkeys(parts[1::2], "")
        for architecture, text in zip(parts[1::2], parts[2::2], strict=True):
            texts[architecture] += text
        return texts

    return run


def test_emulated_kernels_equal_the_cpu(emulated):
    counts = dict(line.split(": ") for line in output_of(emulated, "50").splitlines())
    assert counts.pop("failures") == "0"
    assert sorted(counts) == sorted(KERNELS)
    assert min(map(int, counts.values())) >= 5


def test_the_self_check_notices_a_faulty_gpu(emulated):
    result = subprocess.run(
        [emulated, "0"], env={"EMULATED_FAULT": "1"}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert re.search(r"the self-check failed: convolution: element \d+ of", result.stdout)


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ("70 12020", "its compute capability is 7.0, and the kernels need 7.5"),
        ("60 12020", "its compute capability is 6.0"),
        ("86 11080", "driver supports CUDA 11.8, and the kernels were built with CUDA 12"),
    ],
)
def test_an_old_card_or_driver_is_named(emulated, device, cause):
    result = subprocess.run(
        [emulated, "0"],
        env={"EMULATED_DEVICE": device},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, cause in result.stdout) == (1, True), result.stdout


def test_the_tiles_fit_each_card(tmp_path):
    """The figures are from NVIDIA's data sheets and the CUDA programming guide."""
    program = tmp_path / "tiles_test"
    output_of(*CXX, "-std=c++17", "-I.", "tests/cuda/tiles_test.cc", "-o", program)
    cards = {"T4": "75 40 64", "A10": "86 72 100", "L4": "89 58 100"}
    cards |= {"A100": "80 108 164", "H100": "90 132 228"}
    assert {name: output_of(program, *card.split()).split() for name, card in cards.items()} == {
        "T4": ["64x64x2:3"] * 3,
        "A10": ["128x64x3:2", "128x64x3:2", "64x64x3:3"],
        "L4": ["128x64x3:2", "128x64x3:2", "64x64x3:3"],
        "A100": ["128x128x3:2", "128x64x3:3", "64x64x3:4"],
        "H100": ["128x128x4:2", "128x64x4:3", "64x64x6:4"],
    }


def test_emulated_fragments_are_laid_out_as_in_cutlass(cuda_build, tmp_path):
    cutlass = installed("nvidia-cutlass", "include/cute/layout.hpp").parents[1]
    program = tmp_path / "fragments_test"
    flags = ["-std=c++17", "-I.", f"-I{cutlass}", "--cudart=none", "--cudadevrt=none"]
    output_of(*NVCC, *flags, "tests/cuda/fragments_test.cc", "-o", program)
    assert output_of(program) == "1024 of 1024\n"


def test_no_kernel_spills_and_the_targets_are_as_reported(dump):
    usage = dump("--dump-resource-usage")
    assert list(usage) == [name for name in library.cuda_targets() if name.startswith("sm_")]
    for text in usage.values():
        memory = re.findall(r"STACK:(\d+) .*LOCAL:(\d+)", text)
        assert len(memory) >= 20
        assert set(memory) == {("0", "0")}


def test_the_matrix_kernels_hold_the_instructions_meant(dump):
    usage = dump("--dump-resource-usage")["sm_80"]
    kernels = re.findall(r"Function (\w*GemmKernel\w*):", usage)
    code = dump("--dump-sass", "--function", ",".join(kernels))
    for architecture in ("sm_80", "sm_90"):
        for instruction in ("IMMA.16832.U8.S8", "LDGSTS", "LDSM", "IDP.4A.U8.S8"):
            assert instruction in code[architecture], (architecture, instruction)
    assert "IDP.4A.U8.S8" in code["sm_75"]


def test_no_later_compiler_may_fuse_or_approximate(dump):
    """PTX's add and mul may be fused unless they name a rounding mode."""
    assert "compute_80" in library.cuda_targets()
    ptx = dump("--dump-ptx")["sm_80"]
    found = set(re.findall(r"\b(?:add|sub|mul|mad|fma|div|rcp|r?sqrt)[.\w]*\.f(?:32|64)\b", ptx))
    assert {"mul.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32"} <= found
    exact = r"(add|sub|mul|fma|div|rcp|sqrt)\.rn\.f\d\d"
    assert [x for x in found if not re.fullmatch(exact, x)] == []
    fusing = [code for code in re.split(r"\.(?:entry|func) ", ptx) if "fma.rn" in code]
    assert ["AttentionKernel" in code.splitlines()[0] for code in fusing] == [True, True]
    assert ".ftz" not in ptx


def test_the_library_needs_no_driver_and_exports_no_runtime(cuda_build):
    needed = re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "--dynamic", cuda_build))
    assert "libc.so.6" in needed
    assert [name for name in needed if "cuda" in name] == []
    # The runtime is neither exported nor borrowed from TensorFlow, whose CPU build has none.
    assert not re.findall(r" _*cuda\w+", output_of("nm", "--dynamic", cuda_build))
