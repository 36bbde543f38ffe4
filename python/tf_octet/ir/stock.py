"""An op of TensorFlow, or of another plugin, carried through the conversion as it is."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ir.graph import Node, Tensor

AttrValue: TypeAlias = tf.compat.v1.AttrValue

LINEAR_OPS = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg"})
_NONLINEAR_OPS = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil ClipByValue Cos Cosh DivNoNan Elu Equal Erf Erfc
    Exp Expm1 Floor Greater GreaterEqual LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot
    LogicalOr Maximum Minimum NotEqual OnesLike Pow Reciprocal Relu Relu6 Rint Round Rsqrt SelectV2
    Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square SquaredDifference Tan Tanh ZerosLike
"""
ELEMENTWISE = LINEAR_OPS.union(_NONLINEAR_OPS.split())
_JUMPS = """
    Ceil DivNoNan Equal Floor Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual NotEqual Rint
    Round Select SelectV2 Sign
"""
# Ops that grow without bound near some value, and the input at which they do.
POLES = {"Atanh": 0, "Log": 0, "Log1p": 0, "RealDiv": 1, "Reciprocal": 0, "Rsqrt": 0, "Tan": 0}
_PARTIAL = ("Acos", "Acosh", "Asin", "Atanh", "Log", "Log1p", "Pow", "Rsqrt", "Sqrt")
SPLITS = ("Split", "SplitV", "Unpack")
WHOLE_AXIS = slice(None, None, 1)
BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")

# TensorFlow marks these as stateful, but they can be dropped when nothing reads their result.
_READS = frozenset({"ReadVariableOp", "ResourceGather", "VariableShape", "LookupTableFindV2"})


@dataclasses.dataclass(eq=False, kw_only=True)
class Stock(Node):
    """A TensorFlow op.

    Attributes:
        op: The op's type.
        attrs: Its attributes, defaults included.
        pure: Whether its outputs depend on its inputs alone.
        functions: The functions that its attributes name, such as that of a compiled call.
    """

    op: str
    attrs: dict[str, AttrValue] = dataclasses.field(repr=False)
    pure: bool = True
    functions: tuple[Any, ...] = dataclasses.field(default=(), repr=False)

    @property
    def kind(self) -> str:
        return self.op

    @property
    def stateful(self) -> bool:
        return not self.pure and self.op not in _READS

    def unrounded_inputs(self) -> list[Tensor]:
        if has_jump(self):
            return self.inputs
        return [self.inputs[POLES[self.op]]] if self.op in POLES else []

    def bounded_inputs(self) -> list[Tensor]:
        return self.inputs[:1] if self.op in _PARTIAL else []

    def fingerprint(self) -> Hashable:
        # A reshape's target can differ by the batch size alone.
        operands = self.inputs[:1] if self.op == "Reshape" else self.inputs
        attrs = sorted((k, v.SerializeToString(deterministic=True)) for k, v in self.attrs.items())
        return self.op, tuple(attrs), tuple(t.value is not None and t.digest for t in operands)

    def attr(self, name: str, default: Any = None) -> Any:
        """Returns an attribute as a Python value."""
        return decode_attr(self.attrs[name]) if name in self.attrs else default

    def marks(self, mask: str, entry: int) -> bool:
        """Whether one of a strided slice's masks, such as "begin", is set for an entry."""
        return bool(self.attr(f"{mask}_mask") >> entry & 1)

    def slices(self) -> list[slice | int | None] | None:
        """A strided slice as a NumPy index that names every axis, if its bounds are constants."""
        x, *bounds = self.inputs
        if x.rank is None or any(tensor.value is None for tensor in bounds):
            return None
        index: list[slice | int | None] = []
        entries = np.transpose([np.asarray(tensor.value) for tensor in bounds]).tolist()
        rest = len(entries)  # Where the axes that it leaves out belong.
        for i, (begin, end, step) in enumerate(entries):
            if self.marks("ellipsis", i):
                rest = i
            elif self.marks("new_axis", i):
                index.append(None)
            elif self.marks("shrink_axis", i):
                index.append(begin)
            else:
                first = None if self.marks("begin", i) else begin
                index.append(slice(first, None if self.marks("end", i) else end, step))
        index[rest:rest] = [WHOLE_AXIS] * (x.rank - len(index) + index.count(None))
        return index

    def with_attrs(self, **values: Any) -> Stock:
        """Returns a copy with other values for attributes that are types, text or integer lists."""
        changed = {name: _encode(value) for name, value in values.items()}
        return dataclasses.replace(self, attrs=self.attrs | changed)

    def apply(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """Runs the op on inputs whose shapes need not be those of this node's."""
        if tf.executing_eagerly():
            if self.attr("_XlaMustCompile"):  # Only a graph can carry this attribute.
                return list(
                    tf.function(self.apply, autograph=False)(*map(tf.stop_gradient, inputs))
                )
            attrs = {name: self.attr(name) for name in self.attrs if not name.startswith("_")}
            return _tf_private.run_op(self.op, inputs, attrs, len(self.outputs))
        for function in self.functions:
            _tf_private.add_function(tf.compat.v1.get_default_graph(), function)
        return list(_tf_private.add_op(self.op, inputs, self.attrs, op_name(self.op)).outputs)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return self.apply(*inputs)


def op_name(text: str) -> str:
    """Makes a legal node or scope name from any text."""
    parts = (re.sub(r"[^A-Za-z0-9_.-]", "_", part).lstrip("_-") for part in text.split("/"))
    return "/".join(part or "node" for part in parts)


def is_op(node: Node | None, *ops: str) -> bool:
    return isinstance(node, Stock) and node.op in ops


def has_jump(node: Node) -> bool:
    """Whether the least change of an input can change the op's result by much."""
    truncates = is_op(node, "Cast") and not node.output.dtype.is_floating
    return truncates or is_op(node, *_JUMPS.split())


def decode_attr(attr: AttrValue) -> Any:
    field = attr.WhichOneof("value")
    if field != "list":
        return _decode_item(field, getattr(attr, field))
    return [_decode_item(f.name, item) for f, items in attr.list.ListFields() for item in items]


def _decode_item(field: str, item: Any) -> Any:
    if field == "s":
        return item.decode() if item.isascii() else item
    if field == "type":
        return tf.as_dtype(item)
    if field == "shape":
        return tf.TensorShape(item)
    return item.name if field == "func" else item


def _encode(value: tf.DType | str | list[int]) -> AttrValue:
    if isinstance(value, tf.DType):
        return AttrValue(type=value.as_datatype_enum)
    if isinstance(value, str):
        return AttrValue(s=value.encode())
    return AttrValue(list=AttrValue.ListValue(i=value))
