"""Quantizes a trained ResNet-18, then shows both models' predictions, speed and size."""

import argparse
import os
import statistics
import tempfile
import timeit
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import keras_hub
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tabulate import tabulate

import tf_octet as octet

SIZE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
MAX_PHOTOS = 100
SHOWN_PHOTOS = 5
# Photos that ship with scikit-image. The first five are shown, and the rest calibrate.
SAMPLE_PHOTOS = (
    "chelsea.png coffee.png motorcycle_left.png rocket.jpg camera.png "
    "astronaut.png brick.png coins.png grass.png gravel.png hubble_deep_field.jpg ihc.png "
    "moon.png retina.jpg"
)


def find_photos(folder: Path | None) -> list[Path]:
    if folder is None:
        shipped = Path(str(resources.files("skimage") / "data"))
        return [shipped / name for name in SAMPLE_PHOTOS.split()]
    files = sorted(
        file
        for file in folder.rglob("[!.]*")
        if file.suffix.lower() in (".jpg", ".jpeg", ".png", ".webp")
    )
    if len(files) <= SHOWN_PHOTOS:
        raise SystemExit(f"{folder} must hold more than {SHOWN_PHOTOS} JPEG, PNG or WebP photos.")
    return files[:: -(-len(files) // MAX_PHOTOS)]


def read_photo(file: Path) -> NDArray[np.float32]:
    with Image.open(file) as image:
        square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (SIZE, SIZE))
    return ((np.asarray(square) / 255 - MEAN) / STD).astype(np.float32)


def load_resnet18() -> keras.Model:
    classifier = keras_hub.models.ImageClassifier.from_preset(
        "hf://timm/resnet18.a1_in1k", preprocessor=None
    )
    image = keras.Input((SIZE, SIZE, 3))
    return keras.Model(image, classifier(image))


def predictions(logits: Any) -> list[str]:
    best = keras_hub.utils.decode_imagenet_predictions(tf.nn.softmax(logits), top=1)
    return [f"{name} ({probability:.0%})" for ((name, probability),) in best]


def milliseconds(model: Callable[[Any], Any], x: Any) -> float:
    return 1000 * statistics.median(timeit.repeat(lambda: model(x).numpy(), number=1, repeat=30))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="?", type=Path, help="a folder of your own photos")
    files = find_photos(parser.parse_args().photos)
    photos = np.stack([read_photo(file) for file in files])
    shown, calibration = photos[:SHOWN_PHOTOS], photos[SHOWN_PHOTOS:]
    model = load_resnet18()

    quantized = octet.quantize(model, calibration, progress=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "resnet18_int8")
        quantized.save(folder)
        int8_bytes = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        int8_model = octet.load(folder)
    models = (tf.function(model), int8_model)
    names = [file.name for file in files[:SHOWN_PHOTOS]]
    rows = [*zip(names, *(predictions(each(shown)) for each in models), strict=True)]
    before, after = (milliseconds(each, shown[:1]) for each in models)
    float_bytes = 4 * model.count_params()
    rows.append(("Time for a photo", f"{before:.1f} ms", f"{after:.1f} ms"))
    rows.append(("Size", f"{float_bytes / 1e6:.1f} MB", f"{int8_bytes / 1e6:.1f} MB"))
    print(f"\n{tabulate(rows, ['', 'float', 'int8'])}\n")
    print(
        f"int8 is {before / after:.1f} times as fast on {octet.isa()} kernels, and "
        f"{float_bytes / int8_bytes:.1f} times smaller. It was calibrated on {len(calibration)} "
        "photos that are not shown."
    )


if __name__ == "__main__":
    main()
