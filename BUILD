# Builds the same shared object as setup.py, from the same table of folders and flags.

load("@tensorflow//:config.bzl", "MACHINE", "TENSORFLOW_FLAGS")
load(
    "//:tf_ops/build_config.bzl",
    "BASELINE_FOLDERS",
    "COMMON_FLAGS",
    "ISA_FOLDERS",
    "LIBRARY_NAME",
    "LINK_FLAGS",
    "TENSORFLOW_FOLDERS",
)

# Each folder with its own flags, in link order.
FOLDERS = (
    [(folder, []) for folder in BASELINE_FOLDERS] +
    [(folder, TENSORFLOW_FLAGS) for folder in TENSORFLOW_FOLDERS] +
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
        deps = [":headers"] + (["@tensorflow//:framework"] if folder in TENSORFLOW_FOLDERS else []),
        alwayslink = True,  # Nothing refers to the objects that register ops and kernels.
    )
    for folder, flags in FOLDERS
]

cc_binary(
    name = LIBRARY_NAME,
    linkopts = LINK_FLAGS,
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [folder.replace("/", "_") for folder, _ in FOLDERS],
)
