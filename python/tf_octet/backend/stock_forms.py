"""Each model op in stock ops: the arithmetic of docs/arithmetic.md, with sums in float32.

A form takes its op's inputs and attributes by name, and must take them all. It knows no shapes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.operators import nodes

_SMALLEST_ROW_STEP = 2.0**-100
# For a float node that only computes, and is part of no graph.
_LOOSE: dict[str, Any] = {"name": "", "inputs": [], "outputs": []}


def _centred(x: tf.Tensor, zero_point: int) -> tf.Tensor:
    return x if x.dtype == tf.float32 else tf.cast(x, tf.float32) - float(zero_point)


def _codes(v: tf.Tensor, zero_point: int, low: float = -np.inf, high: float = np.inf) -> tf.Tensor:
    # Rounding keeps order, so one clamp after it stands for the one before it too.
    low, high = np.clip(np.rint([low, high]) + zero_point, 0, 255)
    return tf.cast(tf.clip_by_value(tf.math.rint(v) + float(zero_point), low, high), tf.uint8)


def _refusing_nan(v: tf.Tensor) -> tf.Tensor:
    return tf.debugging.check_numerics(v, "x holds a value that has no int8 form")


def _epilogue(
    t: tf.Tensor,
    may_be_nan: bool = False,
    *,
    scale: tf.Tensor,
    bias: tf.Tensor,
    residual: Sequence[tf.Tensor],
    residual_scale: tf.Tensor,
    activation_scale: tf.Tensor,
    out_type: tf.DType,
    residual_zero_point: int,
    output_zero_point: int,
    activation: str,
    alpha: float,
    output_min: float,
    output_max: float,
) -> tf.Tensor:
    v = t * scale + bias
    for r in residual:
        v += _centred(r, residual_zero_point) * residual_scale
        may_be_nan |= r.dtype == tf.float32
    if activation != "none":
        v = nodes.Activation(activation, alpha)(v) * activation_scale
    if out_type == tf.float32:
        return tf.clip_by_value(v, output_min, output_max)
    if may_be_nan:
        v = tf.where(tf.math.is_nan(v), -np.inf, v)
    return _codes(v, output_zero_point, output_min, output_max)


def _window(attrs: dict[str, Any]) -> nodes.Window:
    """Takes the window's attributes out of `attrs`."""
    strides, padding, pads = map(attrs.pop, ("strides", "padding", "explicit_paddings"))
    return nodes.Window(tuple(strides), tuple(attrs.pop("dilations", (1, 1))), padding, tuple(pads))


def _explicit(window: nodes.Window, x: tf.Tensor, ksize: Any) -> nodes.Window:
    """The same window with "SAME" spelled out, for where the stock op would pad in another way."""
    if window.padding != "SAME":
        return window
    span = (tf.convert_to_tensor(ksize) - 1) * window.dilations + 1
    total = tf.maximum(span - 1 - (tf.shape(x)[1:3] - 1) % window.strides, 0)
    pads = [side for n in tf.unstack(total, 2) for side in (n // 2, n - n // 2)]
    return dataclasses.replace(window, padding="EXPLICIT", pads=tuple(pads))


def _with_rank(x: tf.Tensor, rank: int, zero_point: int = 0) -> tf.Tensor:
    return _centred(tf.ensure_shape(x, [None] * rank), zero_point)


def _product(x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(x, (-1, tf.shape(weights)[0]))
    shape = tf.concat([tf.shape(x)[:-1], tf.shape(weights)[1:]], 0)
    return tf.reshape(rows @ _with_rank(weights, 2), shape)


def _quantize(x: tf.Tensor, step: tf.Tensor, zero_point: int) -> tf.Tensor:
    v = tf.clip_by_value(x * (1.0 / step), -256.0, 256.0)  # Infinities saturate, and NaN stays.
    return _codes(_refusing_nan(v), zero_point)


def _dequantize(x: tf.Tensor, step: tf.Tensor, zero_point: int) -> tf.Tensor:
    return _centred(x, zero_point) * step


def _lookup(x: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, tf.cast(x, tf.int32))


def _max_pool(x: tf.Tensor, ksize: list[int], padding_code: int, **attrs: Any) -> tf.Tensor:
    image, window = _with_rank(x, 4), _window(attrs)
    if padding_code:
        window = _explicit(window, image, ksize)
    pool = nodes.MaxPool(
        **_LOOSE, ksize=tuple(ksize), window=window, pad_value=padding_code, **attrs
    )
    return tf.cast(pool.compute(image)[0], tf.uint8)


def _conv2d(x: tf.Tensor, filter: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    conv = nodes.Conv(**_LOOSE, weights=_with_rank(filter, 4), window=_window(rest))
    return _epilogue(conv.core(_with_rank(x, 4, input_zero_point)), **rest)


def _depthwise(x: tf.Tensor, filter: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    image, weights = _with_rank(x, 4, input_zero_point), _with_rank(filter, 4)
    window = _window(rest)
    rows, columns = window.strides
    # The stock op takes only equal strides, and none with dilations.
    native = rows == columns and window.dilations == (1, 1)
    if not native:
        window = _explicit(window, image, tf.shape(weights)[:2])
        window = dataclasses.replace(window, strides=(1, 1))
    t = nodes.Depthwise(**_LOOSE, weights=weights, window=window).core(image)
    return _epilogue(t if native else t[:, ::rows, ::columns], **rest)


def _matmul(x: tf.Tensor, weights: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    return _epilogue(_product(_centred(x, input_zero_point), weights), **rest)


def _add(x: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    return _epilogue(_centred(x, input_zero_point), **rest)


def _mul(
    x: tf.Tensor, y: tf.Tensor, input_zero_point: int, y_zero_point: int, **rest: Any
) -> tf.Tensor:
    t = _centred(x, input_zero_point) * _centred(y, y_zero_point)
    return _epilogue(t, y.dtype == tf.float32, **rest)


def _avg_pool(
    x: tf.Tensor, ksize: list[int], count_padding: bool, input_zero_point: int, **rest: Any
) -> tf.Tensor:
    image, window = _with_rank(x, 4, input_zero_point), _window(rest)
    if count_padding:
        window = _explicit(window, image, ksize)
    pool = nodes.AvgPool(**_LOOSE, ksize=tuple(ksize), window=window).core
    t = pool(image)
    if window.padding == "EXPLICIT" and not count_padding:
        t = tf.math.divide_no_nan(t, pool(tf.ones_like(image[..., :1])))
    return _epilogue(t, **rest)


def _global_avg_pool(x: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    return _epilogue(tf.reduce_mean(_with_rank(x, 4, input_zero_point), (1, 2)), **rest)


def _dynamic_matmul(
    x: tf.Tensor, weights: tf.Tensor, input_scale: tf.Tensor, input_bias: tf.Tensor, **rest: Any
) -> tf.Tensor:
    y = x * input_scale + input_bias
    low = tf.minimum(tf.reduce_min(y, -1, keepdims=True), 0.0)
    high = tf.maximum(tf.reduce_max(y, -1, keepdims=True), 0.0)
    step = tf.maximum((high - low) * (1 / 255), _SMALLEST_ROW_STEP)
    inverse = 1.0 / step
    lowest = tf.math.rint(low * inverse)  # Minus the zero point.
    codes = tf.minimum(tf.math.rint(y * inverse), lowest + 255.0)
    t = _product(codes, weights) * step
    return _epilogue(t if rest["out_type"] == tf.float32 else _refusing_nan(t), **rest)


def _layer_norm(x: tf.Tensor, **rest: Any) -> tf.Tensor:
    return nodes.LayerNorm(**_LOOSE, **rest).compute(x)[0]


def _attention(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: Sequence[tf.Tensor], **attrs: Any
) -> tf.Tensor:
    tokens = [_with_rank(x, 3) for x in (query, key, value)]
    with_an_axis = [b + tf.zeros([1]) for b in bias]
    return nodes.Attention(**_LOOSE, **attrs).compute(*tokens, *with_an_axis)[0]


FORMS: dict[str, Callable[..., tf.Tensor]] = {
    "OctetAdd": _add,
    "OctetAttention": _attention,
    "OctetAvgPool": _avg_pool,
    "OctetConv2D": _conv2d,
    "OctetDepthwiseConv2D": _depthwise,
    "OctetDequantize": _dequantize,
    "OctetDynamicMatMul": _dynamic_matmul,
    "OctetGlobalAvgPool": _global_avg_pool,
    "OctetLayerNorm": _layer_norm,
    "OctetLookup": _lookup,
    "OctetMatMul": _matmul,
    "OctetMaxPool": _max_pool,
    "OctetMul": _mul,
    "OctetQuantize": _quantize,
}
