"""Layer and RMS normalization of the last axis.

A group of ops is one if its result has that normal form, so no spelling is listed. A form is a
polynomial in four unknowns: the element, its row's mean, its row's mean square, and the inverse
root of one polynomial of those two. A coefficient is a number, or one for each channel.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir import regions
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import BATCH_NORMS, Stock
from tf_octet.operators.base import FLOAT_OP, LOOSE, Form, Lowering, Operator
from tf_octet.ops import Ops

# The powers of the four unknowns in each term, and its coefficient.
_Polynomial = dict[tuple[int, ...], Any]
_ONE, _X, _MEAN, _SQUARE, _ROOT = (
    (0, 0, 0, 0),
    (1, 0, 0, 0),
    (0, 1, 0, 0),
    (0, 0, 1, 0),
    (0, 0, 0, 1),
)
_MEAN_SQUARED, _X_OVER_ROOT, _MEAN_OVER_ROOT = (0, 2, 0, 0), (1, 0, 0, 1), (0, 1, 0, 1)
_MEAN_OF_POWER = (_ONE, _MEAN, _SQUARE)

_POWERS = {"Square": 2, "Sqrt": 0.5, "Rsqrt": -0.5, "Reciprocal": -1}
_RESHAPES = ("Reshape", "ExpandDims", "Squeeze", "StridedSlice")
_OTHERS = "Add AddV2 BiasAdd Maximum Mean Mul Neg Pow RealDiv SquaredDifference Sub Sum"
_ON_SHAPES = ("Fill", "Pack", "Prod", "Shape")
_ALLOWED = {*_POWERS, *_RESHAPES, *_OTHERS.split(), *_ON_SHAPES, *BATCH_NORMS}
_MOST_TERMS = 16
# A constant such as 1 / channels has been rounded to float32.
_TOLERANCE = 1e-6


@dataclasses.dataclass(eq=False, kw_only=True)
class LayerNorm(Operator):
    """Normalizes the last axis. Without `center` the mean stays, as in RMS normalization."""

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
    sizes = functools.cache(lambda: Sizes(graph))

    def allowed(node: Node) -> bool:
        return isinstance(node, Stock) and node.op in _ALLOWED and not node.float_reason

    def choose(candidates: list[Graph]) -> tuple[Graph, dict[str, Any]] | None:
        for region in reversed(candidates):
            reduces = any(node.kind in ("Mean", "Sum", *BATCH_NORMS) for node in region.nodes)
            if reduces and (fields := _Reading(region, sizes()).fields()):
                return region, fields
        return None

    def build(editor: Editor, last: Node, x: Tensor, _: Graph, fields: dict[str, Any]) -> Tensor:
        return editor.build(LayerNorm, last, [x], **fields)

    return regions.collapse(graph, allowed, choose, build)


class _OtherError(Exception):
    """The region computes something else."""


def _require(condition: object) -> None:
    if not condition:
        raise _OtherError


class _Reading:
    """Finds a region's form. Each tensor holds the input's elements or its rows, in order."""

    def __init__(self, region: Graph, sizes: Sizes) -> None:
        self._region, self._sizes = region, sizes
        self._channels = region.inputs[0].channels or 0
        self._count = math.prod(sizes.of(region.inputs[0]))
        self._forms: dict[Tensor, _Polynomial] = {region.inputs[0]: {_X: 1.0}}
        self._radicand: _Polynomial = {}

    def fields(self) -> dict[str, Any] | None:
        """Those of the `LayerNorm` that the region equals, if there is one."""
        [x], [y] = self._region.inputs, self._region.outputs[:1]
        try:
            _require(self._channels > 1 and self._sizes.same(x, y))
            for node in self._region.nodes:
                if isinstance(node, Stock) and node.output.dtype.is_floating and node.op != "Fill":
                    self._forms[node.output] = self._form(node)
            factor, center, epsilon = _as_variance(self._radicand)
            form = self._of(y)
            _require(_X_OVER_ROOT in form and set(form) <= {_ONE, _X_OVER_ROOT, _MEAN_OVER_ROOT})
            _require(_near(form.get(_MEAN_OVER_ROOT, 0), -form[_X_OVER_ROOT] * center))
        except _OtherError:
            return None
        vectors = {"scale": form[_X_OVER_ROOT] / factor**0.5, "bias": form.get(_ONE, 0)}
        fields = {name: np.full(self._channels, v, np.float32) for name, v in vectors.items()}
        return fields | {"epsilon": epsilon, "center": center}

    def _of(self, tensor: Tensor) -> _Polynomial:
        if tensor.value is None:
            _require(tensor in self._forms)
            return self._forms[tensor]
        values = tensor.value.astype(np.float64).ravel()
        _require(values.size and np.isfinite(values).all())
        return _sum({_ONE: values[0] if (values == values[0]).all() else values})

    def _form(self, node: Stock) -> _Polynomial:
        if node.op in BATCH_NORMS:
            return self._batch_norm(node)
        first, dims = self._of(node.inputs[0]), self._sizes.of(node.inputs[0])
        if node.op in _RESHAPES:
            _require(math.prod(self._sizes.of(node.output)) == math.prod(dims))
            _require(node.op != "StridedSlice" or np.all(node.inputs[3].value == 1))
            return first
        if node.op in ("Mean", "Sum"):
            axes = node.inputs[1].value
            _require(self._has_rows(dims) and axes is not None)
            _require((np.ravel(np.asarray(axes)) % len(dims)).tolist() == [len(dims) - 1])
            return _scaled(_mean(first), self._channels if node.op == "Sum" else 1)
        self._check_broadcast(node)
        if node.op == "Neg":
            return _scaled(first, -1)
        if node.op in _POWERS:
            return self._power(first, _POWERS[node.op])
        return self._binary(node.op, first, self._of(node.inputs[1]))

    def _has_rows(self, dims: tuple[int, ...]) -> bool:
        return dims[-1:] == (self._channels,) and math.prod(dims) == self._count

    def _check_broadcast(self, node: Stock) -> None:
        """An operand may repeat a row's value along the row, or a channel's over all rows."""
        full = self._sizes.of(node.output)
        _require(node.attr("data_format", "NHWC") == "NHWC")
        for tensor in node.inputs:
            dims = self._sizes.of(tensor)
            if tensor.value is None:
                _require(dims == full or (self._has_rows(full) and dims == (*full[:-1], 1)))
            elif tensor.value.size != 1:
                _require(self._has_rows(full) and tensor.value.size == dims[-1] == full[-1])

    def _binary(self, op: str, a: _Polynomial, b: _Polynomial) -> _Polynomial:
        if op == "Pow":
            return self._power(a, _number(b))
        if op == "Maximum":  # It does nothing to a variance, which is never negative.
            factor, _, epsilon = _as_variance(a)
            _require(_number(b) <= factor * epsilon)
            return a
        if op in ("Mul", "RealDiv"):
            return _product(a, b if op == "Mul" else self._power(b, -1))
        total = _sum(a, _scaled(b, -1 if op in ("Sub", "SquaredDifference") else 1))
        return _product(total, total) if op == "SquaredDifference" else total

    def _power(self, p: _Polynomial, exponent: float) -> _Polynomial:
        if exponent == 2:
            return _product(p, p)
        if exponent == -1:
            _require(len(p) == 1)
            [(term, factor)] = p.items()
            _require(not any(term[:-1]) and np.all(factor))
            return {(*term[:-1], -term[-1]): 1 / factor}
        _require(abs(exponent) == 0.5 and not self._radicand)
        _as_variance(p)
        self._radicand = p
        return {(*_ROOT[:-1], -1 if exponent > 0 else 1): 1.0}

    def _batch_norm(self, node: Stock) -> _Polynomial:
        """Keras 2 makes each row a channel, and normalizes by the statistics of the batch."""
        dims, x = self._sizes.of(node.inputs[0]), self._of(node.inputs[0])
        _require(node.attr("is_training") and node.attr("data_format") == "NCHW" and dims[0] == 1)
        _require(self._has_rows((dims[1], math.prod(dims[2:]))))
        fills = {n.output: n.inputs[1] for n in self._region.nodes if n.kind == "Fill"}
        scale, offset = (_number(self._of(fills.get(t, t))) for t in node.inputs[1:3])
        centred = _sum(x, _scaled(_mean(x), -1))
        variance = _sum(_mean(_product(centred, centred)), {_ONE: node.attr("epsilon")})
        return _sum(_scaled(_product(centred, self._power(variance, -0.5)), scale), {_ONE: offset})


def _sum(*parts: _Polynomial) -> _Polynomial:
    terms: dict[tuple[int, ...], list[Any]] = {}
    for part in parts:
        for term, factor in part.items():
            terms.setdefault(term, []).append(factor)
    _require(len(terms) <= _MOST_TERMS)
    # What cancels does so but for the rounding of float64.
    return {t: sum(f) for t, f in terms.items() if np.any(abs(sum(f)) > 1e-14 * sum(map(abs, f)))}


def _product(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    pairs = itertools.product(a.items(), b.items())
    return _sum(*({tuple(map(sum, zip(s, t, strict=True))): p * q} for (s, p), (t, q) in pairs))


def _scaled(p: _Polynomial, factor: float) -> _Polynomial:
    return _product(p, {_ONE: factor})


def _mean(p: _Polynomial) -> _Polynomial:
    _require(all(np.ndim(f) == 0 and term[0] < len(_MEAN_OF_POWER) for term, f in p.items()))
    return _sum(*(_product({(0, *t[1:]): f}, {_MEAN_OF_POWER[t[0]]: 1.0}) for t, f in p.items()))


def _number(p: _Polynomial) -> float:
    _require(set(p) <= {_ONE} and np.ndim(p.get(_ONE, 0)) == 0)
    return float(p.get(_ONE, 0))


def _near(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, _TOLERANCE, 0))


def _as_variance(p: _Polynomial) -> tuple[float, bool, float]:
    """Reads `factor * (mean square - center * mean ** 2 + epsilon)`."""
    _require(set(p) <= {_ONE, _SQUARE, _MEAN_SQUARED} and not any(map(np.ndim, p.values())))
    factor, center = float(p.get(_SQUARE, 0)), _MEAN_SQUARED in p
    _require(factor > 0 and p.get(_ONE, 0) >= 0 and _near(p.get(_MEAN_SQUARED, -factor), -factor))
    return factor, center, float(p.get(_ONE, 0) / factor)


def _portable(x: tf.Tensor, **rest: Any) -> tf.Tensor:
    return LayerNorm(**LOOSE, **rest).compute(x)[0]


PATTERNS = [collapse_layer_norms]
FORMS: dict[str, Form] = {"OctetLayerNorm": _portable}
