"""Fuses a product of queries and keys, its scale and masks, a softmax and a product with values.

Every axis on the way carries a label, as in an einsum, so no layout or spelling is listed.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.graph import cost
from tf_octet.graph.editor import Editor, rewrite
from tf_octet.graph.ir import Graph, Tensor
from tf_octet.graph.nodes import Attention
from tf_octet.graph.stock import Stock
from tf_octet.passes.moves import regroup, reorder

# A score that is replaced by at most this much is masked.
_LARGEST_MASK = -1e4
# Added to a score, it leaves no trace of it, so a row that is all masked stays uniform.
_ABSORBING = -1e30
_MOST_STEPS = 12


class _View(NamedTuple):
    """A tensor with a label for each axis. One of lower rank has the last of the labels."""

    tensor: Tensor
    labels: str


class _Term(NamedTuple):
    """Adds `factor` times a float tensor to the scores, or masks them where a boolean is false.

    A negative `factor` masks where it is true.
    """

    view: _View
    factor: float


@dataclasses.dataclass(frozen=True)
class _Scores:
    """`product * scale`, with the terms applied in order."""

    product: Stock
    labels: str
    scale: float
    terms: tuple[_Term, ...] = ()


def fuse_attention(graph: Graph) -> Graph:
    reads = Counter(t for node in graph.nodes if node.kind != "Shape" for t in node.inputs)
    shared = {tensor for tensor in reads if reads[tensor] > 1} | set(graph.outputs)

    def rule(node: Stock, editor: Editor) -> list[Tensor] | None:
        terms = cost.einsum_terms(node)
        if terms is None or node.float_reason or node.output.dtype != tf.float32:
            return None
        views = list(map(_View, node.inputs, terms))
        matcher = _Matcher(editor, shared)
        return matcher.fuse(node, *views, terms[2]) or matcher.fuse(node, *views[::-1], terms[2])

    return rewrite(graph, Stock, rule)


class _Matcher:
    def __init__(self, editor: Editor, shared: set[Tensor]) -> None:
        self._editor = editor
        self._shared = shared

    def fuse(self, last: Stock, weights: _View, value: _View, result: str) -> list[Tensor] | None:
        weights, zeroing = self._untransposed(weights), None
        if (select := self._inner(weights, "SelectV2")) and _scalar(select.inputs[2]) == 0:
            zeroing = _Term(_View(select.inputs[0], weights.labels), 1)
            weights = _View(select.inputs[1], weights.labels)
        softmax = self._inner(weights, "Softmax")
        scores = softmax and self._scores(_View(softmax.inputs[0], weights.labels), _MOST_STEPS)
        if not scores or (zeroing and scores.terms[-1:] != (zeroing,)):
            return None
        j = weights.labels[-1]
        query, key = sorted(_operands(scores), key=lambda view: j in view.labels)
        batch = "".join(a for a in weights.labels[:-1] if a in key.labels)
        i, e = (
            "".join(a for a in labels if a not in batch + j)
            for labels in (weights.labels, value.labels)
        )
        wanted = (
            [batch[:1] + t + batch[1:] + d for t, d in (i[:1] + "?", j + "?", j + e[:1])]
            if (len(i) == len(e) == 1 and len(batch) in (1, 2))
            else []
        )
        found = [view.labels for view in (query, key, value)] + [result]
        if not wanted or list(map(sorted, found)) != list(map(sorted, [*wanted, batch + i + e])):
            return None
        views, factors = zip(self._unscaled(query), self._unscaled(key), strict=True)
        views += (self._untransposed(value),)
        heads = {_size(view, batch[1]) if batch[1:] else 1 for view in views}
        sizes = _size(views[0], "?") or _size(views[1], "?"), _size(views[2], e)
        count = heads.pop()
        if heads or not (count and sizes[0] and sizes[1]):
            return None

        def merged(view: _View, labels: str, size: int) -> Tensor:
            def merge(x: tf.Tensor) -> tf.Tensor:
                return regroup(reorder(x, view.labels, labels), 2, [count * size])

            return self._editor.trace(last, merge, view.tensor)[0]

        inputs = list(map(merged, views, wanted, (sizes[0], sizes[0], sizes[1])))
        inputs += self._bias(last, scores.terms, batch.ljust(2, "!") + i + j, zeroing is not None)
        shape = dict(zip(result, last.output.shape or (), strict=True))
        output = self._editor.build(
            Attention,
            last,
            inputs,
            outputs=[last.output.like(shape=(shape[batch[0]], shape[i], count * sizes[1]))],
            heads=count,
            key_size=sizes[0],
            value_size=sizes[1],
            scale=scores.scale * factors[0] * factors[1],
        )
        ends, labels = [count] * len(batch[1:]) + [sizes[1]], wanted[0].replace("?", e)
        return self._editor.trace(
            last, lambda y: reorder(regroup(y, 2, ends), labels, result), output
        )

    def _inner(self, view: _View, *ops: str) -> Stock | None:
        """The producer, if it is one of `ops` and nothing else needs its result."""
        node = self._editor.stock(view.tensor, *ops)
        usable = node and not node.float_reason and view.tensor not in self._shared
        return node if usable and view.tensor.rank == len(view.labels) else None

    def _untransposed(self, view: _View) -> _View:
        while (node := self._inner(view, "Transpose")) and node.inputs[1].value is not None:
            order = np.argsort(node.inputs[1].value % len(view.labels))
            view = _View(node.inputs[0], "".join(view.labels[axis] for axis in order))
        return view

    def _unscaled(self, view: _View) -> tuple[_View, float]:
        """Looks behind transposes and positive constant factors, and gives their product."""
        view = self._untransposed(view)
        if node := self._inner(view, "Mul", "RealDiv"):
            x, other = node.inputs
            if node.op == "Mul" and x.value is not None:
                x, other = other, x
            if (factor := _scalar(other)) and 0 < factor < np.inf and x.rank == view.tensor.rank:
                view, before = self._unscaled(_View(x, view.labels))
                return view, before * (factor if node.op == "Mul" else 1 / factor)
        return view, 1.0

    def _scores(self, view: _View, steps: int) -> _Scores | None:
        view, factor = self._unscaled(view)
        scores = self._unscaled_scores(view, steps) if steps else None
        if scores is None:
            return None
        terms = (t if _is_mask(t) else _Term(t.view, t.factor * factor) for t in scores.terms)
        return dataclasses.replace(scores, scale=scores.scale * factor, terms=tuple(terms))

    def _unscaled_scores(self, view: _View, steps: int) -> _Scores | None:
        if (node := self._inner(view, *cost.MATMULS, "Einsum")) and cost.einsum_terms(node):
            return _Scores(node, view.labels, 1.0)
        # Each option is the scores so far, the other operand, and its factor.
        options: list[tuple[Tensor, Tensor, int]] = []
        if node := self._inner(view, "Add", "AddV2", "Sub"):
            a, b = node.inputs
            options = [(a, b, -1)] if node.op == "Sub" else [(a, b, 1), (b, a, 1)]
        elif node := self._inner(view, "SelectV2"):
            mask, a, b = node.inputs
            sides = ((a, b, 1), (b, a, -1))
            options = [
                (x, mask, s) for x, fill, s in sides if (_scalar(fill) or 0) <= _LARGEST_MASK
            ]
        for before, other, factor in options:
            scores = self._scores(_View(before, view.labels), steps - 1)
            if scores and other.shape is not None:
                term = _Term(_View(other, view.labels), factor)
                return dataclasses.replace(scores, terms=(*scores.terms, term))
        return None

    def _bias(
        self, last: Stock, terms: tuple[_Term, ...], axes: str, zeroing: bool
    ) -> list[Tensor]:
        """The terms as one addend. With `zeroing`, a row that is all masked gives zeros."""
        fills = [-np.inf if zeroing and term is terms[-1] else _ABSORBING for term in terms]
        parts = [(p, fill) for t, fill in zip(terms, fills, strict=True) for p in self._parts(t)]

        def combine(*values: tf.Tensor) -> tf.Tensor:
            bias = None
            for (term, fill), x in zip(parts, values, strict=True):
                labels = term.view.labels[len(term.view.labels) - x.shape.rank :]
                missing = "".join(a for a in axes if a not in labels)
                x = functools.reduce(lambda x, _: tf.expand_dims(x, 0), missing, x)
                x = reorder(x, missing + labels, axes)
                if _is_mask(term):
                    bias = tf.where(x, *(0.0 if bias is None else bias, fill)[:: int(term.factor)])
                else:
                    x = x if term.factor == 1 else x * term.factor
                    bias = x if bias is None else bias + x
            return bias

        tensors = [term.view.tensor for term, _ in parts]
        return self._editor.trace(last, combine, *tensors) if parts else []

    def _parts(self, term: _Term) -> list[_Term]:
        """Splits a conjunction, and drops its parts that are true throughout: they are large."""
        tensor = term.view.tensor
        if not _is_mask(term) or term.factor < 0:
            return [term]
        if both := self._editor.stock(tensor, "LogicalAnd"):
            sides = (_Term(_View(side, term.view.labels), 1) for side in both.inputs)
            return [part for side in sides for part in self._parts(side)]
        fill = self._editor.stock(tensor, "Fill")
        value = (fill.inputs[1] if fill else tensor).value
        return [] if value is not None and value.all() else [term]


def _operands(scores: _Scores) -> list[_View]:
    """The inputs of the first product in the labels of the second. The summed axis is "?"."""
    *terms, result = cost.einsum_terms(scores.product) or ("",)
    renamed = dict(zip(result, scores.labels, strict=True))
    labels = ["".join(renamed.get(a, "?") for a in term) for term in terms]
    return list(map(_View, scores.product.inputs, labels))


def _is_mask(term: _Term) -> bool:
    return bool(term.view.tensor.dtype == tf.bool)


def _scalar(tensor: Tensor) -> float | None:
    value = tensor.value
    return float(value.item()) if value is not None and value.size == 1 else None


def _size(view: _View, label: str) -> int | None:
    return (view.tensor.shape or ())[view.labels.index(label)]
