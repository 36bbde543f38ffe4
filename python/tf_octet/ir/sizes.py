"""Finds out which free dimensions are equal.

A free dimension stands as a random number of 128 bits. Sums and products then run on those numbers,
so two sizes come out equal only if they are the same polynomial of the same dimensions. Any other
function of sizes gives a new stand-in, the same one for the same arguments.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir import products
from tf_octet.ir.graph import Array, Graph, Node, Shape, Tensor
from tf_octet.ir.stock import BATCH_NORMS, ELEMENTWISE, SPLITS, Stock

Dims = tuple[int, ...]
# The sizes of a node's outputs, with None for those of which nothing is known.
Found = Sequence[int | None] | None

_SELECTS = ("StridedSlice", "GatherV2", "Unpack")
_ON_STATIC = {"AddV2": np.add, "Sub": np.subtract, "FloorDiv": np.floor_divide}
_LONGEST_SHAPE = 16
_LARGEST_STATIC = 2**63


class Sizes:
    """The dimensions of every tensor of known rank in a graph.

    A node that is not a stock op gives its own through a method `output_sizes(sizes)`.
    """

    def __init__(self, graph: Graph, assumed: Mapping[Tensor, Dims] | None = None) -> None:
        """`assumed` has dimensions that the caller answers for."""
        assumed = assumed or {}
        self._random = random.Random(0)
        self._dims: dict[Tensor, Dims] = dict(assumed)
        self._values: dict[Tensor, Array] = {}  # Of small integer tensors, as Python integers.
        self._stand_ins: dict[Hashable, int] = {}
        self._joined: dict[int, frozenset[int]] = {}  # The sizes that a stand-in broadcasts.
        for node in graph.nodes:
            if not node.outputs or any(t.shape is None for t in node.inputs + node.outputs[:1]):
                continue
            found = self._infer(node)
            for output in node.outputs if node.kind in SPLITS else node.outputs[:1]:
                if found is not None and len(found) == output.rank and output not in assumed:
                    self._dims[output] = self._filled(output, found)
            if isinstance(node, Stock) and node.output.dtype.is_integer:
                self._values.update(zip(node.outputs, self._evaluate(node), strict=False))

    def of(self, tensor: Tensor) -> Dims:
        if tensor not in self._dims:
            self._dims[tensor] = self._filled(tensor, tensor.shape or ())
        return self._dims[tensor]

    def same(self, a: Tensor, b: Tensor) -> bool:
        return a.shape is not None and b.shape is not None and self.of(a) == self.of(b)

    def static(self, tensor: Tensor) -> Shape | None:
        """Its shape, with the sizes that TensorFlow leaves free though no input changes them."""
        return tensor.shape and tuple(
            n if 0 <= n < _LARGEST_STATIC else None for n in self.of(tensor)
        )

    def value(self, tensor: Tensor) -> Array | None:
        """The content of a small integer tensor, if it follows from sizes."""
        return small_constant(tensor) if tensor.value is not None else self._values.get(tensor)

    def divide(self, size: int, divisor: int) -> int:
        """`size // divisor`."""
        exact = divisor == 1 or size < _LARGEST_STATIC
        return size // divisor if exact else self._stand_in(("//", size, divisor))

    def broadcast(self, shapes: Sequence[Dims]) -> list[int]:
        result = []
        for back in range(max(map(len, shapes)), 0, -1):
            sizes = {shape[-back] for shape in shapes if len(shape) >= back} - {1}
            parts = frozenset().union(*(self._joined.get(size, [size]) for size in sizes))
            if len(parts) < 2 or min(parts) < _LARGEST_STATIC:
                result.append(min(parts, default=1))
            else:  # It depends on which of them are 1.
                result.append(self._stand_in(parts))
                self._joined[result[-1]] = parts
        return result

    def _stand_in(self, key: Hashable) -> int:
        return self._stand_ins.setdefault(key, stand_in(self._random))

    def _filled(self, tensor: Tensor, found: Sequence[int | None]) -> Dims:
        known = (b if a is None else a for a, b in zip(tensor.shape or (), found, strict=True))
        return tuple(stand_in(self._random) if n is None else int(n) for n in known)

    def _infer(self, node: Node) -> Found:
        if not isinstance(node, Stock):
            return getattr(node, "output_sizes", lambda _: None)(self)
        rule = _RULES.get(node.op)
        return rule(self, node, *map(self.of, node.inputs)) if rule else None

    def _evaluate(self, node: Stock) -> list[Array]:
        if node.op == "Shape":
            return [np.array(self.of(node.inputs[0]), object)]
        values = [value for value in map(self.value, node.inputs) if value is not None]
        if len(values) < len(node.inputs):
            return []
        if node.op in _ON_STATIC and all(np.all(abs(value) < 2**30) for value in values):
            divides_by_zero = node.op == "FloorDiv" and not np.all(values[1])
            return [] if divides_by_zero else [np.asarray(_ON_STATIC[node.op](*values), object)]
        return evaluate(node, values)


def stand_in(source: random.Random) -> int:
    return source.getrandbits(128) | 2**128


def small_constant(tensor: Tensor) -> Array | None:
    value = tensor.value
    small = value is not None and tensor.dtype.is_integer and value.size <= _LONGEST_SHAPE
    return np.asarray(value).astype(object) if small else None


def evaluate(node: Stock, values: list[Array]) -> list[Array]:
    """Runs a move or a product on stand-ins. Other ops, such as comparisons, give nothing."""
    if node.op == "Mul":
        return [np.asarray(values[0] * values[1], object)]
    if node.op == "Cast" and node.output.dtype in (tf.int32, tf.int64):
        return values
    if node.op == "Prod" and node.inputs[0].rank == 1 and node.output.shape == ():
        return [np.array(math.prod(values[0]), object)]
    if node.op == "Pack":
        return [np.stack(values, node.attr("axis"))]
    if node.op == "ConcatV2" and node.inputs[-1].value is not None:
        return [np.concatenate(values[:-1], values[-1].item())]
    if node.op in _SELECTS and all(t.value is not None for t in node.inputs[1:]):
        places = np.arange(values[0].size).reshape(values[0].shape)
        others = (tf.constant(tensor.value) for tensor in node.inputs[1:])
        picks = node.compute(tf.constant(places, node.output.dtype), *others)
        return [np.asarray(values[0].ravel()[pick.numpy()], object) for pick in picks]
    return []


def _axes(tensor: Tensor, rank: int) -> list[int] | None:
    return None if tensor.value is None else (np.ravel(tensor.value) % max(rank, 1)).tolist()


def _broadcast(sizes: Sizes, node: Stock, *dims: Dims) -> Found:
    return sizes.broadcast(dims)


def _first(sizes: Sizes, node: Stock, x: Dims, *_: Dims) -> Found:
    return x


def _batch(sizes: Sizes, node: Stock, *dims: Dims) -> Found:
    x = dims[2 if node.op in products.TRANSPOSED_CONVS else 0]
    return [*x[:1], *[None] * (len(x) - 1)]


def _product(sizes: Sizes, node: Stock, *dims: Dims) -> Found:
    if not (terms := products.einsum_terms(node)):
        return None
    axes = [dict(zip(*pair, strict=True)) for pair in zip(terms, dims, strict=False)]
    return [sizes.broadcast([(a[x],) for a in axes if x in a])[0] for x in terms[2]]


def _transpose(sizes: Sizes, node: Stock, x: Dims, _: Dims) -> Found:
    order = _axes(node.inputs[1], len(x))
    return order and [x[axis] for axis in order]


def _reshape(sizes: Sizes, node: Stock, x: Dims, _: Dims) -> Found:
    if (target := sizes.value(node.inputs[1])) is None:
        return None
    whole, known = math.prod(x), math.prod(n for n in target.flat if n >= 0)
    rest = whole // known if known and whole % known == 0 else None
    return [rest if n < 0 else n for n in target.flat]


def _given(index: int) -> Callable[..., Found]:
    def rule(sizes: Sizes, node: Stock, *_: Dims) -> Found:
        target = sizes.value(node.inputs[index])
        return None if target is None else list(target.flat)

    return rule


def _reduce(sizes: Sizes, node: Stock, x: Dims, _: Dims) -> Found:
    if (axes := _axes(node.inputs[1], len(x))) is None:
        return None
    keeps = node.attr("keep_dims")
    return [1 if axis in axes else n for axis, n in enumerate(x) if keeps or axis not in axes]


def _expand(sizes: Sizes, node: Stock, x: Dims, _: Dims) -> Found:
    axes = _axes(node.inputs[1], len(x) + 1)
    return axes and [*x[: axes[0]], 1, *x[axes[0] :]]


def _pack(sizes: Sizes, node: Stock, x: Dims, *others: Dims) -> Found:
    axis = node.attr("axis") % (len(x) + 1)
    return [*x[:axis], 1 + len(others), *x[axis:]]


def _unpack(sizes: Sizes, node: Stock, x: Dims) -> Found:
    return [n for axis, n in enumerate(x) if axis != node.attr("axis") % len(x)]


def _squeeze(sizes: Sizes, node: Stock, x: Dims) -> Found:
    axes = [axis % len(x) for axis in node.attr("squeeze_dims", [])]
    return [n for axis, n in enumerate(x) if axis not in axes]


def _pad(sizes: Sizes, node: Stock, x: Dims, *_: Dims) -> Found:
    pads = sizes.value(node.inputs[1])
    return None if pads is None else [n + sum(pair) for n, pair in zip(x, pads, strict=True)]


def _tile(sizes: Sizes, node: Stock, x: Dims, _: Dims) -> Found:
    counts = sizes.value(node.inputs[1])
    return None if counts is None else [n * count for n, count in zip(x, counts, strict=True)]


def _concat(sizes: Sizes, node: Stock, *dims: Dims) -> Found:
    if not (axes := _axes(node.inputs[-1], len(dims[0]))):
        return None
    columns = enumerate(zip(*dims[:-1], strict=True))
    return [sum(column) if axis in axes else column[0] for axis, column in columns]


def _split(sizes: Sizes, node: Stock, *dims: Dims) -> Found:
    x, axis = (dims[1], node.inputs[0]) if node.op == "Split" else (dims[0], node.inputs[2])
    axes = _axes(axis, len(x))
    part = axes and node.op == "Split" and sizes.divide(x[axes[0]], len(node.outputs))
    return axes and [part or None if i in axes else n for i, n in enumerate(x)]


def _gather(sizes: Sizes, node: Stock, x: Dims, indexes: Dims, _: Dims) -> Found:
    if not (axes := _axes(node.inputs[2], len(x))) or node.attr("batch_dims") < 0:
        return None
    return [*x[: axes[0]], *indexes[node.attr("batch_dims") :], *x[axes[0] + 1 :]]


def _slice(sizes: Sizes, node: Stock, x: Dims, *_: Dims) -> Found:
    begin, size = map(sizes.value, node.inputs[1:])
    if size is None:
        return None
    starts = [None] * len(x) if begin is None else begin
    triples = zip(x, starts, size, strict=True)
    return [count if count >= 0 else n if start == 0 else None for n, start, count in triples]


def _strided_slice(sizes: Sizes, node: Stock, x: Dims, *_: Dims) -> Found:
    """An axis has a known size if the slice runs from end to end, or if all of it is static."""
    if (strides := node.inputs[3].value) is None:
        return None

    def marked(mask: str) -> list[bool]:
        return [node.marks(mask, i) for i in range(len(strides))]

    def bound(index: int, entry: int, is_open: bool) -> int | None:
        values = sizes.value(node.inputs[index])
        return None if is_open else _LARGEST_STATIC if values is None else values[entry]

    new, ellipsis, shrink, begin, end = map(
        marked, ("new_axis", "ellipsis", "shrink_axis", "begin", "end")
    )
    rest, result = list(x), list[Any]()
    for i, stride in enumerate(strides):
        if ellipsis[i]:
            count = len(rest) - new[i + 1 :].count(False)
            result, rest = result + rest[:count], rest[count:]
        elif new[i]:
            result.append(1)
        elif shrink[i]:
            del rest[0]
        else:
            size, step = rest.pop(0), abs(int(stride))
            first, stop = bound(1, i, begin[i]), bound(2, i, end[i])
            if begin[i] and end[i]:
                result.append(sizes.divide(size - 1, step) + 1)
            else:
                static = all(abs(n or 0) < _LARGEST_STATIC for n in (size, first, stop))
                result.append(len(range(size)[first : stop : int(stride)]) if static else None)
    return result + rest


def _resize(sizes: Sizes, node: Stock, x: Dims, _: Dims) -> Found:
    size = sizes.value(node.inputs[1])
    return [x[0], *([None, None] if size is None else size), x[3]]


def _depth_to_space(sizes: Sizes, node: Stock, x: Dims) -> Found:
    block, last = node.attr("block_size"), node.attr("data_format") == "NHWC"
    return [x[0], x[1] * block, x[2] * block, None] if last else _batch(sizes, node, x)


_KINDS: list[tuple[Iterable[str], Callable[..., Found]]] = [
    (ELEMENTWISE, _broadcast),
    (("BiasAdd", "Softmax", "LogSoftmax", "Cumsum", "ReverseV2", "EnsureShape", "LRN"), _first),
    ((*BATCH_NORMS, "MatrixBandPart"), _first),
    ((*products.CONVS, *products.TRANSPOSED_CONVS, "SpaceToDepth"), _batch),
    (("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", "ExtractImagePatches"), _batch),
    ((*products.MATMULS, "Einsum"), _product),
    (("Transpose",), _transpose),
    (("Reshape",), _reshape),
    (("Fill",), _given(0)),
    (("BroadcastTo",), _given(1)),
    (("Mean", "Sum", "Max", "Min", "Any", "All"), _reduce),
    (("ExpandDims",), _expand),
    (("Pack",), _pack),
    (("Unpack",), _unpack),
    (("Squeeze",), _squeeze),
    (("Pad", "PadV2", "MirrorPad"), _pad),
    (("Tile",), _tile),
    (("ConcatV2",), _concat),
    (("Split", "SplitV"), _split),
    (("GatherV2",), _gather),
    (("Slice",), _slice),
    (("StridedSlice",), _strided_slice),
    (("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"), _resize),
    (("DepthToSpace",), _depth_to_space),
]
_RULES = {op: rule for ops, rule in _KINDS for op in ops}
