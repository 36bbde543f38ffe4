"""Reads a SavedModel folder, with the parts for servers that `tf.saved_model.load` skips."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_octet.frontend import paths
from tf_octet.frontend.endpoint import Serving
from tf_octet.frontend.errors import brief

EXTRAS = "assets.extra"
_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")


def folder_of(path: Path) -> Path | None:
    """The SavedModel that `path` is, or whose graph it is."""
    folder = path.parent if path.name in _GRAPHS and path.is_file() else path
    return folder if any((folder / name).is_file() for name in _GRAPHS) else None


def load(folder: Path) -> Any:
    tags = list(_meta_graph(folder).meta_info_def.tags)
    try:
        return tf.saved_model.load(paths.literal(folder), tags)
    except (LookupError, OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
        raise ValueError(f"TensorFlow cannot load {folder}: {brief(error)}") from error


def serving_of(folder: Path) -> Serving:
    usual = ("", tf.saved_model.PREDICT_METHOD_NAME)
    signatures = _meta_graph(folder).signature_def.items()
    methods = {key: s.method_name for key, s in signatures if s.method_name not in usual}
    return Serving(dict(sorted(methods.items())), extras_of(folder))


def extras_of(folder: Path) -> dict[str, bytes]:
    files = sorted(path for path in (folder / EXTRAS).rglob("*") if path.is_file())
    return {str(file.relative_to(folder / EXTRAS)): file.read_bytes() for file in files}


def _meta_graph(folder: Path) -> Any:
    """An Estimator may have saved graphs for training and evaluation too."""
    binary, text = (folder / name for name in _GRAPHS)
    try:
        if binary.is_file():
            graphs = SavedModel.FromString(binary.read_bytes()).meta_graphs
        else:
            graphs = text_format.Parse(text.read_bytes(), SavedModel()).meta_graphs
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise ValueError(f"The SavedModel in {folder} is damaged: {brief(error)}") from error
    tags = [sorted(graph.meta_info_def.tags) for graph in graphs]
    if len(graphs) != 1 and [tf.saved_model.SERVING] not in tags:
        raise ValueError(
            f"The SavedModel in {folder} has no graph tagged 'serve', only {tags}. Load one with "
            "tf.saved_model.load(path, tags), and pass that."
        )
    return graphs[0 if len(graphs) == 1 else tags.index([tf.saved_model.SERVING])]
