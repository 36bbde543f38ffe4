"""Bilinear resizing."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Tensor
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Form, Lowering, Rule
from tf_octet.operators.cast import with_rank
from tf_octet.operators.fused import Fused, portable_epilogue

_MODES = ("align_corners", "half_pixel_centers")


@dataclasses.dataclass(eq=False, kw_only=True)
class Resize(Fused):
    """Its second input is the new height and width."""

    averages = True

    align_corners: bool
    half_pixel_centers: bool

    def _modes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _MODES}

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.ResizeBilinear(images=operands[0], size=operands[1], **self._modes())

    def output_sizes(self, sizes: Sizes) -> Found:
        size = sizes.value(self.inputs[1])
        return (sizes.of(self.inputs[0])[0], *([None, None] if size is None else size), None)

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        return self.by_name(
            "ResizeBilinear", **arguments, **self._modes(), x=operands[0], size=operands[1]
        )

    def lower_operands(
        self, lowering: Lowering
    ) -> tuple[list[Tensor], dict[str, Any], Array, Array]:
        inputs, arguments, scale, bias = super().lower_operands(lowering)
        return [*inputs, self.inputs[1]], arguments, scale, bias


def _recognize(node: Stock, editor: Editor) -> Tensor | None:
    if node.inputs[0].rank != 4 or node.inputs[0].value is not None:
        return None
    return editor.build(Resize, node, node.inputs, **{name: node.attr(name) for name in _MODES})


def _portable(x: tf.Tensor, size: tf.Tensor, input_zero_point: int, **rest: Any) -> tf.Tensor:
    modes = {name: rest.pop(name) for name in _MODES}
    t = tf.raw_ops.ResizeBilinear(images=with_rank(x, 4, input_zero_point), size=size, **modes)
    return portable_epilogue(t, **rest)


RULES: dict[str, Rule] = {"ResizeBilinear": _recognize}
FORMS: dict[str, Form] = {"OctetResizeBilinear": _portable}
