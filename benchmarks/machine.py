"""What a result was measured on."""

import re
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.runtimes import cores

_PACKAGES = ("tensorflow", "openvino", "nncf", "onnxruntime", "ai-edge-litert")
_INT8_FLAGS = ("avx2", "avx512bw", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


def describe(cpu: str | None) -> dict[str, Any]:
    """`cpu` replaces the model name, which on a virtual machine may say little."""
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.*)", info, re.MULTILINE)
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "cpu": cpu or (name[1] if name else "unknown"),
        "cores": cores(),
        "instructions": [flag for flag in _INT8_FLAGS if flag in info.split()],
        "versions": {package: installed[package] for package in _PACKAGES if package in installed},
    }
