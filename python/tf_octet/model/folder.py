"""The saved folder: a SavedModel with one file of ours, written atomically."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_octet.backend import expansion
from tf_octet.backend.portable import make_portable
from tf_octet.frontend import paths, saved_models
from tf_octet.frontend.endpoint import Serving
from tf_octet.ops import devices

FORMAT_VERSION = 1
METADATA = Path(saved_models.EXTRAS, "tf_octet.json")
_OWN_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def write(
    path: str | os.PathLike[str],
    root: Any,
    signatures: Any,
    metadata: Any,
    serving: Serving,
    portable: bool,
) -> None:
    """Saves beside `path`, and only then puts the result in its place."""
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is not a local path. Save locally, then copy the folder.")
    target = paths.local(path).resolve()
    check_replaceable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tf_octet-", dir=target.parent) as scratch:
        fresh = Path(scratch, "new")
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with expansion.janitor_of(root) if portable else contextlib.nullcontext():
            tf.saved_model.save(root, str(fresh), dict(signatures), options)
        if portable:
            make_portable(fresh)
        _add_serving(fresh, serving)
        extras = target / METADATA.parent  # Users keep warm-up requests for serving here.
        if extras.is_dir():
            shutil.copytree(extras, fresh / METADATA.parent, dirs_exist_ok=True)
        (fresh / METADATA.parent).mkdir(exist_ok=True)
        files = sorted(p for part in ("variables", "assets") for p in (fresh / part).rglob("*"))
        fields = {
            "format_version": FORMAT_VERSION,
            "sha256": _file_checksum(fresh / "saved_model.pb"),
            "files": {str(p.relative_to(fresh)): _file_checksum(p) for p in files if p.is_file()},
            "methods": dict(serving.methods),
            **metadata,
        }
        text = json.dumps(fields | {"checksum": _fields_checksum(fields)})
        (fresh / METADATA).write_text(text, encoding="utf-8")
        _replace(target, fresh)


def _add_serving(folder: Path, serving: Serving) -> None:
    for name, content in serving.extras.items():
        file = folder / METADATA.parent / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    if serving.methods:  # TensorFlow 2 can only write the method name "predict".
        file = folder / "saved_model.pb"
        model = SavedModel.FromString(file.read_bytes())
        signatures = model.meta_graphs[0].signature_def
        for key in serving.methods.keys() & signatures.keys():
            signatures[key].method_name = serving.methods[key]
        file.write_bytes(model.SerializeToString(deterministic=True))
        (folder / "fingerprint.pb").unlink(missing_ok=True)  # It identifies the old graph.


def serving_of(path: str | os.PathLike[str], metadata: dict[str, Any]) -> Serving:
    extras = saved_models.extras_of(paths.local(path))
    del extras[METADATA.name]
    return Serving(dict(metadata.get("methods", {})), extras)


def verify(folder: Path) -> dict[str, Any]:
    """Returns the metadata, if the folder is as it was saved."""
    if not folder.exists():
        raise FileNotFoundError(f"There is no model at {folder}.")
    if not (folder / METADATA).is_file():
        raise ValueError(f"{folder} is not a model that tf-octet saved: it has no {METADATA}.")
    metadata = _read_metadata(folder)
    checksums = {"saved_model.pb": metadata.get("sha256"), **metadata.get("files", {})}
    for name, checksum in checksums.items():
        if not (folder / name).is_file():
            raise ValueError(f"The SavedModel in {folder} is damaged: {name} is missing.")
        if _file_checksum(folder / name) != checksum:
            raise ValueError(
                f"The SavedModel in {folder} is damaged: {name} has changed since it was saved."
            )
    return metadata


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """Returns the loaded SavedModel and the metadata."""
    folder = paths.local(path)
    metadata = verify(folder)
    try:
        with devices.for_weights():
            return paths.load_saved_model(folder), metadata
    except (OSError, IndexError, MemoryError, RuntimeError, tf.errors.OpError) as error:
        if has_checksums(metadata):
            raise
        # A damaged index can ask for any amount of memory.
        raise ValueError(
            f"The variables or assets folder in {folder} is damaged, or too large: {error!r}"
        ) from error


def has_checksums(metadata: dict[str, Any]) -> bool:
    """The first folders have only the graph's. Damage to one key must not pass for that."""
    return "checksum" in metadata or "files" in metadata


def check_replaceable(target: Path) -> None:
    """Only an earlier result may be replaced, so the float model and other files are safe."""
    if not target.exists():
        return
    entries = set(os.listdir(target)) if target.is_dir() else None
    if entries is None or (entries and not (target / METADATA).is_file()):
        raise FileExistsError(f"{target} exists and is not a model that tf-octet saved.")
    if foreign := sorted(entries - _OWN_ENTRIES):
        raise FileExistsError(f"Replacing {target} would delete other files in it: {foreign}.")


def _read_metadata(folder: Path) -> dict[str, Any]:
    try:
        metadata: dict[str, Any] = json.loads((folder / METADATA).read_text(encoding="utf-8"))
        version = metadata["format_version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its format version is {version!r}")
        checkable = version <= FORMAT_VERSION and has_checksums(metadata)
        if checkable and metadata.get("checksum") != _fields_checksum(metadata):
            raise ValueError("it has changed since it was saved")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{folder / METADATA} is damaged: {error!r}") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {version}, but this release of tf-octet reads up to "
            f"{FORMAT_VERSION}. Upgrade tf-octet."
        )
    return metadata


def _file_checksum(path: Path) -> str:
    """TensorFlow checks neither the graph nor assets, and takes another model's variables."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _fields_checksum(metadata: dict[str, Any]) -> str:
    fields = {name: value for name, value in metadata.items() if name != "checksum"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _replace(target: Path, fresh: Path) -> None:
    if not target.exists():
        fresh.rename(target)
        return
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and not exchange(
        _AT_FDCWD, bytes(fresh), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE
    ):
        return
    # Some file systems cannot swap two folders in one step.
    old = fresh.with_name("old")
    try:
        target.rename(old)
        fresh.rename(target)
    finally:
        if not target.exists():
            old.rename(target)
