"""Which sources are compiled with which flags.

This file is both Starlark and Python: BUILD, setup.py and the C++ tests all read it.
"""

LIBRARY_NAME = "libtf_octet.so"

# For every C++ file. The arithmetic contract forbids fusing a multiply with an add.
COMMON_FLAGS = [
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "-ffp-contract=off",
    "-fPIC",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-Wall",
    "-Wextra",
    "-Wno-psabi",
]

LINK_FLAGS = ["-pthread", "-Wl,-z,defs"]

# Folders under tf_ops/. Each contributes the *.cc files directly inside it.
# These see no TensorFlow header and run on any CPU.
BASELINE_FOLDERS = [
    "core/base",
    "core/reference",
    "core/conv",
    "core/rows",
    "core/attention",
    "core/recurrent",
    "core/chain",
    "core/stock",
    "core/families",
    "core/families/screening",
    "core/families/vnni",
    "core/families/portable",
]

# These are compiled with TensorFlow's own flags.
TENSORFLOW_FOLDERS = ["ops", "kernels"]

_AVX2 = ["-mavx2", "-mfma"]

_AVX512 = _AVX2 + ["-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq"]

# One folder per instruction set, by `uname -m`. They are linked last and from narrow to wide:
# of an inline function that several objects define, the linker keeps the first copy.
ISA_FOLDERS = {
    "x86_64": {
        "core/families/avx2": _AVX2,
        "core/families/avx_vnni": _AVX2 + ["-mavxvnni"],
        "core/families/avx512": _AVX512,
        "core/families/avx512_vnni": _AVX512 + ["-mavx512vnni"],
        "core/families/amx": _AVX512 + ["-mavx512vnni"],  # Its own instructions are in assembly.
    },
    "aarch64": {
        "core/families/neon_dot": ["-march=armv8.2-a+dotprod"],
        "core/families/neon_i8mm": ["-march=armv8.2-a+dotprod+i8mm"],
    },
}

# The rest applies when there is an nvcc of this release or later.
OLDEST_NVCC = 12

# Its *.cu files go to nvcc, and its *.cc files are baseline C++.
CUDA_FOLDER = "cuda"

CUDA_TENSORFLOW_FOLDER = "kernels/gpu"

# sm_80 also serves 8.6 and 8.9. For cards after 9.0 the driver compiles the PTX.
CUDA_TARGET_FLAGS = [
    "-gencode=arch=compute_75,code=sm_75",
    "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]",
]

# The first five are the arithmetic contract.
CUDA_FLAGS = [
    "-fmad=false",
    "-ftz=false",
    "-prec-div=true",
    "-prec-sqrt=true",
    "-Xcompiler=-ffp-contract=off",
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "--extended-lambda",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra",
]

# For the static runtime. It looks for a driver only when called, so the library loads without one.
CUDA_LINK_FLAGS = ["-ldl", "-lrt", "-Wl,--exclude-libs,libcudart_static.a"]
