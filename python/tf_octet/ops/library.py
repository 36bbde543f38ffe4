"""Finds and loads the shared object that holds the ops."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import tensorflow as tf

_LIBRARY = Path(__file__).resolve().with_name("libtf_octet.so")
_REBUILD = "run `pip install .` in tf-octet's source folder"


def library_path() -> str:
    """The shared object, for C and C++ hosts to pass to `TF_LoadLibrary`."""
    return str(_LIBRARY)


def isa() -> str:
    """The name of the CPU kernel family in use, such as "avx2".

    Raises:
        ValueError: `TF_OCTET_ISA` names a family that does not exist or that this CPU lacks.
    """
    name = _call("OctetIsa")
    if not name:
        raise ValueError(_call("OctetIsaError"))
    return name


def supported_isas() -> list[str]:
    """The values that `TF_OCTET_ISA` may take on this CPU."""
    return _call("OctetSupportedIsas").split(",")


def cuda_targets() -> list[str]:
    """What the CUDA kernels were compiled for, such as "sm_90". Empty if there are none."""
    load()
    built = hasattr(ctypes.CDLL(library_path()), "OctetCudaTargets")
    return _call("OctetCudaTargets").split(",") if built else []


def has_refused_a_gpu() -> bool:
    """Whether ops that TensorFlow placed on a GPU have been moved to the CPU."""
    return bool(cuda_targets() and _call("OctetCudaRefusal"))


@functools.cache
def load() -> Any:
    """Registers the ops and returns TensorFlow's wrappers, named like those in `tf.raw_ops`."""
    check_build(_LIBRARY, tf.__version__)
    wrappers = tf.load_op_library(library_path())
    for name in dir(wrappers):
        if name.startswith("Octet"):
            tf.no_gradient(name)  # Training treats the ops' outputs as constants.
    return wrappers


def check_build(library: Path, running: str) -> None:
    """Refuses a library made for another TensorFlow, since loading it could crash the process."""
    stamp = library.with_suffix(".tf_version")
    if not (library.exists() and stamp.exists()):
        raise ImportError(f"tf-octet's op library {library} has not been built: {_REBUILD}.")
    built = stamp.read_text().strip()
    if built.split(".")[:2] != running.split(".")[:2]:
        raise ImportError(
            f"tf-octet was built for TensorFlow {built}, but TensorFlow {running} is running. "
            f"Run `pip install tensorflow=={built}`, or to rebuild, {_REBUILD}."
        )


def _call(symbol: str) -> str:
    """Calls a function of the library that returns a C string. Null becomes ""."""
    load()
    function = ctypes.CDLL(library_path())[symbol]
    function.restype = ctypes.c_char_p
    return (function() or b"").decode(errors="replace")
