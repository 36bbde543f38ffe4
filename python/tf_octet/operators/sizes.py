"""Finds out which free dimensions are equal.

A free dimension stands as a large random number. Shape arithmetic then runs on those numbers, and
two sizes come out equal only if they are the same product of the same dimensions.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_octet import operators
from tf_octet.ir import products
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.stock import ELEMENTWISE, Stock

Dims = tuple[int, ...]

_BROADCASTS = ELEMENTWISE | {"BiasAdd", "Softmax"}
_SELECTS = ("StridedSlice", "GatherV2", "Unpack")
_LONGEST_SHAPE = 16


class Sizes:
    """The dimensions of every tensor of known rank in a graph.

    With `masks_fit`, an attention mask is taken to have no more samples than the tokens have.
    """

    def __init__(self, graph: Graph, masks_fit: bool = False) -> None:
        self._masks_fit = masks_fit
        self._random = random.Random(0)
        self._dims: dict[Tensor, Dims] = {}
        self._values: dict[Tensor, Array] = {}  # Of small integer tensors, as Python integers.
        for node in graph.nodes:
            if not node.outputs or any(t.shape is None for t in node.inputs + node.outputs):
                continue
            found = self._infer(node, [self.of(tensor) for tensor in node.inputs])
            if found is not None and len(found) == node.output.rank:
                self._dims[node.output] = self._filled(node.output, found)
            if isinstance(node, Stock) and node.output.dtype.is_integer:
                self._values.update(zip(node.outputs, self._evaluate(node), strict=False))

    def of(self, tensor: Tensor) -> Dims:
        if tensor not in self._dims:
            self._dims[tensor] = self._filled(tensor, tensor.shape or ())
        return self._dims[tensor]

    def same(self, a: Tensor, b: Tensor) -> bool:
        return a.shape is not None and b.shape is not None and self.of(a) == self.of(b)

    def _filled(self, tensor: Tensor, found: Sequence[int | None]) -> Dims:
        known = (b if a is None else a for a, b in zip(tensor.shape or (), found, strict=True))
        return tuple(self._random.getrandbits(64) | 2**64 if n is None else n for n in known)

    def _infer(self, node: Node, dims: list[Dims]) -> Sequence[int | None] | None:
        if isinstance(node, operators.Attention):
            masks = [] if self._masks_fit else dims[3:]
            batches = [own[:1] for own in dims[:3]] + [own[:-3] for own in masks]
            return (*_broadcast(batches), dims[0][1], None)
        if isinstance(node, operators.MatMul | operators.LayerNorm):
            return (*dims[0][:-1], None)
        if isinstance(node, operators.Affine | operators.Lookup) or node.kind in _BROADCASTS:
            return _broadcast(dims)
        if not isinstance(node, Stock):
            return None
        if terms := products.einsum_terms(node):
            axes = [
                dict(zip(term, own, strict=True)) for term, own in zip(terms, dims, strict=False)
            ]
            return [_broadcast([(a[x],) for a in axes if x in a])[0] for x in terms[2]]
        operand = self._value(node.inputs[1]) if len(dims) > 1 else None
        if operand is None:
            return None
        if node.op == "Transpose" and node.inputs[1].value is not None:
            return [dims[0][axis] for axis in operand]
        if node.op == "Reshape":
            whole, known = math.prod(dims[0]), math.prod(n for n in operand.flat if n >= 0)
            rest = whole // known if known and whole % known == 0 else None
            return [rest if n < 0 else n for n in operand.flat]
        return None

    def _value(self, tensor: Tensor) -> Array | None:
        if tensor.value is None:
            return self._values.get(tensor)
        small = tensor.dtype.is_integer and tensor.value.size <= _LONGEST_SHAPE
        return tensor.value.astype(object) if small else None

    def _evaluate(self, node: Stock) -> list[Array]:
        """Only moves and products are followed, since a comparison would see the stand-ins."""
        if node.op == "Shape":
            return [np.array(self.of(node.inputs[0]), object)]
        values = [value for value in map(self._value, node.inputs) if value is not None]
        if len(values) < len(node.inputs):
            return []
        if node.op == "Mul":
            return [np.asarray(values[0] * values[1], object)]
        if node.op == "Prod" and node.inputs[0].rank == 1 and node.output.shape == ():
            return [np.array(math.prod(values[0]), object)]
        if node.op in ("Pack", "ConcatV2") and node.output.rank == 1:
            return [np.hstack(values if node.op == "Pack" else values[:-1])]
        if node.op in _SELECTS and all(t.value is not None for t in node.inputs[1:]):
            places = np.arange(values[0].size).reshape(values[0].shape)
            others = (tf.constant(tensor.value) for tensor in node.inputs[1:])
            picks = node.compute(tf.constant(places, node.output.dtype), *others)
            return [np.asarray(values[0].ravel()[pick.numpy()], object) for pick in picks]
        return []


def _broadcast(shapes: Sequence[Dims]) -> list[int | None]:
    """None where it depends on which of several free dimensions is 1."""
    result: list[int | None] = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = {shape[-back] for shape in shapes if len(shape) >= back} - {1}
        result.append(None if len(sizes) > 1 else max(sizes, default=1))
    return result
