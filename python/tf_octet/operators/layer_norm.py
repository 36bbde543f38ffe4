"""Layer and RMS normalization of the last axis."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators import norms
from tf_octet.operators.base import FLOAT_OP, LOOSE, Form, Lowering, Operator
from tf_octet.operators.norms import require
from tf_octet.ops import Ops


@dataclasses.dataclass(eq=False, kw_only=True)
class LayerNorm(Operator):
    """Normalizes the last axis. Without `center` the mean stays, as in RMS normalization."""

    by_row = True

    scale: Array = dataclasses.field(repr=False)
    bias: Array = dataclasses.field(repr=False)
    epsilon: float
    center: bool

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        [x] = inputs
        if self.center:
            x = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(x), -1, keepdims=True)
        return [x * tf.math.rsqrt(variance + self.epsilon) * self.scale + self.bias]

    def output_sizes(self, sizes: Sizes) -> Found:
        return sizes.of(self.inputs[0])

    def obstacle(self) -> str | None:
        return FLOAT_OP

    def lower_float(self, lowering: Lowering) -> Node:
        def function(x: tf.Tensor) -> tf.Tensor:
            ops = Ops.create().int8
            return ops.layer_norm(x, self.scale, self.bias, self.epsilon, center=self.center).output

        return self.call(function, [lowering.real(self.inputs[0])], self.output)


def collapse_layer_norms(graph: Graph) -> Graph:
    return norms.collapse(graph, _ByRows, LayerNorm)


class _ByRows(norms.Reading):
    """Each tensor holds the input's elements or its rows, in order."""

    def check_reshape(self, node: Stock) -> None:
        """Any will do."""

    def group_size(self, node: Stock) -> int:
        dims, axes = self.sizes.of(node.inputs[0]), np.ravel(np.asarray(node.inputs[1].value))
        require(self._has_rows(dims) and (axes % len(dims)).tolist() == [len(dims) - 1])
        return self.channels

    def constants(self, node: Stock) -> dict[Tensor, Any]:
        """An operand may repeat a row's value along the row, or a channel's over all rows."""
        full = self.sizes.of(node.output)
        for tensor in node.inputs:
            dims = self.sizes.of(tensor)
            if tensor.value is None:
                require(dims == full or (self._has_rows(full) and dims == (*full[:-1], 1)))
            elif tensor.value.size != 1:
                require(self._has_rows(full) and tensor.value.size == dims[-1] == full[-1])
        return {}

    def check_batch_norm(self, node: Stock) -> None:
        """Keras 2 makes each row a channel."""
        dims = self.sizes.of(node.inputs[0])
        require(node.attr("data_format") == "NCHW" and dims[0] == 1)
        require(self._has_rows((dims[1], math.prod(dims[2:]))))

    def node_fields(self, scale: Any, bias: Any, epsilon: float, center: bool) -> dict[str, Any]:
        require(self.channels > 1)
        return {"scale": scale, "bias": bias, "epsilon": epsilon, "center": center}

    def _has_rows(self, dims: tuple[int, ...]) -> bool:
        return dims[-1:] == (self.channels,) and math.prod(dims) == self.count


def _portable(x: tf.Tensor, **rest: Any) -> tf.Tensor:
    return LayerNorm(**LOOSE, **rest).compute(x)[0]


PATTERNS = [collapse_layer_norms]
FORMS: dict[str, Form] = {"OctetLayerNorm": _portable}
