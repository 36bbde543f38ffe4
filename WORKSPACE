workspace(name = "tf_octet")

load("//:bazel/cuda.bzl", "installed_cuda")
load("//:bazel/tensorflow.bzl", "installed_tensorflow")

installed_cuda(name = "tf_octet_cuda")

# TensorFlow Serving has this name for its own TensorFlow, so //:ops builds there too.
installed_tensorflow(name = "org_tensorflow")

local_repository(
    name = "rules_cc",
    path = "bazel/rules_cc",
)
