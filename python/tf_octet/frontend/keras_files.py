"""Reads Keras's model files, always in safe mode.

A file of Keras 2 is read by Keras 2. Keras 3 refuses many of them, and gives others different
numbers: its `hard_sigmoid` is another function.
"""

from __future__ import annotations

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras

from tf_octet.frontend.errors import brief

_MISSING = re.compile(
    r"(?:Could not (?:locate|deserialize) \w+|(?:Unknown|Could not interpret) [\w ]+:) '?([\w.>]+)"
)


def holds_model(path: Path) -> bool:
    """A folder is a `.keras` file that was saved or unpacked without its zip."""
    return path.suffix.lower() in (".keras", ".h5", ".hdf5") or (path / "config.json").is_file()


def load(path: Path) -> Any:
    version, config = _header(path)
    library: Any = keras
    if version.startswith(("1.", "2.")):
        if _has_lambda(config):
            raise ValueError(_lambda_refusal(path, "tf_keras"))
        try:
            import tf_keras  # Slow to import, and rarely needed.
        except ModuleNotFoundError as error:
            raise ValueError(
                f"{path} is a Keras 2 file, which needs `pip install --no-deps tf_keras`."
            ) from error
        library = tf_keras
    try:
        custom = keras.saving.get_custom_objects()
        return library.models.load_model(path, custom, compile=False, safe_mode=True)
    except Exception as error:  # Keras lets through whatever a layer's constructor raises.
        raise ValueError(_refusal(path, config, error, library.__name__)) from error


def _refusal(path: Path, config: Any, error: Exception, library: str) -> str:
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if missing := [name for cause in causes for name in _MISSING.findall(str(cause))]:
        if missing[-1] == "function":  # Keras 2 names the kind.
            missing += re.findall(
                r'"class_name": "function", "config": "(\w+)"', json.dumps(config)
            )[:1]
        return (
            f"{path} needs the custom object {missing[-1].rstrip('.')!r}, which this process does "
            f"not have. Load it with {library}.models.load_model(path, custom_objects=...) and "
            "pass the model, or give the command line --import MODULE."
        )
    if _has_lambda(config):
        return _lambda_refusal(path, library)
    return f"Keras cannot load {path}: {brief(causes[-1])}"


def _lambda_refusal(path: Path, library: str) -> str:
    return (
        f"{path} has a Lambda layer, and loading it would run code from the file. If you trust "
        f"it, load it with {library}.models.load_model and pass the model instead of the path."
    )


def _header(path: Path) -> tuple[str, Any]:
    """The version of Keras that wrote the file, and the model's configuration."""
    try:
        if path.is_dir():
            version = json.loads((path / "metadata.json").read_bytes())["keras_version"]
            config = (path / "config.json").read_bytes()
        elif h5py.is_hdf5(path):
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
