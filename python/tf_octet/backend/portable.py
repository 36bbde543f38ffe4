"""Rewrites a SavedModel so that it loads without the plugin. The int8 weights stay as they are."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_octet.ir.stock import decode_attr
from tf_octet.operators import FORMS
from tf_octet.stock_graphs import all_nodes

# TensorFlow's own ops of these names have the same signatures and results.
_RENAMED = {f"Octet{name}": name for name in ("DataFormatVecPermute", "MergeSummary")}


def make_portable(folder: Path) -> None:
    """Turns each model op into a call of its stock form, in place."""
    file = folder / "saved_model.pb"
    model = SavedModel.FromString(file.read_bytes())
    [meta_graph] = model.meta_graphs
    graph, functions = meta_graph.graph_def, _Functions()
    for node in all_nodes(graph):
        if node.op in FORMS:
            functions.call_from(node)
        elif node.op in _RENAMED:
            node.op = _RENAMED[node.op]
        elif node.op.startswith("Octet"):
            raise ValueError(f"{node.name} is an {node.op}, which has no form in stock ops.")
    for function in functions.traced.values():
        loops = function.graph.as_graph_def().library.function
        graph.library.function.extend([function.function_def, *loops])

    used = meta_graph.meta_info_def.stripped_op_list
    used.ClearField("op")
    used.op.extend(map(tf.Graph().op_def_for_type, sorted({n.op for n in all_nodes(graph)})))
    _strip_defaults(graph, used.op)
    file.write_bytes(model.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It identifies the old graph.


class _Functions:
    """The forms that a graph needs. Nodes with the same op and attributes share one."""

    def __init__(self) -> None:
        self.traced: dict[str, Any] = {}

    def call_from(self, node: Any) -> None:
        """A call's output is named `output`, like a model op's, so no reader has to change."""
        op = tf.Graph().op_def_for_type(node.op)
        attrs = {a.name: decode_attr(node.attr.get(a.name, a.default_value)) for a in op.attr}
        key = repr((node.op, attrs))
        if key not in self.traced:
            self.traced[key] = _trace(op, attrs)
        function = self.traced[key]
        for name in attrs:
            node.attr.pop(name, None)
        node.op = "PartitionedCall"
        node.attr["f"].func.name = function.function_def.signature.name
        for name, tensors in ("Tin", function.inputs), ("Tout", function.outputs):
            node.attr[name].list.type.extend(t.dtype.as_datatype_enum for t in tensors)


def _trace(op: Any, attrs: dict[str, Any]) -> Any:
    options, specs = dict(attrs), {}
    for arg in op.input_arg:
        types = arg.type or options.pop(arg.type_attr or arg.type_list_attr)
        specs[arg.name] = tf.nest.map_structure(lambda t: tf.TensorSpec(None, t), types)

    def form(*inputs: Any) -> tf.Tensor:
        return tf.stop_gradient(FORMS[op.name](**dict(zip(specs, inputs, strict=True)), **options))

    form.__name__ = f"portable_{op.name.removeprefix('Octet')}"
    return tf.function(form, autograph=False).get_concrete_function(*specs.values())


def _strip_defaults(graph: Any, ops: Any) -> None:
    """As `tf.saved_model.save` does: an older TensorFlow refuses attributes that it lacks."""
    defaults = {op.name: [a for a in op.attr if a.HasField("default_value")] for op in ops}
    for node in all_nodes(graph):
        for attr in defaults[node.op]:
            if node.attr.get(attr.name) == attr.default_value:
                del node.attr[attr.name]
