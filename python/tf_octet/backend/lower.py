"""Turns a float graph and its plan into a graph of model ops."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Graph, Node, Tensor, constant
from tf_octet.ir.plan import Encoding, Plan
from tf_octet.ir.stock import Stock, is_op
from tf_octet.operators import kernels, nodes
from tf_octet.ops import Epilogue

# Stands in for the encoding of a float32 tensor.
_REAL = Encoding(np.array(1, np.float32), 0)


def lower(graph: Graph, plan: Plan, tensors: Sequence[Tensor] | None = None) -> Graph:
    """Returns the int8 graph. Its outputs are the real values of `tensors` or of the outputs."""
    lowering = _Lowering(plan)
    for node in graph.nodes:
        lowering.add(node)
    outputs = [lowering.real(t) for t in (graph.outputs if tensors is None else tensors)]
    return Graph(lowering.nodes, graph.inputs, outputs).pruned()


class _Lowering:
    """A tensor of the float graph stands for its own real form. Its codes are a new tensor."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.nodes: list[Node] = []
        self._codes: dict[Tensor, Tensor] = {}
        self._born_coded: set[Tensor] = set()
        self._only_codes: set[Tensor] = set()
        self._names: dict[Tensor, str] = {}

    def real(self, tensor: Tensor) -> Tensor:
        if tensor in self._only_codes:
            self._only_codes.remove(tensor)
            self._convert(kernels.Dequantize, tensor, self._codes[tensor], tensor)
        return tensor

    def codes(self, tensor: Tensor) -> Tensor:
        if tensor not in self._codes:
            self._codes[tensor] = tensor.like(dtype=tf.uint8)
            self._convert(kernels.Quantize, tensor, tensor, self._codes[tensor])
        return self._codes[tensor]

    def add(self, node: Node) -> None:
        self._names.update(dict.fromkeys(node.outputs, node.name))
        if node not in self.plan.placement.int8:
            lowered = self._float(node)
        elif isinstance(node, nodes.Fused):
            lowered = self._fused(node)
        elif isinstance(node, nodes.Embedding):
            own = self.plan.weights[node]
            tables = [constant(own.codes, tf.int8, node.name), constant(own.step, tf.float32)]
            lowered = kernels.Int8Embedding(
                name=node.name, inputs=[*tables, node.inputs[1]], outputs=node.outputs
            )
        elif isinstance(node, nodes.Lookup):
            lowered = kernels.Table(**self._on_codes(node), table=self._table(node))
        elif isinstance(node, nodes.MaxPool):
            code = self.plan.encodings[node.output].zero_point if node.pad_value == 0 else 0
            lowered = kernels.Int8MaxPool(**self._on_codes(node), layer=node, padding_code=code)
        else:
            assert isinstance(node, Stock)
            lowered = self._moved(node)
        self.nodes.append(lowered)

    def _convert(self, kind: Any, tensor: Tensor, source: Tensor, target: Tensor) -> None:
        name, encoding = self._names.get(tensor, tensor.name), self._encoding(tensor)
        self.nodes.append(kind(name=name, inputs=[source], outputs=[target], encoding=encoding))

    def _encoding(self, tensor: Tensor) -> Encoding:
        encoding = self.plan.encodings[tensor]
        return Encoding(_vector(encoding.step), int(encoding.zero_point))

    def _either(self, tensor: Tensor) -> tuple[Tensor, Encoding]:
        """The form in which the producer wrote `tensor`."""
        coded = tensor in self._born_coded
        return (self.codes(tensor), self._encoding(tensor)) if coded else (tensor, _REAL)

    def _write(self, tensor: Tensor) -> Tensor:
        """Returns new codes for a node to write."""
        self._born_coded.add(tensor)
        self._only_codes.add(tensor)
        self._codes[tensor] = tensor.like(dtype=tf.uint8)
        return self._codes[tensor]

    def _on_codes(self, node: Node) -> dict[str, Any]:
        inputs = [self.codes(t) if t.dtype == tf.float32 else t for t in node.inputs]
        return {
            "name": node.name,
            "inputs": inputs,
            "outputs": list(map(self._write, node.outputs)),
        }

    def _float(self, node: Node) -> Node:
        if isinstance(node, Stock) and node.op == "Shape" and node.inputs[0] in self._born_coded:
            codes = self.codes(node.inputs[0])
            return dataclasses.replace(node.with_attrs(T=tf.uint8), inputs=[codes])
        inputs = [self.real(tensor) for tensor in node.inputs]
        if isinstance(node, nodes.Weighted):
            inputs.insert(0, constant(node.weights, tf.float32, node.name))
            return kernels.FloatLayer(
                name=node.name, inputs=inputs, outputs=node.outputs, layer=node
            )
        if isinstance(node, nodes.LayerNorm | nodes.Attention):
            return kernels.FloatKernel(
                name=node.name, inputs=inputs, outputs=node.outputs, layer=node
            )
        return node

    def _moved(self, node: Stock) -> Node:
        fields = self._on_codes(node)
        if is_op(node, "Pad"):
            fields["inputs"].append(constant(self._encoding(node.output).zero_point, tf.uint8))
            fields["op"] = "PadV2"
        data_type = "Tparams" if node.op == "GatherV2" else "T"
        return dataclasses.replace(node.with_attrs(**{data_type: tf.uint8}), **fields)

    def _table(self, node: nodes.Lookup) -> Array:
        before, after = self._encoding(node.inputs[0]), self._encoding(node.output)
        values = (np.arange(256, dtype=np.float32) - before.zero_point) * before.step
        results = node.function(tf.constant(values)).numpy()
        # Some codes can lie just outside the function's domain, as negative ones do for a root.
        defined = ~np.isnan(results)
        results = np.interp(values, values[defined], results[defined].clip(-1e30, 1e30))
        return _to_codes(results / after.step, after)

    def _writes_codes(self, node: nodes.Fused) -> bool:
        encoding = self.plan.encodings.get(node.output)
        if encoding is None or node.output in self.plan.placement.unrounded:
            return False
        # The op has one pair of bounds for all channels. Where that is not enough, it clamps real
        # values, and a second op rounds them.
        own = [bound / encoding.step for bound in (node.activation.low, node.activation.high)]
        shared = [own[0].min(), own[1].max()]
        return all(
            (_to_codes(a, encoding) == _to_codes(b, encoding)).all()
            for a, b in zip(own, shared, strict=True)
        )

    def _fused(self, node: nodes.Fused) -> Node:
        encodings: dict[str, Any]
        if node in self.plan.placement.by_row:
            step, shift = self.plan.smoothings[node]
            inputs, encoding = [self.real(node.inputs[0])], _REAL
            encodings = {"input_scale": _vector(1 / step), "input_bias": _vector(-shift / step)}
        else:
            inputs, encoding = [self.codes(node.inputs[0])], self._encoding(node.inputs[0])
            encodings = {"input_zero_point": encoding.zero_point}
        if isinstance(node, nodes.Weighted):
            weights = self.plan.weights[node]
            inputs.append(constant(weights.codes, tf.int8, node.name))
            scale, bias = weights.step, weights.bias
        else:
            scale, bias = node.scale.astype(np.float64) * encoding.step, node.bias
        if isinstance(node, nodes.Mul):
            y, encoding = self._either(node.inputs[1])
            inputs.append(y)
            scale, encodings["y_zero_point"] = scale * encoding.step, encoding.zero_point
        encoding = _REAL
        if node.residual is not None:
            residual, encoding = self._either(node.residual)
            inputs.append(residual)
        coded = self._writes_codes(node)
        return kernels.Int8Layer(
            name=node.name,
            inputs=inputs,
            outputs=[self._write(node.output) if coded else node.output],
            layer=node,
            epilogue=_epilogue(
                node, scale, bias, encoding, self._encoding(node.output) if coded else _REAL
            ),
            encodings=encodings,
        )


def _epilogue(
    node: nodes.Fused, scale: Array, bias: Array, residual: Encoding, output: Encoding
) -> Epilogue:
    activation = node.activation
    per_step = 1 / output.step.astype(np.float64)
    early, late = (per_step, 1) if activation.name == "none" else (1, per_step)
    return Epilogue(
        scale=_vector(scale * early),
        bias=_vector(bias * early),
        residual_scale=_vector(node.residual_scale * residual.step * early * node.has_residual),
        residual_zero_point=residual.zero_point,
        activation=activation.name,
        alpha=activation.alpha,
        activation_scale=_vector(late),
        output_min=float(np.min(activation.low * per_step)),
        output_max=float(np.max(activation.high * per_step)),
        output_zero_point=output.zero_point,
        out_type=tf.float32 if output is _REAL else tf.uint8,
    )


def _to_codes(steps: Array, encoding: Encoding) -> Array:
    return np.clip(np.rint(steps) + encoding.zero_point, 0, 255).astype(np.uint8)


def _vector(values: Any) -> Array:
    """A per-channel input: float32, and a scalar where one will do."""
    array = np.asarray(values, np.float32)
    return np.asarray(array.flat[0]) if (array == array.flat[0]).all() else array
