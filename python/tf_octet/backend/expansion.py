"""A portable model's float32 weights, which it makes from the int8 ones once and then keeps.

They are kept in variables that no object owns, so no checkpoint holds them. A session frees them
when it closes. `tf.saved_model.load` gives them names of their own, and a janitor frees those.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_octet.ir import blocks
from tf_octet.ir.scheme import BLOCK_CODES

_JANITOR = "octet_janitor"
_STORE = "tf_octet_keep_weights"


class _Janitor(tf.saved_model.experimental.TrackableResource):
    def _create_resource(self) -> tf.Tensor:
        return _handle(_JANITOR)

    def _initialize(self) -> None:
        pass

    def _destroy_resource(self) -> None:
        pass


def has_janitor(root: Any) -> bool:
    return hasattr(root, _JANITOR)


@contextlib.contextmanager
def janitor_of(root: Any) -> Iterator[None]:
    """For the time of a save. `free_on_unload` then gives the saved janitor its work."""
    with contextlib.ExitStack() as undo:
        if not has_janitor(root):
            setattr(root, _JANITOR, _Janitor())
            undo.callback(delattr, root, _JANITOR)
        yield


def expanded(weights: tf.Tensor, scale: tf.Tensor, bits: int | None) -> tf.Tensor:
    """4-bit weights come out with their depth filled up to whole blocks."""
    if bits == BLOCK_CODES.bits:
        values = tf.transpose(blocks.unpack(weights, tf.shape(weights)[1] * blocks.INPUTS))
    else:
        values = tf.cast(weights, tf.float32)
    scaled = tf.reshape(values, (-1, tf.size(scale))) * tf.reshape(scale, [-1])
    return tf.reshape(scaled, tf.shape(values))


def kept(name: str, make: Callable[[], tf.Tensor]) -> tf.Tensor:
    handle = _handle(name)

    def store() -> tf.Tensor:
        value = make()
        tf.raw_ops.AssignVariableOp(resource=handle, value=value, name=_STORE)
        return value

    def read() -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

    return tf.cond(tf.raw_ops.VarIsInitializedOp(resource=handle), read, store)


def is_cache(node: Any) -> bool:
    """Whether it is the write of `kept`, which changes no result."""
    return bool(node.op == "AssignVariableOp" and node.name.endswith(_STORE))


class Origins:
    """Names what a function computes from constants and variables alone. `salt` is the model's."""

    def __init__(self, salt: bytes, nodes: Mapping[str, Any]) -> None:
        self._salt, self._nodes = salt, nodes

    def name(self, *tensors: str) -> str | None:
        keys = list(map(self._key, tensors))
        digest = hashlib.sha256(self._salt + repr(keys).encode()).hexdigest()
        return None if None in keys else f"tf_octet_weights_{digest[:32]}"

    def _key(self, tensor: str) -> Any:
        name, _, slot = tensor.partition(":")
        node = self._nodes.get(name)
        if node is None:
            return None
        if node.op == "ReadVariableOp":
            return node.input[0]
        if node.op == "Const":
            return node.attr["value"].SerializeToString(deterministic=True)
        if node.op not in ("Identity", "Reshape", "Transpose"):
            return None
        inner = self.name(*(each for each in node.input if not each.startswith("^")))
        return inner and (node.op, slot, inner)


def free_on_unload(meta_graph: Any, names: Iterable[str]) -> None:
    def child(parent: Any, name: str) -> Any:
        found = [c.node_id for c in parent.children if c.local_name == name] if parent else []
        return objects[found[0]] if found else None

    objects = meta_graph.object_graph_def.nodes
    destroy = child(child(objects[0], _JANITOR), "_destroy_resource")
    for function in meta_graph.graph_def.library.function:
        if not destroy or function.signature.name not in destroy.function.concrete_functions:
            continue
        function.signature.is_stateful = True
        for name in names:
            handle = function.node_def.add(name=name, op="VarHandleOp")
            handle.attr["shared_name"].s = name.encode()
            handle.attr["dtype"].type = tf.float32.as_datatype_enum
            handle.attr["shape"].shape.unknown_rank = True
            free = f"free_{name}"
            function.node_def.add(name=free, op="DestroyResourceOp", input=[f"{name}:resource:0"])
            function.signature.control_output.append(free)
            function.control_ret[free] = free


def _handle(name: str) -> tf.Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=name)
