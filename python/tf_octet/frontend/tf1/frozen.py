"""Frozen graphs: a `GraphDef` whose weights are constants."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from tf_octet.frontend.endpoint import Source, trace
from tf_octet.frontend.errors import brief
from tf_octet.frontend.interface import CALL, Key
from tf_octet.frontend.tf1.pruned import from_pruned
from tf_octet.frontend.tf1.state import VARIABLES
from tf_octet.frontend.tf1.structure import in_order

SUFFIXES = (".pb", ".pbtxt")
_FEEDS = ("Placeholder", "PlaceholderV2", "IteratorGetNext", "QueueDequeueManyV2")
_TABLE_FILLERS = ("InitializeTable", "LookupTableImport")
# These are left unread in a graph without being its results.
_LOOSE_ENDS = ("Switch", "Exit", "Shape")
_MOST_OUTPUTS, _MOST_NAMED = 16, 5


def read(path: Path) -> tf.compat.v1.GraphDef:
    graph = tf.compat.v1.GraphDef()
    try:
        if path.suffix.lower() == ".pbtxt":
            text_format.Parse(path.read_bytes(), graph)
        else:
            graph.ParseFromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not a frozen graph (a GraphDef): {brief(error)}") from error
    if not graph.node:
        raise ValueError(f"{path} is not a frozen graph: as a GraphDef it has no nodes.")
    return graph


def open_graph(definition: Any, data: Any, inputs: Any, outputs: Any) -> tuple[Source, Any]:
    """`inputs` and `outputs` are a name, a list of names, or a dict of them under new names."""
    whole = _import(definition)
    graph = whole.graph
    feeds = None if inputs is None else _tensors(graph, inputs, "inputs")
    fetches = _results(graph, feeds) if outputs is None else _tensors(graph, outputs, "outputs")
    feeds = _checked_feeds(fetches, feeds)
    fillers = [op for op in graph.get_operations() if op.type.startswith(_TABLE_FILLERS)]
    try:
        if fillers:
            whole.prune([], fillers)()
    except (tf.errors.OpError, ValueError) as error:
        raise ValueError(f"The frozen graph's tables cannot be filled: {brief(error)}") from error

    function = whole.prune(list(feeds.values()), fetches)
    named, data = from_pruned(function, data, list(feeds))
    single = isinstance(outputs, str) or (outputs is None and len(fetches) == 1)

    def call(*values: tf.Tensor) -> Any:
        results = function(*values)
        ordered = [results[name] for name in fetches]
        return ordered[0] if single else ordered if isinstance(outputs, list | tuple) else results

    signature = Key("serving_default", is_signature=True)
    return Source(whole, {CALL: trace(call, named.interface.parameters), signature: named}), data


def _import(definition: Any) -> Any:
    """Drops the trainer's devices, and keeps this graph's tables apart from any other's."""
    clean, suffix = tf.compat.v1.GraphDef(), uuid.uuid4().hex
    clean.CopyFrom(definition)
    for node in clean.node:
        node.device = ""
        node.attr.pop("_class", None)
        if node.op in ("HashTable", "HashTableV2") or node.op.startswith("Mutable"):
            name = node.attr["shared_name"].s.decode() or node.name
            node.attr["shared_name"].s = f"{name}_{suffix}".encode()
    try:
        return tf.compat.v1.wrap_function(lambda: tf.import_graph_def(clean, name=""), [])
    except (tf.errors.OpError, ValueError, NotImplementedError) as error:
        raise ValueError(f"TensorFlow cannot load the frozen graph: {brief(error)}") from error


def _tensors(graph: tf.Graph, names: Any, what: str) -> dict[str, tf.Tensor]:
    listed = [names] if isinstance(names, str) else names
    pairs = listed.items() if isinstance(listed, Mapping) else ((None, name) for name in listed)
    found = {}
    for key, name in pairs:
        try:
            tensor = graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        except (KeyError, TypeError, ValueError):
            known = _results(graph, None, True) if what == "outputs" else _by_name(_feeds(graph))
            raise ValueError(
                f"{what} names {name!r}, but the frozen graph has no such tensor. Its {what} seem "
                f"to be {_listed(known)}."
            ) from None
        found[key or _short(tensor)] = tensor
    if not found:
        raise ValueError(f"{what} names no tensor of the frozen graph.")
    return found


def _feeds(graph: tf.Graph) -> list[tf.Tensor]:
    return [t for op in graph.get_operations() if op.type in _FEEDS for t in op.outputs]


def _readers(tensors: Iterable[tf.Tensor]) -> list[tf.Operation]:
    return [op for tensor in tensors for op in tensor.consumers()]


def _results(
    graph: tf.Graph, feeds: Mapping[str, tf.Tensor] | None, any_number: bool = False
) -> dict[str, tf.Tensor]:
    """What follows from the inputs, and is read by nothing."""
    inputs = _feeds(graph) if feeds is None else feeds.values()
    reached = set(in_order(_readers(inputs), lambda op: _readers(op.outputs)))
    awaited = {other for op in graph.get_operations() for other in op.control_inputs}
    ends = [
        op
        for op in graph.get_operations()
        if op in reached and op not in awaited and not any(t.consumers() for t in op.outputs)
    ]
    results = _by_name(
        tensor
        for op in ends
        if op.type not in _LOOSE_ENDS and not _is_pivot(op) and not op.type.endswith("Summary")
        for tensor in op.outputs[: 1 if "BatchNorm" in op.type else None]
    )
    if not (any_number or 0 < len(results) <= _MOST_OUTPUTS):
        raise ValueError(
            f"The frozen graph's outputs cannot be told from it: it ends in {_listed(results)}. "
            "Name them with outputs=[...]."
        )
    return results


def _is_pivot(op: tf.Operation) -> bool:
    return bool(op.type == "Identity" and op.inputs[0].op.type == "Switch")


def _checked_feeds(
    fetches: Mapping[str, tf.Tensor], feeds: dict[str, tf.Tensor] | None
) -> dict[str, tf.Tensor]:
    """Without `feeds`, finds those that `fetches` need, in the graph's order."""
    given = {tensor.name for tensor in (feeds or {}).values()}
    needed, seen = set(), set()
    waiting: list[Any] = list(fetches.values())
    while waiting:
        item = waiting.pop()
        op = item if isinstance(item, tf.Operation) else item.op
        if op.type in _FEEDS:
            needed.add(item.name)
        elif item.name not in given and op not in seen:
            seen.add(op)
            waiting += [*op.inputs, *op.control_inputs]
    if variables := sorted(op.name for op in seen if op.type in VARIABLES):
        raise ValueError(
            f"The graph is not frozen: it lacks the values of {_listed(variables)}. Freeze it with "
            "its checkpoint, or pass a SavedModel."
        )
    graph = next(iter(fetches.values())).graph
    missing = _by_name(t for t in _feeds(graph) if t.name in needed - given)
    if feeds is not None and missing:
        raise ValueError(
            f"The frozen graph's outputs also need {_listed(missing)}. Add that to inputs."
        )
    if not (feeds or missing):
        raise ValueError("The frozen graph has no placeholder. Name its inputs with inputs=[...].")
    return feeds or missing


def _by_name(tensors: Iterable[tf.Tensor]) -> dict[str, tf.Tensor]:
    return {_short(tensor): tensor for tensor in tensors}


def _short(tensor: tf.Tensor) -> str:
    return str(tensor.name).removesuffix(":0").replace(":", "_")


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name[-70:]) for name in names]
    rest = f" and {len(shown) - _MOST_NAMED} more" if len(shown) > _MOST_NAMED else ""
    return ", ".join(shown[:_MOST_NAMED]) + rest or "nothing"
