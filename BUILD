# Builds the same shared object as setup.py, from the same table of folders and flags.

load("@cuda//:config.bzl", "NVCC")
load("@tensorflow//:config.bzl", "MACHINE", "TENSORFLOW_FLAGS")
load(
    "//:tf_ops/build_config.bzl",
    "BASELINE_FOLDERS",
    "COMMON_FLAGS",
    "CUDA_FLAGS",
    "CUDA_FOLDER",
    "CUDA_LINK_FLAGS",
    "CUDA_TARGET_FLAGS",
    "CUDA_TENSORFLOW_FOLDER",
    "ISA_FOLDERS",
    "LIBRARY_NAME",
    "LINK_FLAGS",
    "TENSORFLOW_FOLDERS",
)

WITH_TENSORFLOW = TENSORFLOW_FOLDERS + ([CUDA_TENSORFLOW_FOLDER] if NVCC else [])

CUDA_SOURCES = glob(["tf_ops/%s/*.cu" % CUDA_FOLDER]) if NVCC else []

# Each folder with its own flags, in link order.
FOLDERS = (
    [(folder, []) for folder in BASELINE_FOLDERS + ([CUDA_FOLDER] if NVCC else [])] +
    [(folder, TENSORFLOW_FLAGS) for folder in WITH_TENSORFLOW] +
    ISA_FOLDERS.get(MACHINE, {}).items()
)

cc_library(
    name = "headers",
    textual_hdrs = glob(["tf_ops/**/*.h"]),
)

[
    cc_library(
        name = folder.replace("/", "_"),
        srcs = glob(["tf_ops/%s/*.cc" % folder]),
        copts = COMMON_FLAGS + flags,
        linkstatic = True,
        deps = [":headers"] + (["@tensorflow//:framework"] if folder in WITH_TENSORFLOW else []),
        alwayslink = True,  # Nothing refers to the objects that register ops and kernels.
    )
    for folder, flags in FOLDERS
]

[
    genrule(
        name = source.replace("/", "_"),
        srcs = [source] + glob(["tf_ops/core/*.h", "tf_ops/cuda/*.h", "tf_ops/cuda/*.cuh"]),
        outs = [source + ".pic.o"],
        cmd = " ".join(["'%s'" % word for word in [NVCC] + CUDA_FLAGS + CUDA_TARGET_FLAGS]) +
              " -I. -c $(location %s) -o $@" % source,
    )
    for source in CUDA_SOURCES
]

cc_library(
    name = "cuda_objects",
    srcs = [source + ".pic.o" for source in CUDA_SOURCES],
    linkstatic = True,
    deps = ["@cuda//:runtime"],
    alwayslink = True,
)

cc_binary(
    name = LIBRARY_NAME,
    linkopts = LINK_FLAGS + (CUDA_LINK_FLAGS if NVCC else []),
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = (["cuda_objects"] if NVCC else []) + [folder.replace("/", "_") for folder, _ in FOLDERS],
)
