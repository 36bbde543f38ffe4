"""Makes graphs run again that hold the stock ops which TensorFlow no longer computes."""

import itertools
import os
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

_REPLACEMENTS = {name: f"Octet{name}" for name in ("QuantizedConv2DAndRelu", "QuantizedReluX")}
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


def replace_stock_ops(
    source: tf.compat.v1.GraphDef | str | os.PathLike[str],
    destination: str | os.PathLike[str] | None = None,
) -> tf.compat.v1.GraphDef | None:
    """Rewrites the stock QuantizedReluX and QuantizedConv2DAndRelu to tf-octet's.

    The source is never changed. If it has neither op, a warning says so.

    Args:
        source: A `GraphDef`, a file that holds one (text if it ends in .pbtxt), or a SavedModel
            folder.
        destination: Where the rewritten file or folder goes. It must not exist. Not used with a
            `GraphDef` object.

    Returns:
        The rewritten copy of a `GraphDef` object, or None when the result went to `destination`.
    """
    if isinstance(source, tf.compat.v1.GraphDef):
        if destination is not None:
            raise ValueError("a GraphDef is returned, not written: leave out `destination`")
        graph = tf.compat.v1.GraphDef()
        graph.CopyFrom(source)
        _rewrite([graph])
        return graph
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source must be a GraphDef or a path, not {type(source).__name__}")
    if destination is None:
        raise ValueError(f"`destination` must say where the rewritten copy of {source} goes")
    source, destination = Path(source), Path(destination)
    if destination.exists():
        raise FileExistsError(f"{destination} already exists")
    if source.is_dir():
        _rewrite_saved_model(source, destination)
    elif source.name in _SAVED_MODEL_FILES:
        raise ValueError(f"{source} is part of a SavedModel: pass its folder")
    else:
        graph = _read(source, tf.compat.v1.GraphDef())
        _rewrite([graph])
        _write(destination, graph)
    return None


def all_nodes(graph: tf.compat.v1.GraphDef) -> Iterable[tf.compat.v1.NodeDef]:
    """Those of the graph and of its functions."""
    return itertools.chain(graph.node, *(function.node_def for function in graph.library.function))


def _rewrite_saved_model(source: Path, destination: Path) -> None:
    name = next((name for name in _SAVED_MODEL_FILES if (source / name).exists()), None)
    if name is None:
        raise FileNotFoundError(f"{source} is not a SavedModel: it has no saved_model.pb")
    if destination.resolve().is_relative_to(source.resolve()):
        raise ValueError(f"{destination} must not lie inside {source}")
    model = _read(source / name, SavedModel())
    _rewrite(meta_graph.graph_def for meta_graph in model.meta_graphs)
    for meta_graph in model.meta_graphs:
        for op in meta_graph.meta_info_def.stripped_op_list.op:
            op.name = _REPLACEMENTS.get(op.name, op.name)

    def left_out(folder: str, _: list[str]) -> list[str]:
        # The fingerprint identifies the old graph, and loading does not need one.
        return ["fingerprint.pb", *_SAVED_MODEL_FILES] if Path(folder) == source else []

    destination.mkdir(parents=True)
    _write(destination / name, model)  # First: copying also takes over a read-only folder's mode.
    shutil.copytree(source, destination, ignore=left_out, dirs_exist_ok=True)


def _rewrite(graphs: Iterable[tf.compat.v1.GraphDef]) -> None:
    """Both ops have the signatures of the stock ones, so only their names change."""
    found = False
    for graph in graphs:
        for node in all_nodes(graph):
            if node.op in _REPLACEMENTS:
                node.op = _REPLACEMENTS[node.op]
                node.attr.pop("_kernel", None)  # It would ask for one of oneDNN's kernels.
                found = True
    if not found:
        warnings.warn(f"found no stock {' or '.join(_REPLACEMENTS)} to replace", stacklevel=3)


def _read(path: Path, proto: Any) -> Any:
    try:
        if path.suffix == ".pbtxt":
            return text_format.Parse(path.read_text(encoding="utf-8-sig"), proto)
        return proto.FromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} does not hold a {type(proto).__name__}: {error}") from error


def _write(path: Path, proto: Any) -> None:
    tf.io.write_graph(proto, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
