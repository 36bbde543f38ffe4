"""Scales, shifts and sums."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Node, Tensor
from tf_octet.ir.plan import Encoding
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.activation import Grid
from tf_octet.operators.base import Form, Lowering, Rule
from tf_octet.operators.cast import cast, centred
from tf_octet.operators.fused import ARITHMETIC, Fused, portable_epilogue, varying_operands


@dataclasses.dataclass(eq=False, kw_only=True)
class Affine(Fused):
    """The epilogue alone: a batch norm, an activation or, with a residual, a broadcast sum."""

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return operands[0]

    def add_bias(self, v: tf.Tensor) -> tf.Tensor:
        """TensorFlow's optimizer may move a plain sum ahead of one that cancels a huge marker."""
        fits = (v.shape.rank or 0) > 1 and v.shape[-1] is not None
        if not fits or self.bias.size not in (1, v.shape[-1]):
            return super().add_bias(v)
        return tf.nn.bias_add(v, np.broadcast_to(self.bias, v.shape[-1:]))

    def output_sizes(self, sizes: Sizes) -> Found:
        return sizes.broadcast(list(map(sizes.of, self.inputs)))

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        return ops.add(*operands, **arguments)

    def lower_float(self, lowering: Lowering) -> Node:
        """A clamp to the whole of its learnt grid is part of quantizing."""
        grid, encoding = self.grid, lowering.plan.encodings.get(self.output)
        if grid is None or encoding is None or not self._only_clamps(grid, encoding):
            return super().lower_float(lowering)
        x = lowering.real(self.inputs[0])
        return cast(self.name, x, lowering.write(self.output), lowering.encoding(self.output))

    def _only_clamps(self, grid: Grid, encoding: Encoding) -> bool:
        bounds = np.array([self.activation.low, self.activation.high]) / grid.scale
        whole = np.ptp(np.rint(bounds)) == ACTIVATION_CODES.largest
        same = encoding.zero_point == grid.zero_point and np.allclose(
            encoding.scale, grid.scale, 1e-6, 0
        )
        plain = not (self.has_residual or self.bias.any() or (self.scale != 1).any())
        return bool(whole and same and plain and self.activation.name == "none")


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    inputs = varying_operands(node)
    if len(inputs) == 1 and node.op == "Neg":
        return editor.build(Affine, node, inputs, scale=np.array(-1, np.float32))
    if len(inputs) == 1:
        return _with_constant(node, editor)
    if not inputs or node.op in ("Mul", "RealDiv"):
        return None
    signs = np.array([1, -1 if node.op == "Sub" else 1], np.float32)
    first, second = signs if inputs[0] is node.inputs[0] else signs[::-1]
    fields = {"scale": np.array(first), "residual_scale": np.array(second)}
    return editor.build(Affine, node, inputs, has_residual=True, **fields)


def _with_constant(node: Stock, editor: Editor) -> Tensor | None:
    leads = node.inputs[0].value is None
    x, other = node.inputs if leads else node.inputs[::-1]
    assert other.value is not None
    vector = other.value.reshape(() if other.value.size == 1 else -1)
    if x.rank != node.output.rank or (
        vector.ndim and not vector.size == other.channels == x.channels
    ):
        return None
    one = np.array(1, np.float32)
    if node.op == "Sub":
        fields = {"bias": -vector} if leads else {"scale": -one, "bias": vector}
    elif node.op == "RealDiv":
        if not leads or not vector.all():
            return None
        fields = {"scale": one / vector}
    else:
        fields = {"scale" if node.op == "Mul" else "bias": vector}
    if not all(np.isfinite(value).all() for value in fields.values()):
        return None
    return editor.build(Affine, node, [x], **fields)


def _portable(x: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    return portable_epilogue(centred(x, input_zero_point), **rest)


RULES: dict[str, Rule] = dict.fromkeys(ARITHMETIC, _recognize)
FORMS: dict[str, Form] = {"OctetAdd": _portable}
