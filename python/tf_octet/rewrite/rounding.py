"""Takes out the rounding that a model does itself, since the int8 ops round in its place.

These are the only passes that change the float function, by that rounding's error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_octet.ir import execute, products
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.scheme import ACTIVATION_CODES, WEIGHT_CODES
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators import Activation, Affine
from tf_octet.operators.activation import Grid

_FAKE = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars")
_ROUND_TRIPS = tuple(f"QuantizeAndDequantize{version}" for version in ("V2", "V3", "V4"))


def drop_rounding(graph: Graph) -> Graph:
    sizes = functools.cache(lambda: Sizes(graph))

    def rule(node: Stock, editor: Editor) -> Tensor | None:
        if node.op in (*_FAKE, *_ROUND_TRIPS):
            return _learnt_range(node, editor)
        return _keras_int8(node, editor, sizes) if node.op in ("RealDiv", "DivNoNan") else None

    return rewrite(graph, Stock, rule)


def _learnt_range(node: Stock, editor: Editor) -> Tensor | None:
    """An op of quantization-aware training becomes a clamp that remembers its grid."""
    x, *settings = node.inputs
    if node.float_reason or x.dtype != tf.float32 or not x.rank or node.attr("axis", -1) != -1:
        return None
    if any(tensor.value is None for tensor in settings):
        return None
    bits = int(np.asarray(settings[2].value)) if len(settings) > 2 else node.attr("num_bits")
    if not node.attr("range_given", True):  # It follows each tensor's own range, and clips nothing.
        return x if bits >= ACTIVATION_CODES.bits else None
    far = tf.constant([-1e30, 1e30])
    low, high = node.compute(far, *map(execute.known_value, settings))[0].numpy().tolist()
    if not low <= 0 <= high or low == high:
        return None
    steps = 2**bits - 1 - (node.attr("narrow_range") and node.attr("signed_input", True))
    scale = (high - low) / steps
    grid = Grid(scale, round(-low / scale)) if bits <= ACTIVATION_CODES.bits else None
    return editor.build(Affine, node, [x], activation=Activation(low=low, high=high, grid=grid))


def _keras_int8(node: Stock, editor: Editor, sizes: Callable[[], Sizes]) -> Tensor | None:
    """Keras's own int8 layers compute `round(x * s) @ codes / (s * scales)`.

    The factor `s` takes each row into int8, and cancels once the rounding is gone.
    """
    numerator = _uncast(node.inputs[0], editor)
    if gather := editor.stock(numerator, "GatherV2"):
        return _keras_table(node, gather, editor)
    after = editor.stock(numerator, "Reshape")
    product = editor.stock(after.inputs[0] if after else numerator, *products.MATMULS, "Einsum")
    terms = product and products.einsum_terms(product)
    if (
        not product
        or not terms
        or product.inputs[1].value is None
        or node.output.dtype != tf.float32
    ):
        return None
    before = editor.stock(product.inputs[0], "Reshape")
    scaled = _before_rounding((before or product).inputs[0], editor)
    divisor = editor.stock(node.inputs[1], "Mul")
    parts = divisor.inputs if divisor else [node.inputs[1], constant(1, tf.float32)]
    moved, scales = sorted(parts, key=lambda tensor: tensor.value is not None)
    if not scaled or scales.value is None or not scales.value.all():
        return None
    x, factor = scaled.inputs
    rows = _row_axes(factor, x, editor)
    if not rows or terms[0][:rows] != terms[2][:rows] or set(terms[0][:rows]) & set(terms[1]):
        return None
    # Every step must keep the axes of the rows in front.
    steps = (scaled.output, product.inputs[0], numerator, moved, node.output)
    if len({sizes().of(tensor)[:rows] for tensor in steps}) > 1 or moved.rank != node.output.rank:
        return None
    if numerator.shape != node.output.shape or _before_moves(moved, rows, editor) is not factor:
        return None

    def in_float(step: Stock | None, first: Tensor, *rest: Tensor) -> Tensor:
        if step is None:
            return first
        types = {name: tf.float32 for name in ("T", "Ta", "Tb", "Tout") if name in step.attrs}
        inputs, outputs = [first, *(rest or step.inputs[1:])], [step.output.like(dtype=tf.float32)]
        return editor.copy(step.with_attrs(**types), inputs=inputs, outputs=outputs)

    weights = constant(product.inputs[1].value, tf.float32, product.inputs[1].name)
    sums = in_float(after, in_float(product, in_float(before, x), weights))
    return editor.trace(node, tf.divide, sums, scales)[0]


def _uncast(tensor: Tensor, editor: Editor) -> Tensor:
    """Before casts that lose nothing of an int8, or that end in float32."""
    while (cast := editor.stock(tensor, "Cast")) and cast.inputs[0].dtype.is_integer:
        if cast.inputs[0].dtype.size > tensor.dtype.size or tensor.dtype.is_unsigned:
            break
        tensor = cast.inputs[0]
    return tensor


def _before_rounding(codes: Tensor, editor: Editor) -> Stock | None:
    """The product that is rounded, clipped to no less than int8's symmetric range, and cast."""
    cast = editor.stock(_uncast(codes, editor), "Cast")
    if cast is None or cast.output.dtype != tf.int8:
        return None
    tensor = cast.inputs[0]
    while clip := editor.stock(tensor, "Maximum", "Minimum", "ClipByValue"):
        signs = {"Maximum": [-1], "Minimum": [1]}.get(clip.op, [-1, 1])
        for sign, bound in zip(signs, clip.inputs[1:], strict=True):
            if bound.value is None or bound.rank or sign * bound.value < WEIGHT_CODES.largest:
                return None
        tensor = clip.inputs[0]
    rounding = editor.stock(tensor, "Round", "Rint")
    return rounding and editor.stock(rounding.inputs[0], "Mul")


def _row_axes(factor: Tensor, x: Tensor, editor: Editor) -> int:
    """For `127 / (max(abs(x)) + epsilon)` over the last axes: how many come before them. Else 0."""
    quotient = editor.stock(factor, "RealDiv")
    padded = quotient and editor.stock(quotient.inputs[1], "AddV2")
    peak = padded and editor.stock(padded.inputs[0], "Max")
    size = peak and editor.stock(peak.inputs[0], "Abs")
    if not (quotient and padded and peak and size and x.rank) or size.inputs[0] is not x:
        return 0
    top, epsilon, axes = quotient.inputs[0].value, padded.inputs[1].value, peak.inputs[1].value
    if top is None or epsilon is None or axes is None or not peak.attr("keep_dims"):
        return 0
    rows = x.rank - axes.size
    fits = (
        top.size == epsilon.size == 1 and top.item() == WEIGHT_CODES.largest and epsilon.item() > 0
    )
    return rows if fits and sorted(np.ravel(axes) % x.rank) == list(range(rows, x.rank)) else 0


def _before_moves(tensor: Tensor, rows: int, editor: Editor) -> Tensor:
    """Before the moves that leave the order of the rows as it is."""
    while move := editor.stock(tensor, "Transpose", "ExpandDims", "Squeeze", "Reshape"):
        order = move.inputs[1].value if move.op == "Transpose" else np.arange(rows)
        if order is None or order[:rows].tolist() != list(range(rows)):
            break
        tensor = move.inputs[0]
    return tensor


def _keras_table(node: Stock, gather: Stock, editor: Editor) -> Tensor | None:
    """Rows of codes, over the scales of the same rows, are rows of one float table."""
    expand = editor.stock(node.inputs[1], "ExpandDims")
    lookup = expand and editor.stock(expand.inputs[0], "GatherV2")
    if not (expand and lookup) or lookup.inputs[1] is not gather.inputs[1]:
        return None
    codes, scales = gather.inputs[0].value, lookup.inputs[0].value
    if codes is None or scales is None or codes.ndim != 2 or scales.shape != codes.shape[:1]:
        return None
    plain = all(g.inputs[2].value == 0 and not g.attr("batch_dims") for g in (gather, lookup))
    if not plain or expand.inputs[1].value != -1 or not scales.all() or scales.dtype != np.float32:
        return None
    table = constant(codes / scales[:, None], tf.float32, gather.inputs[0].name)
    return editor.trace(node, tf.gather, table, gather.inputs[1])[0]
