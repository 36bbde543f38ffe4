# Builds the same shared object as setup.py, from the same table of folders and flags.

load("@tf_octet_cuda//:config.bzl", "MACHINE", "NVCC")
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

TENSORFLOW = ["@org_tensorflow//tensorflow/core:" + name for name in ["core_cpu", "framework", "lib", "protos_all_cc"]]

CUDA_SOURCES = glob(["tf_ops/%s/*.cu" % CUDA_FOLDER]) if NVCC else []

# Each folder with its own flags, in link order.
GPU_FOLDERS = [(CUDA_FOLDER, []), (CUDA_TENSORFLOW_FOLDER, [])] if NVCC else []

CPU_FOLDERS = (
    [(folder, []) for folder in BASELINE_FOLDERS + TENSORFLOW_FOLDERS] +
    ISA_FOLDERS.get(MACHINE, {}).items()
)

cc_library(
    name = "headers",
    textual_hdrs = glob(["tf_ops/**/*.h"]),
)

[
    cc_library(
        name = "folder_" + folder.replace("/", "_"),
        srcs = glob(["tf_ops/%s/*.cc" % folder]),
        copts = COMMON_FLAGS + flags,
        linkstatic = True,
        deps = [":headers"] + (TENSORFLOW if folder in TENSORFLOW_FOLDERS + [CUDA_TENSORFLOW_FOLDER] else []),
        alwayslink = True,  # Nothing refers to the objects that register ops and kernels.
    )
    for folder, flags in GPU_FOLDERS + CPU_FOLDERS
]

# The ops and their CPU kernels, to link into a program such as TensorFlow Serving.
cc_library(
    name = "ops",
    visibility = ["//visibility:public"],
    deps = ["folder_" + folder.replace("/", "_") for folder, _ in CPU_FOLDERS],
    alwayslink = True,
)

cc_binary(
    name = "serve",
    srcs = ["examples/serve.c"],
    deps = [
        ":ops",
        "@org_tensorflow//tensorflow/c:c_api",
    ],
)

[
    genrule(
        name = source.replace("/", "_"),
        srcs = [source] + glob(["tf_ops/core/**/*.h", "tf_ops/cuda/*.h", "tf_ops/cuda/*.cuh"]),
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
    deps = ["@tf_octet_cuda//:runtime"],
    alwayslink = True,
)

cc_binary(
    name = LIBRARY_NAME,
    linkopts = LINK_FLAGS + (CUDA_LINK_FLAGS if NVCC else []),
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = (["cuda_objects"] if NVCC else []) + ["folder_" + folder.replace("/", "_") for folder, _ in GPU_FOLDERS] + [":ops"],
)
