"""Recognizes the step of an LSTM or a GRU by its formula.

Each tensor of a loop's body is expanded into a polynomial of states, gates and linear maps. So the
order of the gates, and how the products are joined or split, do not matter.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators.weighted import constant_weights

# Maps products of distinct factors to their coefficients. A factor is a source, a map or a gate.
Polynomial: TypeAlias = dict[frozenset[Hashable], float]
_MOST_TERMS = 8


@dataclasses.dataclass(eq=False)
class _Linear:
    """The sum of each source times its weights, and a bias."""

    weights: dict[Tensor, Array]
    bias: Array

    def columns(self, part: slice) -> _Linear:
        return _Linear({s: w[:, part] for s, w in self.weights.items()}, self.bias[part])


@dataclasses.dataclass(eq=False)
class _Gate:
    op: str
    argument: Polynomial


class Cell(NamedTuple):
    """A layer's step, with the gates in the order of its model op.

    Attributes:
        states: The body's inputs for `h`, and for an LSTM's `c`.
        carry: The formula of the next `c`.
    """

    kind: str
    x: Tensor
    states: tuple[Tensor, ...]
    input_weights: Array
    input_bias: Array
    weights: Array
    bias: Array
    carry: Polynomial | None = None


class Formulas:
    """Those of the tensors of `body` that depend only on `sources`, which are matrices."""

    def __init__(self, body: Graph, sources: Sequence[Tensor]) -> None:
        self.of: dict[Tensor, Polynomial] = {source: _alone(source) for source in sources}
        self._sources = {source: [source] for source in sources}  # And their concatenations.
        for node in body.nodes:
            if isinstance(node, Stock) and not node.float_reason:
                found = zip(node.outputs, self._expand(node), strict=False)
                self.of.update({tensor: value for tensor, value in found if value})

    def cell(self, h: Tensor, next_h: Tensor) -> Cell | None:
        value = self.of.get(next_h, {})
        return (_lstm(value, h) or _gru(value, h)) if h.channels else None

    def _read(self, tensor: Tensor) -> Polynomial:
        value = tensor.value
        if value is None:
            return self.of.get(tensor, {})
        if value.dtype != np.float32 or value.ndim > 2 or not np.isfinite(value).all():
            return {}
        if value.size == 1:
            return {frozenset(): value.item()}
        return _alone(_Linear({}, value.ravel())) if value.size == value.shape[-1] else {}

    def _expand(self, node: Stock) -> list[Polynomial]:
        if node.op == "ConcatV2" and _is_last_axis(node.inputs[-1]):
            if all(t in self._sources for t in node.inputs[:-1]):
                self._sources[node.output] = [s for t in node.inputs[:-1] for s in self._sources[t]]
            return []
        if node.op == "MatMul":
            return self._product(node)
        if node.op in ("Split", "SplitV", "StridedSlice"):
            whole = _linear(self._read(node.inputs[node.op == "Split"]))
            return [_alone(whole.columns(part)) for part in _parts(node)] if whole else []
        values = list(map(self._read, node.inputs))
        if not all(values):
            return []
        if node.op in ("Sigmoid", "Tanh"):
            return [_alone(_Gate(node.op, values[0]))]
        if node.op in ("Add", "AddV2", "BiasAdd", "Sub"):
            return [_sum(values[0], values[1], -1 if node.op == "Sub" else 1)]
        return [_times(*values)] if node.op == "Mul" else []

    def _product(self, node: Stock) -> list[Polynomial]:
        sources, weights = self._sources.get(node.inputs[0], []), constant_weights(node)
        if not sources or weights is None or node.attr("transpose_a"):
            return []
        weights = weights.T if node.attr("transpose_b") else weights
        ends = np.cumsum([source.channels or 0 for source in sources])
        fits = weights.dtype == np.float32 and ends[-1] == len(weights)
        if not fits or len(set(sources)) < len(sources):
            return []
        by_source = dict(zip(sources, np.split(weights, ends[:-1]), strict=True))
        return [_alone(_Linear(by_source, np.zeros(weights.shape[1], np.float32)))]


def _is_last_axis(axis: Tensor) -> bool:
    return axis.value is not None and axis.value.size == 1 and axis.value.item() in (1, -1)


def _parts(node: Stock) -> list[slice]:
    """The columns of each output, if the op keeps all rows."""
    if node.op != "StridedSlice":
        widths = [tensor.channels or 0 for tensor in node.outputs]
        if not all(widths) or not _is_last_axis(node.inputs[0 if node.op == "Split" else 2]):
            return []
        return list(itertools.starmap(slice, itertools.pairwise([0, *np.cumsum(widths)])))
    begin, end, strides = (tensor.value for tensor in node.inputs[1:])
    if begin is None or end is None or strides is None or strides.tolist() != [1, 1]:
        return []
    begins, ends, ellipsis = (node.attr(f"{name}_mask") for name in ("begin", "end", "ellipsis"))
    all_rows = ellipsis == 1 or (not ellipsis and begins & ends & 1)
    if not all_rows or node.attr("new_axis_mask") or node.attr("shrink_axis_mask"):
        return []
    return [slice(None if begins & 2 else begin[1], None if ends & 2 else end[1])]


def _alone(factor: Hashable) -> Polynomial:
    return {frozenset([factor]): 1.0}


def _sum(a: Polynomial, b: Polynomial, sign: float = 1) -> Polynomial:
    total = {term: a.get(term, 0) + sign * b.get(term, 0) for term in a | b}
    return total if len(total) <= _MOST_TERMS else {}


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    product = {s | t: a[s] * b[t] for s in a for t in b if not s & t}
    return product if len(product) == len(a) * len(b) <= _MOST_TERMS else {}


def _linear(value: Polynomial) -> _Linear | None:
    """The value as one linear map, if it is a sum of some that have the same width."""
    terms = {term: factor for term, factor in value.items() if term}
    parts = {p: f for term, f in terms.items() for p in term if isinstance(p, _Linear)}
    if any(len(term) > 1 for term in terms) or len(parts) < len(terms):
        return None
    if len({len(part.bias) for part in parts}) != 1:
        return None
    sources = dict.fromkeys(source for part in parts for source in part.weights)
    weights = {
        s: sum(p.weights[s] * f for p, f in parts.items() if s in p.weights) for s in sources
    }
    bias = sum((part.bias * factor for part, factor in parts.items()), value.get(frozenset(), 0.0))
    return _Linear({s: np.asarray(w) for s, w in weights.items()}, np.asarray(bias))


def _gates(value: Polynomial, op: str) -> list[_Gate]:
    factors = dict.fromkeys(factor for term in value for factor in term)
    return [factor for factor in factors if isinstance(factor, _Gate) and factor.op == op]


def _lstm(value: Polynomial, h: Tensor) -> Cell | None:
    """`outlet * tanh(forget * c + entry * candidate)`."""
    for outlet, squashed in itertools.product(_gates(value, "Sigmoid"), _gates(value, "Tanh")):
        carry = squashed.argument
        states = [f for term in carry for f in term if isinstance(f, Tensor) and f is not h]
        pairs = itertools.permutations(_gates(carry, "Sigmoid"), 2)
        for (entry, forget), candidate, c in itertools.product(
            pairs, _gates(carry, "Tanh"), states
        ):
            wanted = {frozenset([forget, c]): 1, frozenset([entry, candidate]): 1}
            if value == {frozenset([outlet, squashed]): 1} and carry == wanted:
                maps = [_linear(gate.argument) for gate in (entry, forget, candidate, outlet)]
                cell = _assemble("LSTM", maps, (h, c))
                return cell and cell._replace(carry=carry)
    return None


def _gru(value: Polynomial, h: Tensor) -> Cell | None:
    """`update * h + (1 - update) * tanh(of_x + reset * of_h)`, or with `1 - update` swapped."""
    for gate, candidate in itertools.product(_gates(value, "Sigmoid"), _gates(value, "Tanh")):
        for kept, other, sign in ((h, candidate, 1), (candidate, h, -1)):
            wanted = {frozenset([gate, kept]): 1, frozenset([gate, other]): -1} | _alone(other)
            resets = _gates(candidate.argument, "Sigmoid")
            if value != wanted or len(resets) != 1:
                continue
            [reset], terms = resets, candidate.argument.items()
            of_x = _linear({term: f for term, f in terms if reset not in term})
            of_h = _linear({term - {reset}: f for term, f in terms if reset in term})
            if of_x and of_h and h not in of_x.weights and set(of_h.weights) == {h}:
                update = _linear({term: sign * f for term, f in gate.argument.items()})
                return _assemble("GRU", [update, _linear(reset.argument), of_x], (h,), of_h)
    return None


def _assemble(
    kind: str,
    found: Sequence[_Linear | None],
    states: tuple[Tensor, ...],
    last: _Linear | None = None,
) -> Cell | None:
    """`last` is the recurrent part of the last gate, where the op keeps that apart."""
    h, maps = states[0], [each for each in found if each]
    sources = {source for each in maps for source in each.weights} - {h}
    widths = {len(each.bias) for each in (*maps, *filter(None, [last]))}
    widths |= {state.channels or 0 for state in states}
    if len(maps) < len(found) or len(sources) != 1 or len(widths) != 1:
        return None
    [x], [units] = sources, widths

    def joined(parts: Sequence[Mapping[Tensor, Array]], source: Tensor) -> Array:
        absent = np.zeros((source.channels or 0, units), np.float32)
        return np.hstack([part.get(source, absent) for part in parts])

    weights = [each.weights for each in maps]
    bias = np.zeros(len(maps) * units, np.float32)
    if last:
        bias[-units:] = last.bias
    return Cell(
        kind=kind,
        x=x,
        states=states,
        input_weights=joined(weights, x),
        input_bias=np.hstack([each.bias for each in maps]),
        weights=joined([*weights[:-1], last.weights] if last else weights, h),
        bias=bias,
    )
