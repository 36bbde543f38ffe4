"""The `--data` option: NumPy files, TFRecord files and folders of images."""

import argparse
import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from _tf_octet_main.messages import note
from tf_octet.cli import models, records
from tf_octet.cli.images import NORMALIZATIONS, ImageReader, Normalization
from tf_octet.cli.models import Model
from tf_octet.frontend.data import batches

_DEFAULT_SIZE = (224,)


def open_with_data(path: Path, args: argparse.Namespace, limit: int) -> tuple[Model, Any]:
    """Returns the model at `path`, and data for it in a form that `batches` takes."""
    holds_records = args.data is not None and records.is_file_of_records(args.data)
    if args.data is not None and not args.data.is_dir() and not holds_records:
        data = _read_arrays(args)
        model = models.open_given(path, args, data)
        _check_one_array(model, data, args.data)
        return model, data
    size = args.size or _DEFAULT_SIZE
    model = models.open_given(path, args, np.broadcast_to(np.float32(0), (1, size[0], size[-1], 3)))
    if holds_records:
        specs = model.interface.flat_specs
        return model, records.read(args.data, specs, args.key, lambda: _image_reader(model, args))
    return model, args.data and _image_reader(model, args).read_folder(args.data, limit)


def _read_arrays(args: argparse.Namespace) -> Any:
    file = args.data
    if not file.exists():
        raise FileNotFoundError(f"There is no data at {file}.")
    for option in ("size", "stretch", "normalize", "mean", "std"):
        if getattr(args, option):
            raise ValueError(f"--{option} is for folders of images, but {file} is used as it is.")
    try:
        loaded = np.load(file, mmap_mode="r")
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(
            f"{file} is not a folder of images, a TFRecord file, or a whole "
            ".npy or .npz file of plain arrays."
        ) from None
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        if args.key is not None and args.key not in loaded:
            raise ValueError(f"{file} has no array {args.key!r}, only {loaded.files}.")
        if args.key is not None:
            return loaded[args.key]
        # np.savez numbers the arrays that it is given by position.
        numbered = [f"arr_{index}" for index in range(len(loaded))]
        if set(loaded) == set(numbered):
            return tuple(loaded[name] for name in numbered)
        return dict(loaded)


def _check_one_array(model: Model, data: Any, file: Path) -> None:
    """Files such as mnist.npz hold several sets, and only the user knows which is meant."""
    if isinstance(data, dict) and len(model.interface.flat_specs) == 1:
        try:
            next(batches(data, model.interface.keyed_specs, 1))
        except ValueError as error:
            hint = f" Choose one array of {file} with --key." if len(data) > 1 else ""
            raise ValueError(f"{error}{hint}") from None


def _image_reader(model: Model, args: argparse.Namespace) -> ImageReader:
    specs = model.interface.flat_specs
    if len(specs) != 1:
        raise ValueError(
            f"Images fill one input, but the model has {len(specs)}. Use an .npz file."
        )
    if args.size and len(args.size) > 2:
        raise ValueError("The --size of images is one number, or height and width as in 480x640.")
    return ImageReader(specs[0], args.size, args.stretch, _normalization(args))


def _normalization(args: argparse.Namespace) -> Normalization:
    given = {name: getattr(args, name) for name in ("mean", "std") if getattr(args, name)}
    if not (given or args.normalize):
        note("pixels are passed as 0 to 255. If the model expects otherwise, use --normalize.")
    if args.std and 0 in args.std:
        raise ValueError("--std cannot be 0.")
    if args.mean and args.std and max(*args.mean, *args.std) < 1:
        raise ValueError("--mean and --std apply to values from 0 to 255: multiply them by 255.")
    return dataclasses.replace(NORMALIZATIONS[args.normalize or "none"], **given)
