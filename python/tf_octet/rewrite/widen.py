"""Computes in float32 what a mixed-precision model computes in float16 or bfloat16."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.stock import Stock

_NARROW = (tf.float16, tf.bfloat16)


def widen(graph: Graph) -> Graph:
    """Casts remain only at the model's edges and around ops that must keep their types."""
    wide: dict[Tensor, Tensor] = {}

    def widened(tensor: Tensor, node: Stock, editor: Editor) -> Tensor:
        if tensor.dtype in _NARROW and tensor not in wide:
            if tensor.value is not None:
                wide[tensor] = constant(tensor.value, tf.float32, tensor.name)
            else:
                wide[tensor] = _cast(tensor, tf.float32, node, editor)
        return wide.get(tensor, tensor)

    def rule(node: Stock, editor: Editor) -> list[Tensor] | None:
        if not _can_widen(node):
            return None
        inputs = [widened(tensor, node, editor) for tensor in node.inputs]
        outputs = [
            t.like(dtype=tf.float32 if t.dtype in _NARROW else t.dtype) for t in node.outputs
        ]
        if node.op == "Cast" and inputs[0].dtype == outputs[0].dtype:
            outputs = inputs
        else:
            narrow = [name for name in node.attrs if node.attrs[name].type in _NARROW]
            retyped = node.with_attrs(**dict.fromkeys(narrow, tf.float32))
            editor.add(dataclasses.replace(retyped, inputs=inputs, outputs=outputs))
        results = []
        for old, new in zip(node.outputs, outputs, strict=True):
            results.append(new if new.dtype == old.dtype else _cast(new, old.dtype, node, editor))
            wide[results[-1]] = new
        return results

    return rewrite(graph, Stock, rule)


def _can_widen(node: Stock) -> bool:
    types = {tensor.dtype for tensor in node.inputs + node.outputs}
    opaque = node.functions or node.op == "Bitcast" or types & {tf.resource, tf.variant, tf.string}
    generic = node.op == "Cast" or "T" in node.attrs or "Tparams" in node.attrs
    return node.pure and generic and not opaque and not types.isdisjoint(_NARROW)


def _cast(tensor: Tensor, dtype: tf.DType, node: Stock, editor: Editor) -> Tensor:
    return editor.trace(node, lambda x: tf.cast(x, dtype), tensor)[0]
