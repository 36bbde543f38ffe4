"""Trains small nets on Fashion-MNIST, and measures the test accuracy that int8 costs them."""

import argparse
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

import tf_octet as octet
from benchmarks.photos import Floats
from benchmarks.tables import cell, print_table

_CALIBRATION_IMAGES = 200
_TRAINING_BATCH = 64
_TEST_BATCH = 250


def _read(folder: Path, part: str) -> tuple[Floats, NDArray[np.uint8]]:
    """Reads a pair of IDX files, whose headers take 16 and 8 bytes."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)
        for name, header in (
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )
    return np.divide(images.reshape(-1, 28, 28, 1), 255, dtype=np.float32), labels


def _normalized(x: Any, layer: keras.Layer, activation: str | None) -> Any:
    x = layers.BatchNormalization(momentum=0.9)(layer(x))
    return layers.Activation(activation)(x) if activation else x


def _squeeze_and_excite(x: Any) -> Any:
    gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
    gate = layers.Conv2D(x.shape[-1] // 4, 1, activation="swish")(gate)
    return x * layers.Conv2D(x.shape[-1], 1, activation="sigmoid")(gate)


def _net(activation: str, *, gated: bool) -> keras.Model:
    """A strided convolution, then three inverted residual blocks."""
    image = keras.Input((28, 28, 1))
    x = _normalized(image, layers.Conv2D(16, 4, 2, use_bias=False), activation)
    for width, stride in ((24, 2), (24, 1), (48, 2)):
        y = _normalized(x, layers.Conv2D(2 * x.shape[-1], 1, use_bias=False), activation)
        y = _normalized(y, layers.DepthwiseConv2D(3, stride, "same", use_bias=False), activation)
        y = _squeeze_and_excite(y) if gated else y
        y = _normalized(y, layers.Conv2D(width, 1, use_bias=False), None)
        x = x + y if x.shape == y.shape else y
    return keras.Model(image, layers.Dense(10)(layers.Flatten()(x)))


def _reading_rows(kind: type[keras.Layer]) -> keras.Model:
    """Two recurrent layers, for which an image's rows are a sequence."""
    rows = [keras.Input((28, 28, 1)), layers.Reshape((28, 28))]
    return keras.Sequential([*rows, kind(64, return_sequences=True), kind(64), layers.Dense(10)])


_NETS: dict[str, Callable[[], keras.Model]] = {
    "depthwise": lambda: _net("relu6", gated=False),
    "depthwise_swish": lambda: _net("swish", gated=False),
    "depthwise_swish_se": lambda: _net("swish", gated=True),
    "lstm": lambda: _reading_rows(layers.LSTM),
    "gru": lambda: _reading_rows(layers.GRU),
}


def _trained(name: str, cache: Path, images: Floats, labels: NDArray[np.uint8]) -> keras.Model:
    """The net after one epoch."""
    file = cache / f"{name}.keras"
    if not file.exists():
        keras.utils.set_random_seed(0)
        model = _NETS[name]()
        rate = keras.optimizers.schedules.CosineDecay(0.01, len(images) // _TRAINING_BATCH)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(rate), loss, jit_compile=False)
        model.fit(images, labels, batch_size=_TRAINING_BATCH, verbose=0)
        cache.mkdir(parents=True, exist_ok=True)
        model.save(file)
    return keras.saving.load_model(file, compile=False)


def _classes(model: Any, images: Floats) -> Any:
    starts = range(0, len(images), _TEST_BATCH)
    return np.concatenate([model(images[i : i + _TEST_BATCH]) for i in starts]).argmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the IDX files")
    add("--cache", type=Path, default="build/fashion-mnist", help="keeps the trained nets")
    add("--fast", action="store_true", help="convert in the fast mode")
    add("--nets", nargs="+", choices=_NETS, default=list(_NETS))
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"{args.data} is missing. Install Debian's dataset-fashion-mnist.")

    images, labels = _read(args.data, "train")
    test_images, test_labels = _read(args.data, "t10k")
    lines = []
    for name in args.nets:
        model = _trained(name, args.cache, images, labels)
        quantized = octet.quantize(model, images[:_CALIBRATION_IMAGES], fast=args.fast)
        before, after = _classes(model, test_images), _classes(quantized, test_images)
        scores = [float(np.mean(classes == test_labels)) for classes in (before, after)]
        lines.append(
            [
                name,
                *(cell(score, ".2%") for score in scores),
                cell(100 * (scores[0] - scores[1]), ".2f"),
                cell(float(np.mean(before == after)), ".2%"),
                cell(quantized.report.int8_fraction, ".3f"),
            ]
        )
    print_table(["Net", "Float", "int8", "Loss, points", "Agreement", "int8 fraction"], lines)


if __name__ == "__main__":
    main()
