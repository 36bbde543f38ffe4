workspace(name = "tf_octet")

load("//:bazel/tensorflow.bzl", "installed_tensorflow")

installed_tensorflow(name = "tensorflow")

local_repository(
    name = "rules_cc",
    path = "bazel/rules_cc",
)
