"""Max, average and global average pooling."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Node, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import LOOSE, Form, Lowering, Operator, Rule
from tf_octet.operators.cast import with_rank
from tf_octet.operators.fused import Fused, portable_epilogue
from tf_octet.operators.window import Window, spelled_out
from tf_octet.ops import Ops


@dataclasses.dataclass(eq=False, kw_only=True)
class MaxPool(Operator):
    """A maximum over windows. Explicit padding holds `pad_value`, which is 0 or -inf."""

    ksize: tuple[int, ...]
    window: Window
    pad_value: float = -np.inf

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        x, padding = self.window.padded(inputs[0], self.pad_value)
        return [tf.nn.max_pool2d(x, self.ksize, self.window.strides, padding)]

    def lower(self, lowering: Lowering) -> Node:
        code = lowering.encoding(self.output).zero_point if self.pad_value == 0 else 0

        def function(x: tf.Tensor) -> tf.Tensor:
            ops = Ops.create().int8
            return ops.max_pool(x, self.ksize, **self.window.attrs(), padding_code=code).output

        return self.call(function, [lowering.codes(self.inputs[0])], lowering.write(self.output))


@dataclasses.dataclass(eq=False, kw_only=True)
class AvgPool(Fused):
    """An average over windows. Explicit padding is counted, and "SAME" padding is not."""

    ksize: tuple[int, ...]
    window: Window

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        x, padding = self.window.padded(operands[0])
        return tf.nn.avg_pool2d(x, self.ksize, self.window.strides, padding)

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        own = {"ksize": self.ksize, "count_padding": self.window.padding == "EXPLICIT"}
        return ops.avg_pool(*operands, **self.window.attrs(), **own, **arguments)


@dataclasses.dataclass(eq=False, kw_only=True)
class GlobalAvgPool(Fused):
    """The average over an image, with shape `[batch, channels]`."""

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(operands[0], (1, 2))

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        return ops.global_avg_pool(*operands, **arguments)


def _recognize_pool(node: Stock, editor: Editor) -> Tensor | None:
    window, ksize = Window.of(node), node.attr("ksize")
    if window is None or max(ksize[::3]) > 1:
        return None
    kind = MaxPool if node.op == "MaxPool" else AvgPool
    return editor.build(kind, node, node.inputs, ksize=tuple(ksize[1:3]), window=window)


def _recognize_mean(node: Stock, editor: Editor) -> Tensor | None:
    x, axes = node.inputs[0], node.inputs[1].value
    if x.shape is None or x.rank not in (3, 4) or axes is None or not x.channels:
        return None
    spatial = list(range(1, len(x.shape) - 1))
    if sorted(np.ravel(axes) % len(x.shape)) != spatial:
        return None
    pooled = x.like(name=node.output.name, shape=(x.shape[0], x.channels))
    if x.rank == 3:
        [x] = editor.trace(node, lambda x: tf.expand_dims(x, 1), x)
    editor.build(GlobalAvgPool, node, [x], outputs=[pooled])
    if not node.attr("keep_dims"):
        return pooled
    shape = [-1, *[1] * len(spatial), x.channels]
    return editor.trace(node, lambda y: tf.reshape(y, shape), pooled)[0]


def _portable_max(x: tf.Tensor, ksize: list[int], padding_code: int, **attrs: Any) -> tf.Tensor:
    image, window = with_rank(x, 4), Window.take(attrs)
    if padding_code:
        window = spelled_out(window, image, ksize)
    pool = MaxPool(**LOOSE, ksize=tuple(ksize), window=window, pad_value=padding_code, **attrs)
    return tf.cast(pool.compute(image)[0], tf.uint8)


def _portable_average(
    x: tf.Tensor, ksize: list[int], count_padding: bool, input_zero_point: int, **rest: Any
) -> tf.Tensor:
    image, window = with_rank(x, 4, input_zero_point), Window.take(rest)
    if count_padding:
        window = spelled_out(window, image, ksize)
    pool = AvgPool(**LOOSE, ksize=tuple(ksize), window=window).core
    t = pool(image)
    if window.padding == "EXPLICIT" and not count_padding:
        t = tf.math.divide_no_nan(t, pool(tf.ones_like(image[..., :1])))
    return portable_epilogue(t, **rest)


def _portable_global(x: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    return portable_epilogue(tf.reduce_mean(with_rank(x, 4, input_zero_point), (1, 2)), **rest)


RULES: dict[str, Rule] = {
    "MaxPool": _recognize_pool,
    "AvgPool": _recognize_pool,
    "Mean": _recognize_mean,
}
FORMS: dict[str, Form] = {
    "OctetMaxPool": _portable_max,
    "OctetAvgPool": _portable_average,
    "OctetGlobalAvgPool": _portable_global,
}
