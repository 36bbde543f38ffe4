"""Reads a folder of images as samples for a model's input."""

import contextlib
import dataclasses
import glob
import io
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import imagecodecs
import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps

from _tf_octet_main.messages import note
from tf_octet.ir.graph import Array

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True)
class Normalization:
    """`(pixel - mean) / std` on values from 0 to 255, after an optional swap to BGR."""

    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False


NORMALIZATIONS = {
    "none": Normalization(),
    "unit": Normalization(std=(255.0,)),
    "signed": Normalization((127.5,), (127.5,)),
    "imagenet": Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": Normalization((103.939, 116.779, 123.68), bgr=True),
}


class ImageReader:
    """Decodes images to the size, channels and layout that `spec` asks for."""

    def __init__(
        self,
        spec: tf.TensorSpec,
        size: Sequence[int] | None,
        stretch: bool,
        normalization: Normalization,
    ) -> None:
        dims = spec.shape.as_list()[1:] if spec.shape.rank is not None else [None, None, 3]
        self._no_channel_axis = len(dims) == 2
        self._channels_first = len(dims) == 3 and dims[2] not in _MODES and dims[0] in _MODES
        if self._no_channel_axis:
            dims = [*dims, 1]
        elif self._channels_first:
            dims = [*dims[1:], dims[0]]
        if len(dims) != 3 or (dims[2] or 3) not in _MODES:
            raise ValueError(f"The model's input has shape {spec.shape}, which is not an image's.")
        channels = dims[2] or 3
        if {len(normalization.mean), len(normalization.std)} - {1, channels}:
            raise ValueError(f"The normalization does not fit images with {channels} channel(s).")
        self._mode = _MODES[channels]
        self._height: int | None = size[0] if size else dims[0]
        self._width: int | None = size[-1] if size else dims[1]
        self._stretch = stretch
        self._normalization = normalization

    def read_folder(self, folder: Path, limit: int) -> Iterator[Array]:
        """Yields up to `limit` images, in a fixed random order so that all subfolders count."""
        names = sorted(glob.glob("**", root_dir=folder, recursive=True))
        files = [folder / name for name in names if (folder / name).is_file()]
        random.Random(0).shuffle(files)
        count, skipped = 0, []
        for file in files:
            try:
                layers = _deep_colour(file) or [_decode(file, self._mode)]
            except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
                skipped.append(file)
                continue
            yield self._to_sample(layers)
            if (count := count + 1) == limit:
                break
        if not count:
            raise ValueError(f"{folder} holds no readable image ({', '.join(_FORMATS)}).")
        if skipped:
            note(f"skipped {len(skipped)} file(s) that are not readable images: {skipped[0]}, ...")

    def read_bytes(self, encoded: bytes) -> Array:
        """Raises `OSError` if they are no image."""
        return self._to_sample([_decode(io.BytesIO(encoded), self._mode)])

    def _to_sample(self, layers: list[Image.Image]) -> Array:
        size = (self._width or layers[0].width, self._height or layers[0].height)
        fit = Image.Image.resize if self._stretch else ImageOps.fit
        pixels: Array = np.dstack([np.asarray(fit(each, size), np.float32) for each in layers])
        if layers[0].mode == "F":
            pixels = _with_channels(pixels, len(self._mode))
        if self._normalization.bgr:
            pixels = pixels[..., ::-1]
        mean, std = self._normalization.mean, self._normalization.std
        pixels = (pixels - np.array(mean, np.float32)) / np.array(std, np.float32)
        if self._no_channel_axis:
            return pixels[None, ..., 0]
        return (pixels.transpose(2, 0, 1) if self._channels_first else pixels)[None]


def _decode(file: Path | io.BytesIO, mode: str) -> Image.Image:
    with Image.open(file, formats=_FORMATS) as opened:
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):  # Grey of over 8 bits keeps its values.
        return Image.fromarray(np.asarray(image, np.float32))
    return image.convert(mode)


def _deep_colour(file: Path) -> list[Image.Image]:
    """Each channel of a colour image of over 8 bits, which Pillow would cut to 8. Else empty."""
    try:
        pixels = imagecodecs.imread(file, codec=["png", "tiff"])
    except ValueError:
        return []
    if pixels.itemsize == 1 or pixels.ndim != 3:
        return []
    planes = pixels if pixels.shape[-1] > max(_MODES) else np.moveaxis(pixels, -1, 0)
    layers = [Image.fromarray(plane.astype(np.float32)) for plane in planes[: max(_MODES)]]
    tag = ExifTags.Base.Orientation
    with contextlib.suppress(OSError), Image.open(file, formats=_FORMATS) as opened:
        for layer in layers:
            layer.getexif()[tag] = opened.getexif().get(tag, 1)
    return [ImageOps.exif_transpose(layer) for layer in layers]


def _with_channels(pixels: Array, count: int) -> Array:
    """Converts between grey and colour, with or without alpha, as Pillow does for 8 bits."""
    colours = 3 if pixels.shape[-1] >= 3 else 1
    colour, alpha = pixels[..., :colours], pixels[..., colours:]
    if count == 1:
        return colour if colours == 1 else (colour @ _LUMA)[..., None]
    opaque = np.full_like(colour[..., :1], 255)
    return np.dstack([colour] * (3 // colours) + [alpha, opaque])[..., :count]
