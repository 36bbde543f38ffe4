"""Makes the TensorFlow that pip installed into a Bazel repository."""

# Prints the wheel's folder, the CPU architecture, then the compile flags other than -I.
_QUERY = """
import platform, tensorflow as tf
flags = [flag for flag in tf.sysconfig.get_compile_flags() if not flag.startswith("-I")]
print(tf.sysconfig.get_lib(), platform.machine(), *flags, sep="\\n")
"""

_BUILD = """
cc_library(
    name = "framework",
    srcs = ["libtensorflow_framework.so.2"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _installed_tensorflow(ctx):
    python = ctx.os.environ.get("PYTHON_BIN_PATH", "python3")
    result = ctx.execute([python, "-c", _QUERY])
    if result.return_code:
        fail("%s cannot import TensorFlow; set PYTHON_BIN_PATH.\n%s" % (python, result.stderr))
    lines = result.stdout.splitlines()
    for name in ["include", "libtensorflow_framework.so.2"]:
        ctx.symlink(lines[0] + "/" + name, name)
    ctx.file("BUILD", _BUILD)
    ctx.file("config.bzl", "MACHINE = %r\nTENSORFLOW_FLAGS = %r\n" % (lines[1], lines[2:]))

installed_tensorflow = repository_rule(
    _installed_tensorflow,
    environ = ["PYTHON_BIN_PATH"],
    local = True,
)
