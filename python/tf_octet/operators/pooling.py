"""Max, average and global average pooling."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import LOOSE, Form, Lowering, Route, Rule
from tf_octet.operators.cast import with_rank
from tf_octet.operators.fused import Fused, portable_epilogue
from tf_octet.operators.movement import strided_by_gathers
from tf_octet.operators.window import Sliding, Window, spelled_out
from tf_octet.ops import Ops


@dataclasses.dataclass(eq=False, kw_only=True)
class _Pool(Sliding):
    ksize: tuple[int, ...]

    def kernel_size(self) -> tuple[int, ...]:
        return self.ksize


@dataclasses.dataclass(eq=False, kw_only=True)
class MaxPool(_Pool):
    """A maximum over windows. Explicit padding holds `pad_value`."""

    pad_value: float = -np.inf

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        x, padding = self.window.padded(inputs[0], self.pad_value)
        return [tf.nn.max_pool2d(x, self.ksize, self.window.strides, padding)]

    def with_padding(self, value: float, pads: Array) -> dict[str, Any] | None:
        # Ranges come from the input, so the padding must lie within them or never be the maximum.
        beaten = value < 0 and bool((pads.max(axis=1) < self.ksize).all())
        if self.window.padding != "VALID" or not (value == 0 or beaten):
            return None
        return {"window": self.padded_window(pads), "pad_value": value}

    def routes(self) -> list[Route]:
        x = self.inputs[0]
        channels = np.arange(x.channels) if x.channels and self.output.channels else None
        return [Route(x, self.output, channels, channels)]

    def lower(self, lowering: Lowering) -> Node:
        encoding = lowering.encoding(self.output)
        codes = ACTIVATION_CODES.round(self.pad_value / encoding.scale, encoding.zero_point)

        def function(x: tf.Tensor) -> tf.Tensor:
            ops, window, code = Ops.create().int8, self.window, int(codes.min())
            if code != codes.max():  # The op has one code for all channels.
                inside, _ = window.padded(tf.ones_like(x, tf.bool), False)
                x, window = tf.where(inside, window.padded(x, 0)[0], codes), Window(window.strides)
            return ops.max_pool(x, self.ksize, **window.attrs(), padding_code=code).output

        return self.call(function, [lowering.codes(self.inputs[0])], lowering.write(self.output))


@dataclasses.dataclass(eq=False, kw_only=True)
class Subsample(MaxPool):
    """Every n-th row and column. On codes it is a pool, since a stock slice would end a chain."""

    ksize: tuple[int, ...] = (1, 1)

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        index = [slice(None, None, stride) for stride in (1, *self.window.strides)]
        return [strided_by_gathers(inputs[0], index)]


@dataclasses.dataclass(eq=False, kw_only=True)
class AvgPool(Fused, _Pool):
    """An average over windows. Explicit padding is counted, and "SAME" padding is not."""

    averages = True

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        x, padding = self.window.padded(operands[0])
        return tf.nn.avg_pool2d(x, self.ksize, self.window.strides, padding)

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        attrs = {"ksize": self.ksize, "count_padding": self.window.padding == "EXPLICIT"}
        return ops.avg_pool(*operands, **self.window.attrs(), **attrs, **arguments)


@dataclasses.dataclass(eq=False, kw_only=True)
class GlobalAvgPool(Fused):
    """The average over an image, with shape `[batch, channels]`."""

    averages = True

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(operands[0], (1, 2))

    def output_sizes(self, sizes: Sizes) -> Found:
        return (sizes.of(self.inputs[0])[0], None)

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
    return pool.compute(image)[0]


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
