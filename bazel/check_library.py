"""Loads the library that Bazel built, without the tf_octet package, and runs ops from it."""

import ctypes
import os
import re
import subprocess
import sys

import tensorflow as tf

path = os.path.abspath(sys.argv[1])
ops = tf.load_op_library(path)

conv = ops.OctetQuantizedConv2DAndRelu(
    input=tf.constant([[[[2, 3]]]], tf.quint8),
    filter=tf.constant([[[[5, -5], [7, -7]]]], tf.qint8),
    min_input=0,
    max_input=255,
    min_filter=-128,
    max_filter=127,
    strides=[1, 1, 1, 1],
    padding="VALID",
)
assert conv.output.numpy().tolist() == [[[[31, 0]]]], conv
assert ops.OctetQuantize(x=[1.0, 2.5], step=0.5).numpy().tolist() == [2, 5]

if os.environ.get("TF_OCTET_CUDA") == "1":
    assert hasattr(ctypes.CDLL(path), "OctetCudaTargets")
    symbols = subprocess.check_output(["nm", "--dynamic", path], text=True)
    assert not re.findall(r" _*cuda\w+", symbols), "the CUDA runtime must be linked in, and hidden"

isa = ctypes.CDLL(path).OctetIsa
isa.restype = ctypes.c_char_p
print(f"{sys.argv[1]} loads and runs on {isa().decode()} kernels")
