workspace(name = "tf_octet")

load("//:bazel/cuda.bzl", "installed_cuda")
load("//:bazel/tensorflow.bzl", "installed_tensorflow")

installed_cuda(name = "cuda")

installed_tensorflow(name = "tensorflow")

local_repository(
    name = "rules_cc",
    path = "bazel/rules_cc",
)
