"""Tells whether a group of ops normalizes its input, so that no spelling needs to be listed.

It does if its result has that normal form. A form is a polynomial in four unknowns: the element,
its group's mean, its group's mean square, and the inverse root of one polynomial of those two. A
coefficient is a number, or one for each channel.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from tf_octet.ir import regions
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import BATCH_NORMS, Stock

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
_OTHERS = "Add AddV2 BiasAdd Maximum Mean Minimum Mul Neg Pow RealDiv SquaredDifference Sub Sum"
_ON_SHAPES = ("Fill", "Pack", "Prod", "Shape")
_LIKE = {"OnesLike": 1.0, "ZerosLike": 0.0}  # Keras 2 weighs a group's elements by a mask of ones.
_ALLOWED = {*_LIKE, "DivNoNan", *_POWERS, *_RESHAPES, *_OTHERS.split(), *_ON_SHAPES, *BATCH_NORMS}
_MOST_TERMS = 16
_LARGEST_SUM = 2**63  # A larger size stands for a free one.
# A constant such as 1 / channels has been rounded to float32.
_TOLERANCE = 1e-6


def collapse(graph: Graph, reading: type[Reading], kind: type[Node]) -> Graph:
    """Replaces each region in which `reading` finds the fields of a node of this kind."""
    sizes = functools.cache(lambda: Sizes(graph))

    def allowed(node: Node) -> bool:
        return isinstance(node, Stock) and node.op in _ALLOWED and not node.float_reason

    def choose(candidates: list[Graph]) -> tuple[Graph, dict[str, Any]] | None:
        for region in reversed(candidates):
            reduces = any(node.kind in ("Mean", "Sum", *BATCH_NORMS) for node in region.nodes)
            if reduces and (fields := reading(region, sizes()).fields()):
                return region, fields
        return None

    def build(editor: Editor, last: Node, x: Tensor, _: Graph, fields: dict[str, Any]) -> Tensor:
        return editor.build(kind, last, [x], **fields)

    return regions.collapse(graph, allowed, choose, build)


class _OtherError(Exception):
    """The region computes something else."""


def require(condition: object) -> None:
    if not condition:
        raise _OtherError


class Reading:
    """Finds a region's form. A subclass says which elements make a group."""

    def __init__(self, region: Graph, sizes: Sizes) -> None:
        self.region, self.sizes = region, sizes
        self.channels = region.inputs[0].channels or 0
        self.count = math.prod(sizes.of(region.inputs[0]))
        self._forms: dict[Tensor, _Polynomial] = {region.inputs[0]: {_X: 1.0}}
        self._radicand: _Polynomial = {}

    def check_reshape(self, node: Stock) -> None:
        """Each element of the result must still belong to the group that it came from."""
        raise NotImplementedError

    def group_size(self, node: Stock) -> int:
        """Checks that a reduction gives one value for each group."""
        raise NotImplementedError

    def constants(self, node: Stock) -> dict[Tensor, Any]:
        """Checks how an element-wise op broadcasts. Gives its constants' values by channel."""
        raise NotImplementedError

    def check_batch_norm(self, node: Stock) -> None:
        """The channels of a batch norm in training mode must be the groups."""
        raise _OtherError

    def node_fields(self, scale: Any, bias: Any, epsilon: float, center: bool) -> dict[str, Any]:
        raise NotImplementedError

    def fields(self) -> dict[str, Any] | None:
        """Those of the node that the region equals, if there is one."""
        [x], [y] = self.region.inputs, self.region.outputs[:1]
        try:
            require(self.channels and self.sizes.same(x, y))
            for node in self.region.nodes:
                if isinstance(node, Stock) and node.output.dtype.is_floating and node.op != "Fill":
                    self._forms[node.output] = self._form(node)
            factor, center, epsilon = _as_variance(self._radicand)
            form = self._of(y)
            require(_X_OVER_ROOT in form and set(form) <= {_ONE, _X_OVER_ROOT, _MEAN_OVER_ROOT})
            require(_near(form.get(_MEAN_OVER_ROOT, 0), -form[_X_OVER_ROOT] * center))
            vectors = form[_X_OVER_ROOT] / factor**0.5, form.get(_ONE, 0)
            scale, bias = (np.full(self.channels, vector, np.float32) for vector in vectors)
            return self.node_fields(scale, bias, epsilon, center)
        except _OtherError:
            return None

    def _of(self, tensor: Tensor, constant: Any = None) -> _Polynomial:
        if tensor.value is None:
            require(tensor in self._forms)
            return self._forms[tensor]
        values = np.asarray(tensor.value if constant is None else constant, np.float64).ravel()
        require(values.size and np.isfinite(values).all())
        return _sum({_ONE: values[0] if (values == values[0]).all() else values})

    def _form(self, node: Stock) -> _Polynomial:
        if node.op in BATCH_NORMS:
            return self._batch_norm(node)
        if node.op in _LIKE:
            return _sum({_ONE: _LIKE[node.op]})
        if node.op in _RESHAPES:
            require(node.op != "StridedSlice" or np.all(node.inputs[3].value == 1))
            sizes = (math.prod(self.sizes.of(t)) for t in (node.inputs[0], node.output))
            require(len(set(sizes)) == 1)
            self.check_reshape(node)
            return self._of(node.inputs[0])
        if node.op in ("Mean", "Sum"):
            require(node.inputs[1].value is not None and node.inputs[0].rank)
            size = self.group_size(node)
            require(node.op == "Mean" or size < _LARGEST_SUM)
            return _scaled(_mean(self._of(node.inputs[0])), size if node.op == "Sum" else 1)
        require(node.attr("data_format", "NHWC") == "NHWC")
        constants = self.constants(node)
        if node.op == "Minimum":  # Keras 2 clips to infinity before a root.
            require(np.all(node.inputs[1].value == np.inf))
            return self._of(node.inputs[0])
        first, *rest = (self._of(tensor, constants.get(tensor)) for tensor in node.inputs)
        if node.op == "Neg":
            return _scaled(first, -1)
        if node.op in _POWERS:
            return self._power(first, _POWERS[node.op])
        return self._binary(node.op, first, rest[0])

    def _binary(self, op: str, a: _Polynomial, b: _Polynomial) -> _Polynomial:
        if op == "Pow":
            return self._power(a, _number(b))
        if op == "Maximum":  # It does nothing to a variance, which is never negative.
            factor, _, epsilon = _as_variance(a)
            require(_number(b) <= factor * epsilon)
            return a
        if op == "DivNoNan":
            require(_number(b))
        if op in ("Mul", "RealDiv", "DivNoNan"):
            return _product(a, b if op == "Mul" else self._power(b, -1))
        total = _sum(a, _scaled(b, -1 if op in ("Sub", "SquaredDifference") else 1))
        return _product(total, total) if op == "SquaredDifference" else total

    def _power(self, p: _Polynomial, exponent: float) -> _Polynomial:
        if exponent == 2:
            return _product(p, p)
        if exponent == -1:
            require(len(p) == 1)
            [(term, factor)] = p.items()
            require(not any(term[:-1]) and np.all(factor))
            return {(*term[:-1], -term[-1]): 1 / factor}
        require(abs(exponent) == 0.5 and not self._radicand)
        _as_variance(p)
        self._radicand = p
        return {(*_ROOT[:-1], -1 if exponent > 0 else 1): 1.0}

    def _batch_norm(self, node: Stock) -> _Polynomial:
        require(node.attr("is_training"))
        self.check_batch_norm(node)
        x = self._of(node.inputs[0])
        fills = {n.output: n.inputs[1] for n in self.region.nodes if n.kind == "Fill"}
        scale, offset = (_number(self._of(fills.get(t, t))) for t in node.inputs[1:3])
        centred = _sum(x, _scaled(_mean(x), -1))
        variance = _sum(_mean(_product(centred, centred)), {_ONE: node.attr("epsilon")})
        return _sum(_scaled(_product(centred, self._power(variance, -0.5)), scale), {_ONE: offset})


def _sum(*parts: _Polynomial) -> _Polynomial:
    terms: dict[tuple[int, ...], list[Any]] = {}
    for part in parts:
        for term, factor in part.items():
            terms.setdefault(term, []).append(factor)
    require(len(terms) <= _MOST_TERMS)
    # What cancels does so but for the rounding of float64.
    return {t: sum(f) for t, f in terms.items() if np.any(abs(sum(f)) > 1e-14 * sum(map(abs, f)))}


def _product(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    pairs = itertools.product(a.items(), b.items())
    return _sum(*({tuple(map(sum, zip(s, t, strict=True))): p * q} for (s, p), (t, q) in pairs))


def _scaled(p: _Polynomial, factor: float) -> _Polynomial:
    return _product(p, {_ONE: factor})


def _mean(p: _Polynomial) -> _Polynomial:
    require(all(np.ndim(f) == 0 and term[0] < len(_MEAN_OF_POWER) for term, f in p.items()))
    return _sum(*(_product({(0, *t[1:]): f}, {_MEAN_OF_POWER[t[0]]: 1.0}) for t, f in p.items()))


def _number(p: _Polynomial) -> float:
    require(set(p) <= {_ONE} and np.ndim(p.get(_ONE, 0)) == 0)
    return float(p.get(_ONE, 0))


def _near(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, _TOLERANCE, 0))


def _as_variance(p: _Polynomial) -> tuple[float, bool, float]:
    """Reads `factor * (mean square - center * mean ** 2 + epsilon)`."""
    require(set(p) <= {_ONE, _SQUARE, _MEAN_SQUARED} and not any(map(np.ndim, p.values())))
    factor, center = float(p.get(_SQUARE, 0)), _MEAN_SQUARED in p
    require(factor > 0 and p.get(_ONE, 0) >= 0 and _near(p.get(_MEAN_SQUARED, -factor), -factor))
    return factor, center, float(p.get(_ONE, 0) / factor)
