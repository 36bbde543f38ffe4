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
from tf_octet.operators.activation import LINEAR, Grid
from tf_octet.operators.base import Form, Lowering, Rule, vector
from tf_octet.operators.cast import cast, centred, refusing_nan
from tf_octet.operators.fused import ARITHMETIC, Fused, portable_epilogue, varying_operands
from tf_octet.ops import Epilogue

# In codes. A larger shift cancels so much that folding the scales into it would cost digits.
_LARGEST_SHIFT = 4096
_LARGEST_EXPONENT = 100


@dataclasses.dataclass(eq=False, kw_only=True)
class Affine(Fused):
    """The epilogue alone: a batch norm, an activation or, with a residual, a broadcast sum."""

    by_row = True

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

    def quantizing(self, lowering: Lowering, codes: Tensor) -> Node | None:
        encoding = lowering.encoding(self.output)
        scale, bias = (v.astype(np.float64) / encoding.scale for v in (self.scale, self.bias))
        plain = self.activation == LINEAR and not self.has_residual and not self.float_reason
        normal = (np.abs(np.log2(np.abs(scale) + 1e-300)) < _LARGEST_EXPONENT).all()
        if not plain or not normal or np.abs(bias).max() > _LARGEST_SHIFT:
            return None
        epilogue = Epilogue(vector(scale), vector(bias), output_zero_point=encoding.zero_point)

        def function(x: tf.Tensor) -> tf.Tensor:
            return self.by_name("Affine", epilogue, x=x).output

        return self.call(function, [lowering.real(self.inputs[0])], codes, "Quantize")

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
    values = other.value.reshape(() if other.value.size == 1 else -1)
    if x.rank != node.output.rank or (
        values.ndim and not values.size == other.channels == x.channels
    ):
        return None
    one = np.array(1, np.float32)
    if node.op == "Sub":
        fields = {"bias": -values} if leads else {"scale": -one, "bias": values}
    elif node.op == "RealDiv":
        if not leads or not values.all():
            return None
        fields = {"scale": one / values}
    else:
        fields = {"scale" if node.op == "Mul" else "bias": values}
    if not all(np.isfinite(value).all() for value in fields.values()):
        return None
    return editor.build(Affine, node, [x], **fields)


def _portable(x: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    return portable_epilogue(centred(x, input_zero_point), **rest)


def _portable_of_floats(x: tf.Tensor, **rest: Any) -> tf.Tensor:
    if rest["out_type"] == tf.uint8:
        x = refusing_nan(tf.clip_by_value(x, tf.float32.min, tf.float32.max))
    return portable_epilogue(x, **rest)


RULES: dict[str, Rule] = dict.fromkeys(ARITHMETIC, _recognize)
FORMS: dict[str, Form] = {"OctetAdd": _portable, "OctetAffine": _portable_of_floats}
