"""Turns variables that nothing writes into constants, and copies the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ir import execute
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Node, Tensor, as_array
from tf_octet.ir.importer import import_function
from tf_octet.ir.stock import Stock, is_op

READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")
MUTABLE_TABLES = (tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable)


def freeze(graphs: Sequence[Graph]) -> tuple[list[Graph], list[Any]]:
    """Returns the frozen graphs of one model, and the variables, tables and assets they still need.

    Variables and mutable tables are copies, so that nothing couples the two models.
    """
    uses: list[tuple[Node | None, Tensor]] = [
        (node, t) for g in graphs for node in g.all_nodes() for t in node.inputs
    ]
    uses += [(None, tensor) for g in graphs for each in g.all_graphs() for tensor in each.outputs]
    captures = [(node, tensor) for node, tensor in uses if tensor.capture is not None]
    for _, tensor in captures:
        if tensor.dtype not in (tf.resource, tf.variant, tf.string) and tensor.value is None:
            tensor.value, tensor.capture = as_array(tensor.capture), None
    live = {t: None for n, t in captures if t.capture is not None and not is_op(n, *READS)}
    contents: dict[Tensor, Tensor] = {}

    def read(node: Stock, editor: Editor) -> Sequence[Tensor] | None:
        if node.op not in READS or node.inputs[0].capture is None or node.inputs[0] in live:
            return None
        handle = node.inputs[0]
        if handle not in contents:
            value = tf.raw_ops.ReadVariableOp(resource=handle.capture, dtype=node.output.dtype)
            contents[handle] = Tensor(node.name, value.dtype, tuple(value.shape), as_array(value))
        return read_from(contents[handle], node, editor)

    frozen = [graph.everywhere(lambda each: rewrite(each, Stock, read)) for graph in graphs]
    return frozen, _adopt(list(live))


def read_from(content: Tensor, node: Stock, editor: Editor) -> list[Tensor]:
    """What one of the `READS` gives, if its variable holds `content`."""
    if node.op == "ReadVariableOp":
        return [content]
    gather = tf.gather if node.op == "ResourceGather" else tf.gather_nd
    batch_dims = node.attr("batch_dims", 0)
    return editor.trace(
        node, lambda x, i: gather(x, i, batch_dims=batch_dims), content, node.inputs[1]
    )


def _unshared(content: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """A dense table exports and imports its own buffers, and then writes to them."""
    return [tf.raw_ops.DeepCopy(x=part) for part in content]


def export_table(handle: tf.Tensor, keys: tf.DType, values: tf.DType) -> list[tf.Tensor]:
    return _unshared(
        tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
    )


def fill_table(handle: tf.Tensor, content: Sequence[tf.Tensor]) -> None:
    keys, values = _unshared(content)
    tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)


def _adopt(captures: list[Tensor]) -> list[Any]:
    owners = _tf_private.owners([tensor.capture for tensor in captures])
    resources = []
    for tensor in captures:
        owner = owners.get(id(tensor.capture))
        if isinstance(owner, tf.Variable):
            owner = _tf_private.plain_variable(owner.read_value(), shape=owner.shape)
            tensor.capture = owner.handle
        elif (table := _empty_table_like(owner)) is not None:
            content = export_table(tensor.capture, table.key_dtype, table.value_dtype)
            owner, tensor.capture = table, table.resource_handle
            fill_table(tensor.capture, content)
        if owner is not None:
            resources.append(owner)
    return resources


def _empty_table_like(owner: Any) -> Any:
    """None unless `owner` is a mutable table. A loaded one is known only by the op that made it."""
    if isinstance(owner, MUTABLE_TABLES):
        return _tf_private.empty_like(owner)
    creator = _tf_private.restored_creator(owner)
    node = import_function(creator, {}).nodes[-1] if creator is not None else None
    if not isinstance(node, Stock) or "Mutable" not in node.op:
        return None
    # The ops that read a table bring their own default value.
    default = tf.zeros(node.attr("value_shape", []), node.attr("value_dtype"))
    settings = node.attr("key_dtype"), default.dtype, default
    if "Dense" in node.op:  # Its inputs are the keys that mark empty and deleted buckets.
        keys = [np.asarray(execute.known_value(key)) for key in node.inputs]
        return tf.lookup.experimental.DenseHashTable(*settings, *keys)
    return tf.lookup.experimental.MutableHashTable(*settings)
