"""Makes the TensorFlow that pip installed into a repository with the labels of its source tree."""

# Prints the wheel's folder, then the macros that its headers need.
_QUERY = """
import tensorflow as tf
macros = [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")]
print(tf.sysconfig.get_lib(), *macros, sep="\\n")
"""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "framework",
    srcs = ["libtensorflow_framework.so.2"],
    hdrs = glob(["include/**"]),
    defines = %r,
    includes = ["include"],
)

cc_library(
    name = "runtime",
    srcs = ["libtensorflow_cc.so.2"],
    deps = [":framework"],
)
"""

_ALIAS = """alias(name = "%s", actual = "//:%s", visibility = ["//visibility:public"])\n"""

def _installed_tensorflow(ctx):
    python = ctx.os.environ.get("PYTHON_BIN_PATH", "python3")
    result = ctx.execute([python, "-c", _QUERY])
    if result.return_code:
        fail("%s cannot import TensorFlow; set PYTHON_BIN_PATH.\n%s" % (python, result.stderr))
    lines = result.stdout.splitlines()
    for name in ["include", "libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]:
        ctx.symlink(lines[0] + "/" + name, name)
    ctx.file("BUILD", _BUILD % lines[1:])
    core = [_ALIAS % (name, "framework") for name in ["core_cpu", "framework", "lib", "protos_all_cc"]]
    ctx.file("tensorflow/core/BUILD", "".join(core))
    ctx.file("tensorflow/c/BUILD", _ALIAS % ("c_api", "runtime"))

installed_tensorflow = repository_rule(
    _installed_tensorflow,
    environ = ["PYTHON_BIN_PATH"],
    local = True,
)
