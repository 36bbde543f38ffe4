"""Reads Keras's model files, always in safe mode.

A file of Keras 2 is read by Keras 2. Keras 3 refuses many of them, and gives others different
numbers: its `hard_sigmoid` is another function.
"""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras


def load(path: Path) -> Any:
    version, config = _header(path)
    if not version.startswith(("1.", "2.")):
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    if _has_lambda(config):
        raise ValueError(
            f"{path} has a Lambda layer, and loading it would run code from the file. If you trust "
            "it, load it with tf_keras.models.load_model and pass the model instead of the path."
        )
    import tf_keras  # Slow to import, and rarely needed.

    return tf_keras.models.load_model(path, compile=False, safe_mode=True)


def _header(path: Path) -> tuple[str, Any]:
    """The version of Keras that wrote the file, and the model's configuration."""
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                version, config = file.attrs["keras_version"], file.attrs["model_config"]
        else:
            with zipfile.ZipFile(path) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
                config = archive.read("config.json")
        return version.decode() if isinstance(version, bytes) else version, json.loads(config)
    except (KeyError, OSError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or holds weights without a model: {error}") from error


def _has_lambda(config: Any) -> bool:
    if isinstance(config, dict):
        # These keys mark a function that was saved as bytecode or as a name to import.
        has_code = any(key in config for key in ("function_type", "output_shape_type"))
        is_lambda = config.get("class_name") in ("Lambda", "__lambda__")
        return is_lambda or has_code or _has_lambda(list(config.values()))
    return isinstance(config, list) and any(map(_has_lambda, config))
