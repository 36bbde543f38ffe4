"""Paths as users write them."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf


def local(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))


def literal(folder: Path) -> str:
    """A name for a SavedModel folder. TensorFlow would read the variables' path as a pattern."""
    name = str(folder.resolve())
    if set(name).isdisjoint("[]*?\\"):
        return name
    # The link has to last, since models that are made from this one refer to its assets.
    scratch = tempfile.mkdtemp(prefix="tf_octet-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    os.symlink(name, link := os.path.join(scratch, "model"))
    return link


def load_saved_model(folder: Path) -> Any:
    return tf.saved_model.load(literal(folder))
