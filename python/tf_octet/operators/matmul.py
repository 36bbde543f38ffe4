"""A matrix product with constant weights, on codes or with dynamic quantization."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Tensor
from tf_octet.ir.scheme import BLOCK_CODES, ROW_CODES, WEIGHT_CODES, Coding
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Form, Lowering, Rule, vector
from tf_octet.operators.cast import centred, refusing_nan, with_rank
from tf_octet.operators.fused import portable_epilogue
from tf_octet.operators.weighted import Weighted, constant_weights, set_channels


@dataclasses.dataclass(eq=False, kw_only=True)
class MatMul(Weighted):
    """`[..., k]` times weights `[k, n]`. `joined` names its layers, if it has several."""

    codings = (Coding(weights=WEIGHT_CODES), Coding(ROW_CODES, WEIGHT_CODES))
    narrow_coding = Coding(ROW_CODES, BLOCK_CODES)
    by_row = True

    joined: tuple[str, ...] = ()

    def linear(self, x: tf.Tensor, weights: Array | tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, weights) if x.shape.rank != 1 else tf.tensordot(x, weights, 1)

    def adjoint(self, shape: list[int], gradient: tf.Tensor) -> tf.Tensor | None:
        rows = tf.reshape(gradient, (-1, self.out_channels))
        return tf.reshape(tf.matmul(rows, self.weights, transpose_b=True), shape)

    def patches(self, x: Array, output_shape: tuple[int, ...], positions: Array) -> Array:
        rows: Array = x.reshape(-1, x.shape[-1])[positions]
        return rows

    def output_sizes(self, sizes: Sizes) -> Found:
        return (*sizes.of(self.inputs[0])[:-1], None)

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        x, weights = operands
        if x.dtype == tf.uint8:
            return ops.matmul(x, weights, **arguments)
        bits = BLOCK_CODES.bits if weights.shape.rank == 3 else WEIGHT_CODES.bits
        return self.by_name("DynamicMatMul", x=x, weights=weights, weight_bits=bits, **arguments)

    def lower_input(self, lowering: Lowering) -> tuple[Tensor, dict[str, Any]]:
        if not lowering.plan.placement.int8[self].is_dynamic:
            return super().lower_input(lowering)
        scale, shift = lowering.plan.smoothings[self]
        arguments = {"input_scale": vector(1 / scale), "input_bias": vector(-shift / scale)}
        return lowering.real(self.inputs[0]), arguments


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    weights = constant_weights(node)
    if weights is None or weights.ndim != 2 or node.attr("transpose_a") or node.attr("adj_x"):
        return None
    if node.attr("transpose_b") or node.attr("adj_y"):
        weights = np.ascontiguousarray(weights.T)
    set_channels(node.inputs[0], len(weights))
    return MatMul.replacing(node, editor, weights, weights.shape[1])


def _product(x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(x, (-1, tf.shape(weights)[0]))
    shape = tf.concat([tf.shape(x)[:-1], tf.shape(weights)[1:]], 0)
    return tf.reshape(rows @ with_rank(weights, 2), shape)


def _portable(x: tf.Tensor, weights: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    return portable_epilogue(_product(centred(x, input_zero_point), weights), **rest)


def _portable_dynamic(
    x: tf.Tensor,
    weights: tf.Tensor,
    input_scale: tf.Tensor,
    input_bias: tf.Tensor,
    **rest: Any,
) -> tf.Tensor:
    t = _product(x * input_scale + input_bias, weights[: tf.shape(x)[-1]])
    return portable_epilogue(t if rest["out_type"] == tf.float32 else refusing_nan(t), **rest)


RULES: dict[str, Rule] = dict.fromkeys(("MatMul", "BatchMatMulV2", "BatchMatMulV3"), _recognize)
FORMS: dict[str, Form] = {"OctetMatMul": _portable, "OctetDynamicMatMul": _portable_dynamic}
