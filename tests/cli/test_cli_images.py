"""Folders of images, as people really keep them."""

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from tf_octet.cli.images import NORMALIZATIONS, ImageReader

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
RGB = np.stack([GREY, GREY // 2, 255 - GREY], -1)


def read(folder, shape=(None, None, None, 3), size=None, stretch=False, normalize="none", limit=99):
    reader = ImageReader(tf.TensorSpec(shape), size, stretch, NORMALIZATIONS[normalize])
    return list(reader.read_folder(folder, limit))


def rotated_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to view.
    return exif


@pytest.mark.parametrize(
    ("name", "pixels", "options", "expected"),
    [
        ("cats [2024]/né/IMG 1.PNG", RGB, {}, RGB),
        ("no_extension", RGB, {"format": "PNG"}, RGB),
        ("a.bmp", RGB, {}, RGB),
        ("a.webp", RGB, {"lossless": True}, RGB),
        ("alpha.png", np.dstack([RGB, GREY]), {}, RGB),
        ("grey.png", GREY, {}, np.dstack([GREY] * 3)),
        ("grey16.png", GREY.astype(np.uint16) * 257, {}, np.dstack([GREY * 257.0] * 3)),
        ("float.tiff", GREY / np.float32(-64), {}, np.dstack([GREY / -64.0] * 3)),
        ("turned.png", np.rot90(RGB), {"exif": rotated_exif()}, RGB),
    ],
)
def test_files_give_their_pixels_upright(tmp_path, name, pixels, options, expected):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(tmp_path / name, **options)
    np.testing.assert_array_equal(read(tmp_path), [[expected]])


DEEP = RGB.astype(np.uint16) * 251
TURNED = [(0x0112, "H", 1, 6, True)]


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (DEEP, {}, DEEP),
        (RGB / np.float32(-64), {"compression": "lzw"}, RGB / -64.0),
        (np.moveaxis(DEEP, -1, 0), {"planarconfig": "separate"}, DEEP),
        (np.rot90(DEEP), {"extratags": TURNED}, DEEP),
        (np.dstack([DEEP, GREY]), {}, DEEP),
    ],
)
def test_deep_colour_tiffs_keep_their_values(tmp_path, pixels, options, expected):
    tifffile.imwrite(tmp_path / "a [1].tif", pixels, photometric="rgb", **options)
    np.testing.assert_array_equal(read(tmp_path), [[expected]])


def test_a_deep_png_gets_the_models_channels(tmp_path):
    (tmp_path / "a").write_bytes(imagecodecs.png_encode(np.dstack([DEEP, GREY])))
    np.testing.assert_array_equal(read(tmp_path, (1, 6, 6, 3)), [[DEEP[:, 1:7]]])
    np.testing.assert_array_equal(read(tmp_path, (1, 6, 8, 4)), [[np.dstack([DEEP, GREY])]])
    np.testing.assert_allclose(read(tmp_path, (1, 6, 8)), [[DEEP @ [0.299, 0.587, 0.114]]], 1e-6)


def test_stray_files_are_skipped_and_counted(tmp_path, capsys):
    (tmp_path / "labels.csv").write_text("a,b")
    with pytest.raises(ValueError, match="no readable image"):
        read(tmp_path)
    for name in ("good.png", ".thumbnail.png"):
        Image.fromarray(RGB).save(tmp_path / name)
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:60])
    assert len(read(tmp_path)) == 1
    assert "skipped 2 file(s)" in capsys.readouterr().err


def test_a_limit_draws_from_all_subfolders(tmp_path):
    for index in range(40):
        (tmp_path / str(index // 20)).mkdir(exist_ok=True)
        Image.new("L", (1, 1), index // 20).save(tmp_path / str(index // 20) / f"{index}.png")
    images = read(tmp_path, limit=10)
    assert len(images) == 10
    assert np.unique(images).tolist() == [0, 1]


def test_size_layout_and_normalization_follow_the_model(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path, (1, 6, 6, 3)), [[RGB[:, 1:7]]])
    np.testing.assert_array_equal(read(tmp_path, (1, 3, 6, 8)), [[RGB.transpose(2, 0, 1)]])
    grey = np.asarray(Image.fromarray(RGB).convert("L"))
    np.testing.assert_array_equal(read(tmp_path, (None, 6, 8)), [[grey]])
    assert read(tmp_path, size=(5, 9), stretch=True)[0].shape == (1, 5, 9, 3)
    np.testing.assert_allclose(read(tmp_path, normalize="signed"), [[RGB / 127.5 - 1]], atol=1e-6)
    caffe = RGB[..., ::-1] - [103.939, 116.779, 123.68]
    np.testing.assert_allclose(read(tmp_path, normalize="caffe"), [[caffe]], atol=1e-4)
    with pytest.raises(ValueError, match="not an image's"):
        read(tmp_path, (None, 10))
    with pytest.raises(ValueError, match="1 channel"):
        read(tmp_path, (None, 6, 8, 1), normalize="imagenet")
