"""Gives the variables, tables and tensor arrays of a TensorFlow 1 graph their TensorFlow 2 form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend.errors import brief

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_TABLES = ("HashTable", "MutableHashTable", "MutableHashTableOfTensors")
RESOURCES = (*VARIABLES, *_TABLES, *(f"{name}V2" for name in _TABLES))
TENSOR_ARRAY = "TensorArrayV3"


class Resources:
    """In TensorFlow 1 an op of the graph stands for each resource. These are copies of them."""

    def __init__(self) -> None:
        self.copies: dict[str, Any] = {}

    def of(self, op: tf.Operation) -> Any:
        """What the op's readers get in its place: a handle, or for a reference the variable."""
        name = op.get_attr("shared_name").decode() or op.name
        if name not in self.copies:
            try:
                with tf.init_scope():
                    self.copies[name] = (_variable if op.type in VARIABLES else _table)(op, name)
            except tf.errors.OpError as error:
                raise ValueError(f"{op.name[-200:]!r} has no content: {brief(error)}") from error
        copy = self.copies[name]
        if op.type not in VARIABLES:
            return copy.resource_handle
        return copy.handle if op.type == "VarHandleOp" else copy


def _variable(op: tf.Operation, name: str) -> tf.Variable:
    def read() -> tf.Tensor:
        attrs = {key: value for key, value in op.node_def.attr.items() if key[0] != "_"}
        attrs["shared_name"] = tf.compat.v1.AttrValue(s=name.encode())
        [source] = _tf_private.add_op(op.type, [], attrs, "source").outputs
        if op.type == "VarHandleOp":
            return tf.raw_ops.ReadVariableOp(resource=source, dtype=op.get_attr("dtype"))
        return tf.raw_ops.DeepCopy(x=source)

    value = tf.compat.v1.wrap_function(read, [])()
    return _tf_private.plain_variable(value, shape=tf.TensorShape(op.get_attr("shape")))


def _table(op: tf.Operation, name: str) -> Any:
    types = {key: op.get_attr(key) for key in ("key_dtype", "value_dtype")}
    shape = {"value_shape": op.get_attr("value_shape")} if "OfTensors" in op.type else {}
    create = getattr(tf.raw_ops, op.type.removesuffix("V2") + "V2")
    handle = create(container=op.get_attr("container"), shared_name=name, **types, **shape)
    keys, values = tf.raw_ops.LookupTableExportV2(
        table_handle=handle, Tkeys=types["key_dtype"], Tvalues=types["value_dtype"]
    )
    order = np.argsort(keys.numpy(), kind="stable")  # A hash table's own order differs by run.
    keys, values = tf.gather(keys, order), tf.gather(values, order)
    default = tf.zeros(values.shape[1:], values.dtype)  # The ops that read it bring their own.
    if op.type.startswith("HashTable"):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    table = tf.lookup.experimental.MutableHashTable(keys.dtype, values.dtype, default)
    table.insert(keys, values)
    return table


def _updating(method: str) -> Callable[..., list[Any]]:
    def update(op: tf.Operation, variable: tf.Variable, *rest: tf.Tensor) -> list[Any]:
        sparse = tf.IndexedSlices(rest[1], rest[0]) if len(rest) == 2 else None
        getattr(variable, method)(rest[0] if sparse is None else sparse)
        return [variable]

    return update


# Each takes the old op, the variable and the other inputs.
ON_REFERENCES: dict[str, Callable[..., list[Any]]] = {
    "Assign": _updating("assign"),
    "AssignAdd": _updating("assign_add"),
    "AssignSub": _updating("assign_sub"),
    "ScatterUpdate": _updating("scatter_update"),
    "ScatterAdd": _updating("scatter_add"),
    "ScatterSub": _updating("scatter_sub"),
    "IsVariableInitialized": lambda op, variable: [tf.constant(True)],
}


class _Array(NamedTuple):
    """Stands for a tensor array's handle. Its flow becomes the list of its elements."""

    dtype: tf.DType
    element_shape: tf.TensorShape
    grows: bool

    def elements(self, more: Any = None) -> dict[str, Any]:
        shape = self.element_shape.merge_with(tf.TensorShape(more))
        sizes = -1 if shape.rank is None else [-1 if n is None else n for n in shape]
        return {"element_shape": tf.constant(sizes, tf.int32), "element_dtype": self.dtype}


def _create(op: tf.Operation, size: tf.Tensor) -> list[Any]:
    shape = tf.TensorShape(op.get_attr("element_shape"))
    array = _Array(op.get_attr("dtype"), shape, op.get_attr("dynamic_size"))
    return [array, tf.raw_ops.TensorListReserve(num_elements=size, **array.elements())]


def _write(op: tf.Operation, array: _Array, index: Any, value: Any, flow: Any) -> Any:
    return tf.raw_ops.TensorListSetItem(
        input_handle=flow, index=index, item=value, resize_if_index_out_of_bounds=array.grows
    )


def _read(op: tf.Operation, array: _Array, index: Any, flow: Any) -> Any:
    return tf.raw_ops.TensorListGetItem(input_handle=flow, index=index, **array.elements())


def _scatter(op: tf.Operation, array: _Array, indexes: Any, value: Any, flow: Any) -> Any:
    return tf.raw_ops.TensorListScatterIntoExistingList(
        input_handle=flow, tensor=value, indices=indexes
    )


def _gather(op: tf.Operation, array: _Array, indexes: Any, flow: Any) -> Any:
    elements = array.elements(op.get_attr("element_shape"))
    return tf.raw_ops.TensorListGather(input_handle=flow, indices=indexes, **elements)


def _concat(op: tf.Operation, array: _Array, flow: Any) -> Any:
    leading = tf.zeros([0], tf.int64)
    return tf.raw_ops.TensorListConcatV2(
        input_handle=flow, leading_dims=leading, element_shape=-1, element_dtype=array.dtype
    )


# Each takes the old op and the new inputs, and gives an output or a list of them.
ON_ARRAYS: dict[str, Callable[..., Any]] = {
    TENSOR_ARRAY: _create,
    "TensorArrayWriteV3": _write,
    "TensorArrayReadV3": _read,
    "TensorArrayScatterV3": _scatter,
    "TensorArrayGatherV3": _gather,
    "TensorArrayConcatV3": _concat,
    "TensorArraySizeV3": lambda op, array, flow: tf.raw_ops.TensorListLength(input_handle=flow),
    "TensorArrayCloseV3": lambda op, array: [],
}
