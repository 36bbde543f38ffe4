"""Finds nvcc as setup.py does, and makes a Bazel repository of its runtime and this host's kind."""

load("//:tf_ops/build_config.bzl", "OLDEST_NVCC")

_BUILD = """
cc_library(
    name = "runtime",
    srcs = glob(["libcudart_static.a"]),
    visibility = ["//visibility:public"],
)
"""

def _after(text, marker):
    """The word that follows `marker`, or nothing."""
    return text.partition(marker)[2].partition("\n")[0].partition(" ")[0]

def _find(ctx, wanted):
    """Gives nvcc, its toolkit's folder, and why there are none."""
    if wanted == "0":
        return "", "", "TF_OCTET_CUDA is 0"
    name = ctx.os.environ.get("NVCC", "nvcc").split(" ")[-1]
    nvcc = ctx.path(name) if "/" in name else ctx.which(name)
    if not nvcc or not nvcc.exists:
        return "", "", "%s was not found" % name
    plan = ctx.execute([nvcc, "--dryrun", "-E", "any.cu"]).stderr
    if int(_after(plan, "__CUDACC_VER_MAJOR__=") or "0") < OLDEST_NVCC:
        return "", "", "%s is not a working nvcc of release %d or later" % (name, OLDEST_NVCC)
    return str(nvcc), _after(plan, "#$ TOP="), ""

def _installed_cuda(ctx):
    wanted = ctx.os.environ.get("TF_OCTET_CUDA", "")
    if wanted not in ["", "0", "1"]:
        fail("TF_OCTET_CUDA must be 0, 1 or unset, but is %r" % wanted)
    nvcc, toolkit, reason = _find(ctx, wanted)
    if nvcc:
        folder = "lib64" if ctx.path(toolkit + "/lib64").exists else "lib"
        ctx.symlink("%s/%s/libcudart_static.a" % (toolkit, folder), "libcudart_static.a")
    elif wanted == "1":
        fail("TF_OCTET_CUDA is 1, but " + reason)
    else:
        print("tf-octet: building without CUDA kernels, because " + reason)
    ctx.file("BUILD", _BUILD)
    machine = ctx.execute(["uname", "-m"]).stdout.strip()
    ctx.file("config.bzl", "MACHINE = %r\nNVCC = %r\n" % (machine, nvcc))

installed_cuda = repository_rule(
    _installed_cuda,
    environ = ["NVCC", "PATH", "TF_OCTET_CUDA"],
    local = True,
)
