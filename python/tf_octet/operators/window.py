"""How convolutions and pools slide over an image."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tf_octet.ir.stock import Stock


@dataclasses.dataclass(frozen=True)
class Window:
    """How a filter or a pool slides. Pairs are height, then width.

    Attributes:
        padding: "VALID", "SAME" or "EXPLICIT".
        pads: Top, bottom, left and right, with "EXPLICIT" only.
    """

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: str = "VALID"
    pads: tuple[int, ...] = ()

    def padded(self, x: tf.Tensor, value: float = 0.0) -> tuple[tf.Tensor, str]:
        """Applies explicit padding, and returns the padding mode that is left to the op."""
        if self.padding != "EXPLICIT":
            return x, self.padding
        pads = [(0, 0), self.pads[:2], self.pads[2:], (0, 0)]
        return tf.pad(x, pads, constant_values=value), "VALID"

    @classmethod
    def of(cls, node: Stock) -> Window | None:
        """That of a stock op, unless it also slides over the batch or the channels."""
        strides, dilations = node.attr("strides"), node.attr("dilations", [1] * 4)
        if node.inputs[0].rank != 4 or max(strides[::3] + dilations[::3]) > 1:
            return None
        pads = tuple(node.attr("explicit_paddings", [])[2:6])
        return cls(tuple(strides[1:3]), tuple(dilations[1:3]), node.attr("padding"), pads)

    @classmethod
    def take(cls, attrs: dict[str, Any]) -> Window:
        """Takes a window out of a model op's attributes."""
        strides, padding, pads = map(attrs.pop, ("strides", "padding", "explicit_paddings"))
        return cls(tuple(strides), tuple(attrs.pop("dilations", (1, 1))), padding, tuple(pads))

    def attrs(self) -> dict[str, Any]:
        """The attributes that pools and convolutions share."""
        return {"strides": self.strides, "padding": self.padding, "explicit_paddings": self.pads}


def spelled_out(window: Window, x: tf.Tensor, ksize: Any) -> Window:
    """The same window with "SAME" spelled out, for where the stock op would pad in another way."""
    if window.padding != "SAME":
        return window
    span = (tf.convert_to_tensor(ksize) - 1) * window.dilations + 1
    total = tf.maximum(span - 1 - (tf.shape(x)[1:3] - 1) % window.strides, 0)
    pads = [side for n in tf.unstack(total, 2) for side in (n // 2, n - n // 2)]
    return dataclasses.replace(window, padding="EXPLICIT", pads=tuple(pads))
