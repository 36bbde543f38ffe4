"""Times QuantizedConv2DAndRelu against stock QuantizedConv2D and a float convolution.

python -m benchmarks.stock_conv [--threads 2]
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tf_octet as octet

INPUT_SHAPE, FILTER_SHAPE = (1, 56, 56, 64), (3, 3, 64, 64)
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}
STOCK, FLOAT = "stock QuantizedConv2D", "float tf.nn.conv2d"


def compiled(function: Callable[[tf.Tensor], Any], x: tf.Tensor) -> Callable[[], Any]:
    """The input is an argument, so that TensorFlow cannot fold the whole graph to a constant."""
    concrete = tf.function(function, autograph=False).get_concrete_function(x)
    concrete(x)
    return lambda: concrete(x)


def contenders() -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    x, w = (tf.constant(rng.uniform(-1, 2, s), tf.float32) for s in (INPUT_SHAPE, FILTER_SHAPE))
    codes, min_input, max_input = tf.quantization.quantize(x, -1, 2, tf.quint8, "MIN_FIRST")

    def quantized(op: Callable[..., Any], dtype: tf.DType, mode: str) -> Callable[[], Any]:
        weights, low, high = tf.quantization.quantize(w, -1, 2, dtype, mode)
        rest = {"min_input": min_input, "max_input": max_input, "filter": weights, **WINDOW}
        return compiled(lambda x: op(input=x, min_filter=low, max_filter=high, **rest)[0], codes)

    ours = octet.raw_ops.QuantizedConv2DAndRelu
    return {
        STOCK: quantized(tf.raw_ops.QuantizedConv2D, tf.quint8, "MIN_FIRST"),
        FLOAT: compiled(lambda x: tf.nn.conv2d(x, w, **WINDOW), x),
        "tf-octet, quint8 filter": quantized(ours, tf.quint8, "MIN_FIRST"),
        "tf-octet, qint8 filter": quantized(ours, tf.qint8, "SCALED"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=10, help="turns of 20 calls each")
    args = parser.parse_args()
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)

    runs = contenders()
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(args.rounds):
        for name, run in runs.items():
            seconds[name] += timeit.repeat(run, repeat=20, number=1)
    ms = {name: 1000 * statistics.median(times) for name, times in seconds.items()}

    print(f"{INPUT_SHAPE} by {FILTER_SHAPE}, {args.threads} threads, {octet.isa()} kernels")
    print(f"{'':24}{'median ms':>10}{'vs stock':>10}{'vs float':>10}")
    for name, time in ms.items():
        print(f"{name:24}{time:10.3f}{ms[STOCK] / time:9.1f}x{ms[FLOAT] / time:9.1f}x")


if __name__ == "__main__":
    main()
