"""Reads the benchmark's photos as model inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Floats = NDArray[np.float32]

# The usual ImageNet recipe crops 224 pixels out of 256.
_CROP_SHARE = 0.875


@dataclass(frozen=True)
class Preprocessing:
    """A centre crop of `size` pixels, then `(pixel - mean) / std` on values from 0 to 255."""

    size: int = 224
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)

    def load(self, files: Sequence[Path]) -> Floats:
        images = np.stack([self._crop(file) for file in files]).astype(np.float32)
        images -= np.array(self.mean, np.float32)
        images /= np.array(self.std, np.float32)
        return images

    def _crop(self, file: Path) -> NDArray[np.uint8]:
        side = round(self.size / _CROP_SHARE)
        with Image.open(file) as image:
            scaled = ImageOps.cover(image.convert("RGB"), (side, side))
        left, top = (scaled.width - self.size) // 2, (scaled.height - self.size) // 2
        return np.asarray(scaled.crop((left, top, left + self.size, top + self.size)))


def list_photos(folder: Path, count: int) -> list[Path]:
    """Up to `count` photos of `folder`, spread evenly over their sorted names."""
    files = sorted(f for f in folder.glob("*") if f.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not files:
        raise SystemExit(f"error: {folder} holds no JPEG or PNG photos.")
    count = min(count, len(files))
    return [files[index * len(files) // count] for index in range(count)]
