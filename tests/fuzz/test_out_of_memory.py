"""Under a memory limit an op raises ResourceExhaustedError, and works once memory is back."""

import json
from pathlib import Path

import pytest

# Each call runs under limits that rise until it succeeds, so its allocations fail in turn.
CHILD = """
import ctypes, faulthandler, json, sys
import numpy as np, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(3)
sys.path.append(sys.argv[1])
from fuzz_process import memory_limit
from tf_octet.ops import library

faulthandler.enable()
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
ops, MB = library.load(), 2**20
plain = dict(scale=1.0, bias=0.0, residual=[], residual_scale=1.0, activation_scale=1.0)
plain["out_type"] = tf.float32

def packing():
    x, weights = tf.ones([1, 4096], tf.uint8), tf.ones([4096, 4096], tf.int8)
    return lambda: ops.OctetMatMul(x=x, weights=weights, **plain), 4096

def scratch():
    # Several tasks, so that helpers want scratch memory too.
    query, keys = tf.ones([1, 16, 3]), tf.ones([1, 2**17, 3])
    sizes = dict(heads=3, key_size=1, value_size=1)
    return lambda: ops.OctetAttention(query=query, key=keys, value=keys, bias=[], **sizes), 1

def output():
    x = tf.ones([4 * MB], tf.uint8)
    return lambda: ops.OctetAdd(x=x, **plain), 1

def stock_sums():
    x, w = (tf.bitcast(tf.ones(s, tf.uint16), tf.quint16) for s in ([1, 512, 512, 4], [1, 1, 4, 1]))
    ranges = dict(min_input=0.0, max_input=1.0, min_filter=0.0, max_filter=1.0)
    more = dict(input=x, filter=w, strides=[1, 1, 1, 1], padding="SAME", **ranges)
    return lambda: tf.bitcast(ops.OctetQuantizedConv2DAndRelu(**more)[0], tf.int32), 4

def summary():
    value = {"tag": "large", "image": {"encoded_image_string": bytes(8 * MB)}}
    whole = tf.constant(tf.compat.v1.Summary(value=[value]).SerializeToString())
    return lambda: tf.strings.length(ops.OctetMergeSummary(inputs=[whole])), len(whole.numpy())

results = {}
for case in (packing, scratch, output, stock_sums, summary):
    (call, expected), errors = case(), []
    # Holes in the heap would serve allocations past any limit. With oneDNN, one has over 9 MB.
    with memory_limit(0):
        while malloc(MB):
            pass
    for spare in range(4 * MB, 400 * MB, 3 * MB):
        try:
            with memory_limit(spare):
                y = call()
            break
        except tf.errors.ResourceExhaustedError as error:
            errors.append(error.message)
    else:
        sys.exit(f"{case.__name__} never succeeded")
    results[case.__name__] = errors, [bool(np.allclose(r, expected)) for r in (y, call())]
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def results(run_python):
    # Freed memory goes back to the system, so that it does not serve the next case.
    settings = {"MALLOC_MMAP_THRESHOLD_": "65536", "CUDA_VISIBLE_DEVICES": ""}
    return json.loads(run_python(CHILD, Path(__file__).parent, **settings))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        *((case, "out of memory") for case in ("packing", "scratch", "stock_sums", "summary")),
        ("output", "OOM when allocating tensor"),
    ],
)
def test_a_failed_allocation_is_an_error_and_the_op_works_afterwards(results, case, message):
    errors, right = results[case]
    assert any(message in error for error in errors)
    assert right == [True, True]
