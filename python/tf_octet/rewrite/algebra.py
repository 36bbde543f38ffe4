"""Normal forms for functions of one variable, so that equal functions can be seen to be equal.

A form is a polynomial with exact coefficients. Its unknowns are `x`, ramps `max(x - b, 0)`, and
sigmoids, error functions and exponentials of other forms. Every rule that builds one is an
identity of real functions.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

from tf_octet.ir.graph import Graph
from tf_octet.ir.stock import Stock

# A name, then the knot of a ramp or the terms of an argument.
_Atom = tuple[Any, ...]
_Monomial = tuple[_Atom, ...]
_X: _Monomial = (("x",),)
# Constants inside a sigmoid or an error function are often typed with few digits.
_ARGUMENT_TOLERANCE = 1e-3
_MOST_TERMS = 16


class _NoFormError(Exception):
    pass


class Form:
    def __init__(self, terms: Iterable[tuple[_Monomial, Fraction]]) -> None:
        sums: dict[_Monomial, Fraction] = defaultdict(Fraction)
        for monomial, factor in terms:
            sums[monomial] += factor
        self.terms = tuple(sorted(term for term in sums.items() if term[1]))
        if len(self.terms) > _MOST_TERMS or any(len(m) > _MOST_TERMS for m in sums):
            raise _NoFormError

    def __add__(self, other: Form | float | Fraction) -> Form:
        return Form(self.terms + _form(other).terms)

    def __sub__(self, other: Form | float | Fraction) -> Form:
        return self + _form(other) * -1

    def __mul__(self, other: Form | float | Fraction) -> Form:
        pairs = itertools.product(self.terms, _form(other).terms)
        return Form((tuple(sorted(a + b)), p * q) for (a, p), (b, q) in pairs)

    def equals(self, other: Form, tolerance: float) -> bool:
        """Whether they have the same terms, with constants that differ by this share at most."""
        return _close(self.terms, other.terms, tolerance)


X = Form([(_X, Fraction(1))])


def _form(value: Form | float | Fraction) -> Form:
    return value if isinstance(value, Form) else Form([((), Fraction(value))])


def _atom(name: str, detail: Any) -> Form:
    return Form([(((name, detail),), Fraction(1))])


def _close(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return abs(a - b) <= Fraction(tolerance) * max(abs(a), abs(b))
    if not (isinstance(a, tuple) and isinstance(b, tuple)) or len(a) != len(b):
        return bool(a == b)
    if a[:1] in (("sigmoid",), ("erf",)):
        tolerance = max(10 * tolerance, _ARGUMENT_TOLERANCE)
    return all(_close(p, q, tolerance) for p, q in zip(a, b, strict=True))


def _is_negative(p: Form) -> bool:
    return bool(p.terms) and p.terms[-1][1] < 0


def sigmoid(p: Form) -> Form:
    return _form(1) - sigmoid(p * -1) if _is_negative(p) else _atom("sigmoid", p.terms)


def tanh(p: Form) -> Form:
    return sigmoid(p * 2) * 2 - 1


def erf(p: Form) -> Form:
    return erf(p * -1) * -1 if _is_negative(p) else _atom("erf", p.terms)


def relu(p: Form) -> Form:
    """For a piecewise linear `p`, which its values at and beyond its knots determine."""
    if any(len(m) > 1 or (m and m[0][0] not in ("x", "ramp")) for m, _ in p.terms):
        raise _NoFormError

    def at(x: Fraction) -> Fraction:
        parts = (k * (1 if not m else x if m == _X else max(x - m[0][1], 0)) for m, k in p.terms)
        return sum(parts, Fraction())

    def around(knots: list[Fraction]) -> list[tuple[Fraction, Fraction]]:
        return list(itertools.pairwise([knots[0] - 1, *knots, knots[-1] + 1]))

    knots = sorted({Fraction(), *(m[0][1] for m, _ in p.terms if m and m != _X)})
    # Where each piece's line meets 0. A knot too many does no harm.
    zeros = (a - at(a) * (b - a) / (at(b) - at(a)) for a, b in around(knots) if at(a) != at(b))
    knots = sorted({*knots, *zeros})
    height = {x: max(at(x), Fraction()) for pair in around(knots) for x in pair}
    slopes = [(height[b] - height[a]) / (b - a) for a, b in around(knots)]
    result = (X - knots[0]) * slopes[0] + height[knots[0]]
    for knot, (before, after) in zip(knots, itertools.pairwise(slopes), strict=True):
        result += _atom("ramp", knot) * (after - before)
    return result


def maximum(p: Form, q: Form | float) -> Form:
    return relu(p - q) + q


def minimum(p: Form, q: Form | float) -> Form:
    return p - relu(p - q)


def relu6(p: Form) -> Form:
    return minimum(relu(p), 6)


def leaky_relu(p: Form, alpha: float) -> Form:
    return relu(p) - relu(p * -1) * alpha


def _reciprocal(p: Form) -> Form:
    match p.terms:
        case [((), factor)]:
            return _form(1 / factor)
        case [((), 1), ((("exp", exponent),), 1)]:
            return sigmoid(Form(exponent) * -1)
    raise _NoFormError


def _power(p: Form, exponent: Form) -> Form:
    for count, power in enumerate(itertools.accumulate([p] * 3, Form.__mul__), 1):
        if exponent.terms == _form(count).terms:
            return power
    raise _NoFormError


_OPS: dict[str, Callable[..., Form]] = {
    "Abs": lambda p: maximum(p, p * -1),
    "Add": Form.__add__,
    "AddV2": Form.__add__,
    "ClipByValue": lambda p, low, high: maximum(minimum(p, high), low),
    "Erf": erf,
    "Erfc": lambda p: _form(1) - erf(p),
    "Exp": lambda p: _atom("exp", p.terms),
    "Maximum": maximum,
    "Minimum": minimum,
    "Mul": Form.__mul__,
    "Neg": lambda p: p * -1,
    "Pow": _power,
    "RealDiv": lambda p, q: p * _reciprocal(q),
    "Reciprocal": _reciprocal,
    "Relu": relu,
    "Relu6": relu6,
    "Sigmoid": sigmoid,
    "Square": lambda p: p * p,
    "Sub": Form.__sub__,
    "Tanh": tanh,
}
# As in a clip that is open on one side.
_IDLE_BOUNDS = {"Maximum": -math.inf, "Minimum": math.inf}


def of_region(region: Graph) -> Form | None:
    """The form of element-wise stock ops with scalar constants, or None if they have none."""
    forms = {region.inputs[0]: X}
    try:
        for node in region.nodes:
            assert isinstance(node, Stock)
            if node.op not in _OPS and node.op != "LeakyRelu":
                return None
            last = node.inputs[-1].value
            if last is not None and last.item() == _IDLE_BOUNDS.get(node.op):
                forms[node.output] = forms[node.inputs[0]]
                continue
            inputs = [
                forms[t] if t.value is None else _constant(t.value.item()) for t in node.inputs
            ]
            leaky = node.op == "LeakyRelu"
            forms[node.output] = (
                leaky_relu(inputs[0], node.attr("alpha")) if leaky else _OPS[node.op](*inputs)
            )
    except _NoFormError:
        return None
    return forms[region.outputs[0]]


def _constant(value: float) -> Form:
    if not math.isfinite(value):
        raise _NoFormError
    return _form(value)
