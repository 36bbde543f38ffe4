"""Rewrites a SavedModel so that it loads without the plugin. The int8 weights stay as they are.

Codes pass from one form to the next as float32, unrounded, and so they do through stock ops that
only move them. They are rounded where anything else reads them.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_octet.backend import expansion
from tf_octet.ir.stock import decode_attr
from tf_octet.operators import FORMS
from tf_octet.operators.cast import rounded
from tf_octet.operators.movement import MOVES
from tf_octet.stock_graphs import all_nodes

# TensorFlow's own ops of these names have the same signatures and results.
_RENAMED = {f"Octet{name}": name for name in ("DataFormatVecPermute", "MergeSummary")}
_PASSING = {*MOVES, "PadV2", "Identity", "Shape"}
_UINT8, _FLOAT = tf.uint8.as_datatype_enum, tf.float32.as_datatype_enum
_PARAMETERS = ("scale", "bias", "residual_scale", "activation_scale", "input_scale", "input_bias")


def make_portable(folder: Path) -> None:
    """Turns each model op into a call of its stock form, in place."""
    file = folder / "saved_model.pb"
    content = file.read_bytes()
    model = SavedModel.FromString(content)
    [meta_graph] = model.meta_graphs
    graph, forms = meta_graph.graph_def, _Forms()
    # The index has each variable's checksum.
    salt = hashlib.sha256(content + (folder / "variables/variables.index").read_bytes()).digest()
    for function in graph.library.function:
        _Body(function, forms, salt).rewrite()
    for node in all_nodes(graph):
        node.op = _RENAMED.get(node.op, node.op)
        if node.op.startswith("Octet"):
            raise ValueError(f"{node.name} is an {node.op}, which has no form in stock ops.")
    expansion.free_on_unload(meta_graph, sorted(forms.caches))
    for function in forms.traced.values():
        inner = function.graph.as_graph_def().library.function
        graph.library.function.extend([function.function_def, *inner])

    used = meta_graph.meta_info_def.stripped_op_list
    used.ClearField("op")
    used.op.extend(map(_definition, sorted({node.op for node in all_nodes(graph)})))
    _strip_defaults(graph, used.op)
    file.write_bytes(model.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It identifies the old graph.


class _Body:
    """One function of the graph."""

    def __init__(self, function: Any, forms: _Forms, salt: bytes) -> None:
        self._function, self._forms = function, forms
        self._nodes = {node.name: node for node in function.node_def}
        self._origins = expansion.Origins(salt + function.signature.name.encode(), self._nodes)
        self._floating: set[str] = set()  # The nodes whose codes are float32.
        self._casts: dict[str, str] = {}

    def rewrite(self) -> None:
        takes_floats = set()
        for node in self._nodes.values():
            if node.op in FORMS or (
                node.op in _PASSING and any(map(self._is_floating, node.input))
            ):
                takes_floats.add(node.name)
                if _types(node, _definition(node.op).output_arg[0])[:1] == [_UINT8]:
                    self._floating.add(node.name)
        for node in self._nodes.values():
            if node.name in takes_floats:
                self._retype(node)
            else:
                node.input[:] = [self._as_codes(tensor) for tensor in node.input]
        for name, tensor in sorted(self._function.ret.items()):
            self._function.ret[name] = self._as_codes(tensor)

    def _retype(self, node: Any) -> None:
        op = _definition(node.op)
        tensors, arguments = iter(node.input), {}
        for arg in op.input_arg:
            arguments[arg.name] = [(next(tensors), kind) for kind in _types(node, arg)]
        for index, (tensor, kind) in enumerate(p for pairs in arguments.values() for p in pairs):
            if kind == _UINT8 and not self._is_floating(tensor):
                node.input[index] = self._converted(tensor, _as_floats, tf.uint8)
        if node.op not in FORMS:
            node.attr["Tparams" if node.op == "GatherV2" else "T"].type = _FLOAT
            return
        weights = arguments.get("filter") or arguments.get("weights")
        cache = weights and self._origins.name(weights[0][0], arguments["scale"][0][0])
        shapes = {n: self._shape(arguments[n][0][0]) for n in _PARAMETERS if arguments.get(n)}
        _call(node, self._forms.of(node, shapes, cache or None))

    def _is_floating(self, tensor: str) -> bool:
        return tensor.partition(":")[0] in self._floating

    def _as_codes(self, tensor: str) -> str:
        return (
            self._converted(tensor, _as_uint8, tf.float32) if self._is_floating(tensor) else tensor
        )

    def _converted(self, tensor: str, convert: Callable[..., tf.Tensor], dtype: tf.DType) -> str:
        if tensor not in self._casts:
            name = f"tf_octet_cast_{len(self._casts)}"
            node = self._function.node_def.add(name=name, input=[tensor])
            _call(node, self._forms.trace(convert.__name__, convert, tf.TensorSpec(None, dtype)))
            self._casts[tensor] = f"{name}:output:0"
        return self._casts[tensor]

    def _shape(self, tensor: str) -> tuple[int, ...] | None:
        """Where the graph says it. TensorFlow fuses only a bias that is known to be a vector."""
        node = self._nodes.get(tensor.partition(":")[0])
        if node and node.op == "Const":
            return tuple(dim.size for dim in node.attr["value"].tensor.tensor_shape.dim)
        shapes = (
            node.attr["_output_shapes"].list.shape if node and "_output_shapes" in node.attr else []
        )
        shape = tf.TensorShape(shapes[0] if len(shapes) == 1 else None)
        return tuple(shape) if shape.is_fully_defined() else None


class _Forms:
    """The functions that a graph needs, and the names of the weights that they keep."""

    def __init__(self) -> None:
        self.traced: dict[str, Any] = {}
        self.caches: set[str] = set()

    def trace(self, key: str, function: Callable[..., tf.Tensor], *specs: Any) -> Any:
        if key not in self.traced:
            self.traced[key] = tf.function(function, autograph=False).get_concrete_function(*specs)
        return self.traced[key]

    def of(self, node: Any, shapes: dict[str, Any], cache: str | None) -> Any:
        op = _definition(node.op)
        attrs = {a.name: decode_attr(node.attr.get(a.name, a.default_value)) for a in op.attr}
        key, specs = repr((node.op, attrs, shapes, cache)), {}
        for arg in op.input_arg:
            kinds = _types(node, arg)
            attrs.pop(arg.type_attr or arg.type_list_attr, None)
            listed = [
                tf.TensorSpec(shapes.get(arg.name), _FLOAT if k == _UINT8 else k) for k in kinds
            ]
            specs[arg.name] = listed if arg.type_list_attr else listed[0]
            if _FLOAT in kinds and f"{arg.name}_zero_point" in attrs:
                attrs[f"{arg.name}_zero_point"] = 0  # The op ignores it for real values.
        if cache:
            self.caches.add(cache)

        def form(*inputs: Any) -> tf.Tensor:
            arguments = dict(zip(specs, inputs, strict=True)) | attrs
            for name in arguments.keys() & {"filter", "weights"}:
                parts = arguments[name], arguments.pop("scale"), arguments.pop("weight_bits", None)
                arguments[name] = _weights(parts, cache)
            return tf.stop_gradient(FORMS[op.name](**arguments))

        form.__name__ = f"portable_{op.name.removeprefix('Octet')}"
        return self.trace(key, form, *specs.values())


def _weights(parts: Sequence[Any], cache: str | None) -> tf.Tensor:
    if cache is None:
        return expansion.expanded(*parts)
    return expansion.kept(cache, lambda: expansion.expanded(*parts))


def _as_floats(codes: tf.Tensor) -> tf.Tensor:
    return tf.cast(codes, tf.float32)


def _as_uint8(codes: tf.Tensor) -> tf.Tensor:
    return rounded(codes, tf.uint8)


def _call(node: Any, function: Any) -> None:
    """A call's output is named `output`, like a model op's, so no reader has to change."""
    for name in [name for name in node.attr if not name.startswith("_")]:
        del node.attr[name]
    signature = function.function_def.signature
    node.op = "StatefulPartitionedCall" if signature.is_stateful else "PartitionedCall"
    node.attr["f"].func.name = signature.name
    for name, tensors in ("Tin", function.inputs), ("Tout", function.outputs):
        node.attr[name].list.type.extend(t.dtype.as_datatype_enum for t in tensors)


@functools.cache
def _definition(op: str) -> Any:
    return tf.Graph().op_def_for_type(op)


def _types(node: Any, arg: Any) -> list[int]:
    """Of each tensor of one of the op's arguments."""
    defaults = {attr.name: attr.default_value for attr in _definition(node.op).attr}

    def attr(name: str) -> Any:
        return node.attr.get(name, defaults[name])

    if arg.type_list_attr:
        return list(attr(arg.type_list_attr).list.type)
    count = attr(arg.number_attr).i if arg.number_attr else 1
    return [arg.type or attr(arg.type_attr).type] * int(count)


def _strip_defaults(graph: Any, ops: Any) -> None:
    """As `tf.saved_model.save` does: an older TensorFlow refuses attributes that it lacks."""
    defaults = {op.name: [a for a in op.attr if a.HasField("default_value")] for op in ops}
    for node in all_nodes(graph):
        for attr in defaults[node.op]:
            if node.attr.get(attr.name) == attr.default_value:
                del node.attr[attr.name]
