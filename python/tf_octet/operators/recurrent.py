"""An LSTM or a GRU, after the product of its input. `rewrite/recurrent.py` finds it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node, constant
from tf_octet.ir.plan import Weights
from tf_octet.ir.scheme import ROW_CODES, WEIGHT_CODES, Coding, Scheme
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.operators.base import Form, Lowering, OnFloats, vector
from tf_octet.operators.cast import with_rank
from tf_octet.operators.weighted import too_deep
from tf_octet.ops import Ops
from tf_octet.ops.operand import build

STATES = {"LSTM": 2, "GRU": 1}
_SMALLEST_ROW_SCALE = 2.0**-100


@dataclasses.dataclass(eq=False, kw_only=True)
class Recurrent(OnFloats):
    """Has the inputs and the output of `OctetLSTM` or `OctetGRU`, with a mask of booleans."""

    codings = (Coding(None, WEIGHT_CODES),)

    cell: str
    weights: Array = dataclasses.field(repr=False)
    bias: Array = dataclasses.field(repr=False)

    @property
    def kind(self) -> str:
        return self.cell

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [_compiled(self.cell, len(inputs), False)(self.weights, self.bias, *inputs)]

    def emulate(self, weights: Weights | None, scale: Array, *inputs: tf.Tensor) -> tf.Tensor:
        assert weights is not None
        run = _compiled(self.cell, len(inputs), True)
        return run(weights.codes * weights.scale, weights.bias, *inputs)

    def output_sizes(self, sizes: Sizes) -> Found:
        x, *others = map(sizes.of, self.inputs)
        batches = [d[1:] if i >= STATES[self.cell] else d[:1] for i, d in enumerate(others)]
        return (None, *sizes.broadcast([x[1:2], *batches]), None)

    def obstacle(self) -> str | None:
        return too_deep(self.weights)

    def nearest(self, scheme: Scheme, input_scale: Array) -> Weights:
        scale = scheme.scales_on_grid(self.weights)[0].astype(np.float32)
        return Weights(scheme.round(self.weights / scale), scale, self.bias)

    def multiply_adds(self, shapes: Sequence[Any]) -> int | None:
        return int(math.prod(shapes[0])) * len(self.weights)

    def lower(self, lowering: Lowering) -> Node:
        weights, count = lowering.plan.weights[self], STATES[self.cell]

        def function(codes: tf.Tensor, x: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
            return build(
                Ops.create().scope,
                self.cell,
                x=x,
                weights=codes,
                scale=vector(weights.scale),
                bias=vector(weights.bias),
                mask=[tf.cast(mask, tf.uint8) for mask in others[count:]],
                **dict(zip("hc", others[:count], strict=False)),
            )

        inputs = [constant(weights.codes, tf.int8, self.name), *map(lowering.real, self.inputs)]
        return self.call(function, inputs, self.output)

    def lower_float(self, lowering: Lowering) -> Node:
        def function(weights: tf.Tensor, *inputs: tf.Tensor) -> tf.Tensor:
            return _run(self.cell, False, weights, self.bias, *inputs)

        inputs = [constant(self.weights, tf.float32, self.name), *map(lowering.real, self.inputs)]
        return self.call(function, inputs, self.output, "FloatLayer")


def _step(x: tf.Tensor, r: tf.Tensor, h: tf.Tensor, c: tf.Tensor | None = None) -> list[tf.Tensor]:
    if c is not None:
        entry, forget, candidate, outlet = tf.split(x + r, 4, -1)
        c = tf.sigmoid(forget) * c + tf.sigmoid(entry) * tf.tanh(candidate)
        return [tf.sigmoid(outlet) * tf.tanh(c), c]
    xs, rs = tf.split(x, 3, -1), tf.split(r, 3, -1)
    update, reset = tf.sigmoid(xs[0] + rs[0]), tf.sigmoid(xs[1] + rs[1])
    return [update * h + (1 - update) * tf.tanh(xs[2] + reset * rs[2])]


def _rounded_rows(y: tf.Tensor) -> tf.Tensor:
    """What dynamic quantization leaves of each row."""
    low = tf.minimum(tf.reduce_min(y, -1, keepdims=True), 0.0)
    high = tf.maximum(tf.reduce_max(y, -1, keepdims=True), 0.0)
    scale = tf.maximum((high - low) * (1 / ROW_CODES.largest), _SMALLEST_ROW_SCALE)
    inverse = 1.0 / scale
    lowest = tf.math.rint(low * inverse)  # Minus the zero point.
    return tf.minimum(tf.math.rint(y * inverse), lowest + float(ROW_CODES.largest)) * scale


def _run(
    cell: str, rounds: bool, weights: tf.Tensor, bias: Any, x: tf.Tensor, *others: tf.Tensor
) -> tf.Tensor:
    """With `rounds`, `h` is quantized before each product."""
    states, masks = others[: STATES[cell]], others[STATES[cell] :]
    steps, batch = tf.shape(x)[0], tf.shape(x)[1:2]
    for own in (*(tf.shape(s)[:1] for s in states), *(tf.shape(m)[1:] for m in masks)):
        batch = tf.broadcast_dynamic_shape(batch, own)
    shape = tf.concat([batch, tf.shape(weights)[:1]], 0)
    rows = tf.TensorArray(tf.float32, steps + len(states), element_shape=(None, None))
    # Unlike a slice, an item has a gradient that is no larger than itself.
    items = tf.TensorArray(tf.float32, steps, element_shape=(None, None)).unstack(x)

    def body(t: tf.Tensor, rows: Any, old: list[tf.Tensor]) -> tuple[Any, ...]:
        h = _rounded_rows(old[0]) if rounds else old[0]
        new = _step(items.read(t), h @ weights + bias, *old)
        for mask in masks:
            new = [tf.where(mask[t][:, None], a, b) for a, b in zip(new, old, strict=True)]
        return t + 1, rows.write(t, new[0]), new

    start = (0, rows, [tf.broadcast_to(state, shape) for state in states])
    free = (tf.TensorShape([]), tf.TensorShape(None), [tf.TensorShape([None, None])] * len(states))
    _, rows, final = tf.while_loop(lambda t, *_: t < steps, body, start, free)
    for index, state in enumerate(final):
        rows = rows.write(steps + index, state)
    return rows.stack()


@functools.cache
def _compiled(cell: str, inputs: int, rounds: bool) -> Callable[..., tf.Tensor]:
    """One trace serves layers of every size."""
    specs = [tf.TensorSpec([None] * rank) for rank in (2, 1, 3, *[2] * STATES[cell])]
    specs += [tf.TensorSpec([None, None], tf.bool)] * (inputs - 1 - STATES[cell])
    function: Callable[..., tf.Tensor] = tf.function(
        lambda *values: _run(cell, rounds, *values), input_signature=specs, autograph=False
    )
    return function


def _portable(
    x: tf.Tensor,
    weights: tf.Tensor,
    bias: tf.Tensor,
    mask: Sequence[tf.Tensor],
    **states: tf.Tensor,
) -> tf.Tensor:
    others = [*(with_rank(s, 2) for s in states.values()), *(with_rank(m, 2) != 0 for m in mask)]
    cell = "LSTM" if "c" in states else "GRU"
    return _run(
        cell, False, with_rank(weights, 2), tf.reshape(bias, [-1]), with_rank(x, 3), *others
    )


FORMS: dict[str, Form] = {"OctetLSTM": _portable, "OctetGRU": _portable}
