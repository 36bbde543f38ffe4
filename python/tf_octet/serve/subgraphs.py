"""The part of a saved graph that one signature runs."""

from typing import Any

import tensorflow as tf

from tf_octet.backend.expansion import is_cache
from tf_octet.stock_graphs import all_nodes

# TensorFlow marks these as stateful, but they leave nothing behind that a later call could see.
_HARMLESS = (
    *("VarHandleOp", "VarIsInitializedOp", "ReadVariableOp", "ResourceGather", "VariableShape"),
    *("VariableV2", "HashTable", "MutableHashTable", "LookupTableFind", "LookupTableSize"),
    *("StatefulPartitionedCall", "If", "Case", "While", "Assert", "CheckNumerics", "Empty"),
    "TensorArray",
)


def part_for(signature: Any, whole: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """With only the functions that it calls."""
    ends = [info.name.partition(":")[0] for info in signature.outputs.values()]
    nodes = {node.name: node for node in whole.node}
    functions = {function.signature.name: function for function in whole.library.function}
    part = tf.compat.v1.GraphDef(versions=whole.versions)
    while ends:
        if node := nodes.pop(ends.pop(), None):
            part.node.append(node)
            part.node[-1].attr.pop("_class", None)
            ends += [name.lstrip("^").partition(":")[0] for name in node.input]
    unread = list(part.node)
    while unread:
        node = unread.pop()
        called = [f.name for a in node.attr.values() for f in (a.func, *a.list.func)]
        for function in filter(None, (functions.pop(name, None) for name in (node.op, *called))):
            part.library.function.append(function)
            unread += function.node_def
    return part


def changes_state(part: tf.compat.v1.GraphDef) -> bool:
    """Whether running it once more than was asked could change a later answer."""
    ops = {node.op for node in all_nodes(part) if not is_cache(node)}
    ops -= {function.signature.name for function in part.library.function}
    definitions = [tf.Graph().op_def_for_type(op) for op in ops if not op.startswith(_HARMLESS)]
    return any(op.is_stateful or any(arg.is_ref for arg in op.input_arg) for op in definitions)
