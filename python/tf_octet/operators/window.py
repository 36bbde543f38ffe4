"""How convolutions and pools slide over an image."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.base import Operator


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

    def stock_padding(self) -> Any:
        """As TensorFlow's convolutions take it."""
        if self.padding != "EXPLICIT":
            return self.padding
        return [[0, 0], list(self.pads[:2]), list(self.pads[2:]), [0, 0]]

    def patches(
        self, x: Array, ksize: tuple[int, ...], output_shape: tuple[int, ...], positions: Array
    ) -> Array:
        """The `[patch, height, width, channel]` cells that the outputs at flat positions read."""
        image, *at = np.unravel_index(positions, output_shape[:-1])
        rows, columns = (
            self._cells(axis, ksize[axis], x.shape[1 + axis], output_shape[1 + axis], at[axis])
            for axis in (0, 1)
        )
        rows, columns = rows[:, :, None], columns[:, None, :]
        inside = (rows >= 0) & (rows < x.shape[1]) & (columns >= 0) & (columns < x.shape[2])
        patches: Array = x[image[:, None, None], rows % x.shape[1], columns % x.shape[2]]
        patches[~inside] = 0
        return patches

    def _cells(self, axis: int, taps: int, size: int, outputs: int, at: Array) -> Array:
        stride, dilation = self.strides[axis], self.dilations[axis]
        before = self.pads[2 * axis] if self.padding == "EXPLICIT" else 0
        if self.padding == "SAME":
            before = max((outputs - 1) * stride + (taps - 1) * dilation + 1 - size, 0) // 2
        cells: Array = at[:, None] * stride - before + np.arange(taps) * dilation
        return cells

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


@dataclasses.dataclass(eq=False, kw_only=True)
class Sliding(Operator):
    """An op that slides a window over its first input."""

    window: Window

    def kernel_size(self) -> tuple[int, ...]:
        raise NotImplementedError

    def with_padding(self, value: float, pads: Array) -> dict[str, Any] | None:
        """The fields with which it pads its input itself, by `[axis, side]`. None if it cannot."""
        if value != 0 or self.window.padding == "SAME":
            return None
        return {"window": self.padded_window(pads)}

    def padded_window(self, pads: Array) -> Window:
        total = pads.ravel() + (self.window.pads or 0)
        return dataclasses.replace(self.window, padding="EXPLICIT", pads=tuple(total.tolist()))

    def output_sizes(self, sizes: Sizes) -> Found:
        window, (batch, *sides, _) = self.window, sizes.of(self.inputs[0])

        def side(axis: int) -> int:
            reach = (self.kernel_size()[axis] - 1) * window.dilations[axis]
            padding = reach if window.padding == "SAME" else sum(window.pads[2 * axis :][:2])
            return sizes.divide(sides[axis] + padding - reach - 1, window.strides[axis]) + 1

        return (batch, side(0), side(1), None)


def spelled_out(window: Window, x: tf.Tensor, ksize: Any) -> Window:
    """The same window with "SAME" spelled out, for where the stock op would pad in another way."""
    if window.padding != "SAME":
        return window
    span = (tf.convert_to_tensor(ksize) - 1) * window.dilations + 1
    total = tf.maximum(span - 1 - (tf.shape(x)[1:3] - 1) % window.strides, 0)
    pads = [side for n in tf.unstack(total, 2) for side in (n // 2, n - n // 2)]
    return dataclasses.replace(window, padding="EXPLICIT", pads=tuple(pads))
