"""Calls two int8 models from many threads with mixed shapes. Checks each result, and memory."""

import argparse
import random
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tf_octet as octet
from benchmarks.scaling import resident_mb

_SHAPES = 200  # for each model
_WORDS = 1000
_ROUNDS = 20
_WARM_ROUNDS = 2
_MOST_GROWTH = 0.05

# A way to call a model, its input, and the bytes that one thread got.
Case = tuple[Callable[[Any], Any], Any, bytes]


def _image_model() -> keras.Model:
    """Has each kind of layer of an image model, and enough weights for some to be variables."""
    image = keras.Input((None, None, 3))
    x = layers.MaxPooling2D()(layers.Conv2D(32, 5, 2, "same", activation="relu")(image))
    x = layers.ReLU()(x + layers.Conv2D(32, 3, padding="same")(x))
    x = layers.DepthwiseConv2D(3, padding="same")(layers.Conv2D(96, 1, activation="swish")(x))
    gate = layers.Dense(96, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = layers.AveragePooling2D(2, padding="same")(x * gate)
    x = layers.Dense(2048, activation="gelu")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, layers.Dense(1000)(x))


def _transformer() -> keras.Model:
    ids = keras.Input((None,), dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(_WORDS, 64)(ids))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    return keras.Model(ids, x + layers.Dense(64)(layers.Dense(128, activation="gelu")(x)))


def _cases(q: Any, inputs: list[Any]) -> list[Case]:
    """The calls go to a new copy, so that its weights are packed while the threads race."""
    with tempfile.TemporaryDirectory() as folder:
        q.save(folder)
        fresh = octet.load(folder)
    ways: list[Any] = [
        fresh,
        lambda x: fresh.signatures["serving_default"](tf.constant(x))["output_0"],
    ]
    return [(way, x, y) for x in inputs for y in [q(x).numpy().tobytes()] for way in ways]


def _soak(cases: list[Case], calls: int, threads: int) -> tuple[int, float]:
    """Returns the number of mismatches, and the greatest growth of memory after the warm-up."""

    def mismatches(seed: int) -> int:
        choose = random.Random(seed).choice
        picks = (choose(cases) for _ in range(seed, calls, _ROUNDS * threads))
        return sum(call(x).numpy().tobytes() != expected for call, x, expected in picks)

    wrong, memory = 0, []
    with ThreadPoolExecutor(threads) as pool:
        for index in range(_ROUNDS):
            wrong += sum(pool.map(mismatches, range(index * threads, (index + 1) * threads)))
            memory.append(resident_mb())
            print(f"round {index + 1:2}: {wrong} mismatches, {memory[-1]:.1f} MB", flush=True)
    return wrong, max(memory[_WARM_ROUNDS:]) / memory[_WARM_ROUNDS - 1] - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=8, help="default: %(default)s")
    args = parser.parse_args()
    if not 0 < args.threads <= args.calls // _ROUNDS:
        parser.error(f"it takes a thread or more, and {_ROUNDS} calls for each")

    keras.utils.set_random_seed(0)
    noise = np.random.default_rng(0)
    photos = noise.standard_normal((16, 48, 48, 3), np.float32)
    shapes = noise.integers((1, 8, 8, 3), (5, 97, 97, 4), (_SHAPES, 4))
    images = [noise.standard_normal(tuple(shape), np.float32) for shape in shapes]
    shapes = noise.integers(1, (5, 65), (_SHAPES, 2))
    sentences = [noise.integers(0, _WORDS, tuple(shape), np.int32) for shape in shapes]
    cases = _cases(octet.quantize(_image_model(), photos, fast=True), images)
    cases += _cases(octet.quantize(_transformer()), sentences)

    wrong, growth = _soak(cases, args.calls, args.threads)
    print(
        f"{args.calls:,} calls from {args.threads} threads on {octet.isa()}: {wrong} mismatches, "
        f"and resident memory grew by at most {growth:.2%} after the first tenth."
    )
    raise SystemExit(bool(wrong or growth > _MOST_GROWTH))


if __name__ == "__main__":
    main()
