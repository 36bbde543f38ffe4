"""Group and instance normalization."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Graph, Tensor, constant
from tf_octet.ir.sizes import Dims, Found, Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators import norms
from tf_octet.operators.base import LOOSE, Form, Lowering
from tf_octet.operators.cast import centred
from tf_octet.operators.fused import Fused, portable_epilogue
from tf_octet.operators.norms import require


@dataclasses.dataclass(eq=False, kw_only=True)
class GroupNorm(Fused):
    """Normalizes each of a sample's `groups` runs of channels over all its positions."""

    groups: int
    epsilon: float

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        shape = tf.shape(operands[0])
        grouped = [shape[0], tf.reduce_prod(shape[1:-1]), self.groups, shape[-1] // self.groups]
        x = tf.reshape(operands[0], grouped)
        mean, variance = tf.nn.moments(x, (1, 3), keepdims=True)
        return tf.reshape((x - mean) * tf.math.rsqrt(variance + self.epsilon), shape)

    def output_sizes(self, sizes: Sizes) -> Found:
        return sizes.of(self.inputs[0])

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        return self.by_name(
            "GroupNorm",
            **arguments,
            x=operands[0],
            step=operands[1],
            groups=self.groups,
            epsilon=self.epsilon,
        )

    def lower_operands(
        self, lowering: Lowering
    ) -> tuple[list[Tensor], dict[str, Any], Array, Array]:
        x, encoding = lowering.codes(self.inputs[0]), lowering.encoding(self.inputs[0])
        arguments = {"input_zero_point": encoding.zero_point}
        return [x, constant(encoding.scale, tf.float32)], arguments, self.scale, self.bias


def collapse_group_norms(graph: Graph) -> Graph:
    """Needs the channels last."""
    return norms.collapse(graph, _ByGroups, GroupNorm)


class _ByGroups(norms.Reading):
    """The reductions see one view of the input: `[batch, positions..., groups, members...]`.

    Each tensor holds all the input's elements in order, or lines up with that view.
    """

    def __init__(self, region: Graph, sizes: Sizes) -> None:
        super().__init__(region, sizes)
        self._view: Dims = ()
        self._groups = 0

    def check_reshape(self, node: Stock) -> None:
        before, after = self.sizes.of(node.inputs[0]), self.sizes.of(node.output)
        require(before == after or math.prod(before) == self.count)

    def group_size(self, node: Stock) -> int:
        view, axes = self.sizes.of(node.inputs[0]), np.ravel(np.asarray(node.inputs[1].value))
        batch = self.sizes.of(self.region.inputs[0])[0]
        kept = sorted(set(range(len(view))) - set((axes % len(view)).tolist()))
        require(node.attr("keep_dims") and math.prod(view) == self.count and view[0] == batch)
        require(
            kept == [0]
            or (len(kept) == 2 and kept[0] == 0 and math.prod(view[kept[1] :]) == self.channels)
        )
        groups = view[kept[1]] if kept[1:] else 1
        require((self._view, self._groups) in (((), 0), (view, groups)))
        self._view, self._groups = view, groups
        return self.count // batch // groups

    def constants(self, node: Stock) -> dict[Tensor, Any]:
        operands = [self.sizes.of(tensor) for tensor in node.inputs if tensor.value is None]
        whole = all(math.prod(dims) == self.count for dims in operands)
        view = self.sizes.of(node.output) if whole else self._view
        for dims in (*operands, self.sizes.of(node.output)):
            require(len(dims) == len(view) and dims[:1] == view[:1])
            require(all(size in (1, full) for size, full in zip(dims, view, strict=True)))
        require(math.prod(view) == self.count)
        vectors = (t for t in node.inputs if t.value is not None and t.value.size > 1)
        return {tensor: self._by_channel(np.asarray(tensor.value), view) for tensor in vectors}

    def _by_channel(self, value: Array, view: Dims) -> Array:
        tails = [
            view[axis:] for axis in range(1, len(view)) if math.prod(view[axis:]) == self.channels
        ]
        require(tails and math.prod(value.shape[: -len(tails[0])]) == 1)
        return np.broadcast_to(value.reshape(value.shape[-len(tails[0]) :]), tails[0])

    def node_fields(self, scale: Any, bias: Any, epsilon: float, center: bool) -> dict[str, Any]:
        require(
            center
            and epsilon >= np.finfo(np.float32).tiny
            and (self.region.inputs[0].rank or 0) > 2
        )
        return {"scale": scale, "bias": bias, "epsilon": epsilon, "groups": self._groups}


def _portable(
    x: tf.Tensor, step: tf.Tensor, input_zero_point: int, groups: int, epsilon: float, **rest: Any
) -> tf.Tensor:
    norm = GroupNorm(**LOOSE, groups=groups, epsilon=epsilon)
    return portable_epilogue(norm.core(centred(x, input_zero_point) * step), **rest)


FORMS: dict[str, Form] = {"OctetGroupNorm": _portable}
