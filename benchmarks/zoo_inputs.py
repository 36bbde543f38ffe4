"""Real inputs for the zoo's models, prepared as each model's own repository does.

Each function gives batches for calibration, and others to validate on.
"""

import csv
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from scipy import signal
from scipy.io import wavfile

from benchmarks.photos import Floats, list_photos

Batches = tuple[list[Any], list[Any]]


@dataclass(frozen=True)
class Folders:
    """`clones` has a folder for each repository, under its name without the owner."""

    clones: Path
    photos: Path


def _floats(values: Any) -> Floats:
    return np.asarray(values, np.float32)


def _halves(samples: Sequence[Any]) -> Batches:
    return list(samples[::2]), list(samples[1::2])


def _sound(file: Path, rate: int) -> Floats:
    own_rate, values = wavfile.read(file)
    values = values / (np.iinfo(values.dtype).max if values.dtype.kind == "i" else 1)
    common = math.gcd(rate, own_rate)
    mono = values.reshape(len(values), -1).mean(1)
    return np.asarray(signal.resample_poly(mono, rate // common, own_rate // common), np.float32)


def noisy_speech(folders: Folders) -> Batches:
    """Blocks of 32 ms, 8 ms apart, as one stream."""
    speech = (
        folders.clones / "Speech-enhancement/SE/lib/sub_lib/MATLAB_code/ideal_channel_selection"
    )

    def blocks(*names: str) -> list[Floats]:
        sound = np.concatenate([_sound(speech / f"S_01_{name}-noisy.wav", 16000) for name in names])
        return [sound[None, start : start + 512] for start in range(0, len(sound) - 512, 128)]

    return blocks("01"), blocks("02", "10")


def singing(folders: Folders) -> Batches:
    def windows(number: int, hop: int) -> list[Floats]:
        sound = _sound(folders.clones / f"basic-pitch/tests/resources/vocadito_{number}.wav", 22050)
        return [sound[None, at : at + 43844, None] for at in range(0, len(sound) - 43844, hop)]

    return windows(14, 11025), windows(10, 22050)


def luminance(folders: Folders) -> Batches:
    def load(part: str, count: int) -> list[Any]:
        images = (
            Image.open(file).convert("L") for file in list_photos(folders.photos / part, count)
        )
        return [_floats(ImageOps.fit(image, (128, 128)))[None, ..., None] / 255 for image in images]

    return load("calibration", 50), load("validation", 20)


_GROUPS = [
    "face_classification/images/12_angry_men.jpg",
    "face_classification/images/solvay_conference.jpg",
    "face_classification/images/test_image.jpg",
    "face_classification/images/robocup_team.png",
    "tf-mtcnn/test_image.jpg",
    "FaceMaskDetection/img/demo2.jpg",
]
_PORTRAITS = [
    *(
        f"Portrait-Segmentation/test/{name}"
        for name in ("kid8.jpg", "one.jpeg", "three.jpeg", "four.jpeg")
    ),
    *(f"Portrait-Segmentation/SINet/{name}" for name in ("obama.jpg", "whitehouse.jpeg")),
]


def _crops(folders: Folders, names: list[str], side: int, each: int) -> Batches:
    """Seeded squares. The two halves come from different photos."""
    draw = random.Random(0)

    def crop(name: str) -> Any:
        image = Image.open(folders.clones / name).convert("RGB")
        size = round(min(image.size) * draw.uniform(0.6, 1))
        left, top = (draw.randint(0, whole - size) for whole in image.size)
        return np.asarray(image.resize((side, side), box=(left, top, left + size, top + size)))[
            None
        ]

    first, second = _halves(names)
    return [crop(n) for n in first for _ in range(each)], [
        crop(n) for n in second for _ in range(4)
    ]


def _mapped(function: Callable[[Any], Any], batches: Batches) -> Batches:
    return list(map(function, batches[0])), list(map(function, batches[1]))


def people(folders: Folders) -> Batches:
    return _mapped(lambda x: _floats(x) / 255, _crops(folders, _GROUPS + _PORTRAITS, 260, 10))


def portraits(folders: Folders) -> Batches:
    return _crops(folders, _PORTRAITS, 513, 8)


def _mtcnn_feed(image: Any) -> dict[str, Any]:
    settings = {"min_size": 40.0, "factor": 0.709, "thresholds": [0.6, 0.7, 0.7]}
    return {"input": _floats(image[..., ::-1])} | {k: _floats(v) for k, v in settings.items()}


def groups(folders: Folders) -> Batches:
    return _mapped(lambda x: _mtcnn_feed(x[0]), _crops(folders, _GROUPS, 480, 8))


def faces(folders: Folders) -> Batches:
    """Those that the float MTCNN finds in the group photos, in grey from -1 to 1."""
    from tf_octet.cli.models import open_model

    images = [Image.open(folders.clones / name).convert("RGB") for name in _GROUPS]
    detector = open_model(folders.clones / "tf-mtcnn/mtcnn.pb", outputs="box")
    found = []
    for image in images:
        feed = _mtcnn_feed(np.asarray(image))
        [boxes] = detector.predict([feed[spec.name] for spec in detector.interface.flat_specs])
        for top, left, bottom, right in boxes.round().astype(int):
            face = image.convert("L").crop((left, top, right, bottom)).resize((64, 64))
            found.append(_floats(face)[None, ..., None] / 127.5 - 1)
    return _halves(found)


def captchas(folders: Folders) -> Batches:
    """From the generator that the model was trained on, which cannot be seeded."""
    from captcha.image import ImageCaptcha

    generator = ImageCaptcha()
    images = map(generator.generate_image, "ABCDEFGHIJKLMNOPQRSTUVWXYZ23456789" * 7)
    small = [_floats(image.convert("L").resize((20, 20))) / 255 for image in images]
    return np.split(np.array(small[:102])[..., None], 3), np.split(
        np.array(small[102:230])[..., None], 4
    )


def hand_points(folders: Folders) -> Batches:
    name = "hand-gesture-recognition-using-mediapipe/model/keypoint_classifier/keypoint.csv"
    rows = np.loadtxt(folders.clones / name, np.float32, delimiter=",")[:, 1:]
    return _halves(np.split(np.random.default_rng(0).permutation(rows)[:1024], 32))


def ratings(folders: Folders) -> Batches:
    """Batches of 256 pairs, as when one request scores its candidates."""
    name = "SparrowRecSys/src/main/resources/webroot/sampledata/testSamples.csv"
    with (folders.clones / name).open() as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    return _halves(
        [
            {
                key: np.array([row[key] for row in rows[at : at + 256]], np.int32)
                for key in ("movieId", "userId")
            }
            for at in range(0, 2048, 256)
        ]
    )


def _files(folders: Folders) -> list[Path]:
    return sorted(f for f in (folders.clones / "magika/tests_data/basic").rglob("*") if f.is_file())


def file_bytes(folders: Folders) -> Batches:
    """512 bytes each from the start, the middle and the end. 256 pads."""

    def features(file: Path) -> Any:
        content = list(file.read_bytes().strip())
        missing, middle = max(512 - len(content), 0), max(len(content) // 2 - 256, 0)
        parts = [
            content[:512] + [256] * missing,
            [256] * (missing // 2)
            + content[middle : middle + 512]
            + [256] * (missing - missing // 2),
            [256] * missing + content[-512:],
        ]
        return np.concatenate(parts)[None]

    return _halves(list(map(features, _files(folders))))


def source_code(folders: Folders) -> Batches:
    texts = (file.read_bytes()[:4000] for file in _files(folders))
    return _halves([np.array([text], object) for text in texts if text.isascii()])
