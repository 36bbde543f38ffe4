"""Finds attention by walking back from its last product: weights, softmax, masks, first product.

Every axis on the way carries a label, as in an einsum, so no layout or spelling is listed. The
labels are those of the last product, and `SUMMED` for the axis that the first one sums over.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.ir import bounds, products
from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock

SUMMED = "?"
# A score that reaches the softmax as at most this much is masked.
_LARGEST_FILL = -1e4
# A score that is lower than another by this much gets no weight in float32.
_DECISIVE = 104
_MOST_TERMS = 12
# Added to a score, this leaves no trace of it, so adding it is the same as replacing the score.
ABSORBING = -1e30


class View(NamedTuple):
    """A tensor with a label for each axis. A term of lower rank has the last of the labels."""

    tensor: Tensor
    labels: str

    def size(self, label: str) -> int | None:
        """The static length of an axis. The empty label stands for one that is left out."""
        return (self.tensor.shape or ())[self.labels.index(label)] if label else 1


class Addend(NamedTuple):
    """Adds `factor` times a float tensor to the scores."""

    view: View
    factor: float

    def times(self, factor: float) -> Addend:
        return self._replace(factor=self.factor * factor)


class Mask(NamedTuple):
    """Keeps the scores where a tensor, as booleans, equals `keeps`, and puts `fill` elsewhere.

    With `zeroes` it also clears the weights after the softmax, as Keras's `Softmax` layer does.
    """

    view: View
    keeps: bool
    fill: float
    zeroes: bool = False

    def times(self, factor: float) -> Mask:
        return self._replace(fill=self.fill * factor)


Term = Addend | Mask


class Axes(NamedTuple):
    """The label of each role. `head` and `group` are empty if there is no such axis.

    The queries along `group` share their keys and values.
    """

    batch: str
    head: str
    query: str
    key: str
    channel: str
    group: str


@dataclasses.dataclass(frozen=True)
class Pattern:
    """`softmax(query @ key.T * scale, with the terms applied in order) @ value`, as `result`.

    Attributes:
        heads: Of the queries. Each `group_size` of them share a head of the keys and values.
        gated: Adding a large negative number does not do what its masks do.
    """

    query: View
    key: View
    value: View
    result: View
    axes: Axes
    heads: int
    group_size: int
    key_size: int
    value_size: int
    scale: float
    terms: tuple[Term, ...]
    gated: bool


class _Scores(NamedTuple):
    """The result of `product` times `scale`, with the terms applied in order."""

    product: Stock
    labels: str
    scale: float = 1.0
    terms: tuple[Term, ...] = ()
    gated: bool = False

    def operands(self) -> list[View]:
        *terms, result = products.einsum_terms(self.product) or ("",)
        renamed = dict(zip(result, self.labels, strict=True))
        labels = ("".join(renamed.get(axis, SUMMED) for axis in term) for term in terms)
        return list(map(View, self.product.inputs, labels))


def all_absorb(terms: Sequence[Term]) -> bool:
    """Whether the masks can be added with their own fills, like any bias."""
    masks = (term for term in terms if isinstance(term, Mask))
    return all(mask.fill <= ABSORBING and not mask.zeroes for mask in masks)


def shared_tensors(graph: Graph) -> set[Tensor]:
    """Those whose elements are needed twice, so that fusing their producers would save nothing."""
    reads = Counter(t for node in graph.nodes if node.kind != "Shape" for t in node.inputs)
    return {tensor for tensor in reads if reads[tensor] > 1} | set(graph.outputs)


@dataclasses.dataclass(frozen=True)
class Finder:
    editor: Editor
    shared: set[Tensor]
    sizes: Sizes

    def find(self, last: Stock) -> Pattern | None:
        """The attention that ends in the product `last`, if there is one."""
        labels = products.einsum_terms(last)
        if labels is None or last.float_reason or last.output.dtype != tf.float32:
            return None
        a, b, result = map(View, last.inputs + last.outputs, labels)
        return self._pattern(a, b, result) or self._pattern(b, a, result)

    def _pattern(self, weights: View, value: View, result: View) -> Pattern | None:
        weights = self._behind_transposes(weights)
        scores = self._behind_softmax(weights)
        if scores is None:
            return None
        query, key = sorted(scores.operands(), key=lambda view: weights.labels[-1] in view.labels)
        axes = _roles(weights, query, key, value, result)
        if axes is None or _terms_enlarge(scores, weights, axes):
            return None
        query, query_factor = self._behind_factors(query)
        key, key_factor = self._behind_factors(key)
        value = self._behind_transposes(value)
        heads = query.size(axes.head)
        key_size, value_size = query.size(SUMMED) or key.size(SUMMED), value.size(axes.channel)
        same_heads = heads == key.size(axes.head) == value.size(axes.head)
        if not (heads and same_heads and key_size and value_size):
            return None
        heads *= query.size(axes.group) or 0
        lone_key, lone_value = (self._behind_repeats(view, axes.head) for view in (key, value))
        if lone_key.size(axes.head) == lone_value.size(axes.head):
            key, value = lone_key, lone_value
        scale = scores.scale * query_factor * key_factor
        return Pattern(
            query,
            key,
            value,
            result,
            axes,
            heads,
            heads // (key.size(axes.head) or 1),
            key_size,
            value_size,
            scale,
            scores.terms,
            scores.gated,
        )

    def _behind_softmax(self, weights: View) -> _Scores | None:
        kept = None
        if (select := self._inner(weights, "SelectV2")) and _scalar(select.inputs[2]) == 0:
            kept, weights = (View(tensor, weights.labels) for tensor in select.inputs[:2])
        softmax = self._inner(weights, "Softmax")
        scores = self._scores(View(softmax.inputs[0], weights.labels)) if softmax else None
        if scores is None:
            return None
        if kept is not None:
            last = scores.terms[-1] if scores.terms else None
            if not (isinstance(last, Mask) and last.keeps and last.view == kept):
                return None
            scores = scores._replace(terms=(*scores.terms[:-1], last._replace(zeroes=True)))
        if self._masks_are_addends(scores.terms):
            return scores
        return scores._replace(gated=True) if kept is None else None

    def _masks_are_addends(self, terms: tuple[Term, ...]) -> bool:
        fills = sorted({term.fill for term in terms if isinstance(term, Mask)})
        near = any(b - a < _DECISIVE for a, b in itertools.pairwise(fills))
        if near or not all(fill <= _LARGEST_FILL for fill in fills):
            return False
        return all_absorb(terms) or self._masks_prevail(terms)

    def _masks_prevail(self, terms: tuple[Term, ...]) -> bool:
        """Whether no addend can sink a kept score to a mask's level, or tell masked ones apart."""
        sizes = [
            abs(t.factor) * bounds.magnitude(t.view.tensor, self.editor)
            if isinstance(t, Addend)
            else 0.0
            for t in terms
        ]
        return all(
            sum(sizes) < min(-term.fill, -ABSORBING) / 2 and sum(sizes[i:]) <= -term.fill * 2**-25
            for i, term in enumerate(terms)
            if isinstance(term, Mask)
        )

    def _scores(self, view: View, terms_left: int = _MOST_TERMS) -> _Scores | None:
        """Explains `view` as a product with factors and terms."""
        view, factor = self._behind_factors(view)
        if (node := self._inner(view, *products.MATMULS, "Einsum")) and products.einsum_terms(node):
            return _Scores(node, view.labels, factor)
        for before, term in self._last_terms(view) if terms_left else ():
            scores = self._scores(View(before, view.labels), terms_left - 1)
            if scores and term.view.tensor.shape is not None:
                terms = tuple(each.times(factor) for each in (*scores.terms, term))
                return scores._replace(scale=scores.scale * factor, terms=terms)
        return None

    def _last_terms(self, view: View) -> Iterator[tuple[Tensor, Term]]:
        """Each way to read the producer of `view` as earlier scores and a term."""
        if node := self._inner(view, "Add", "AddV2", "Sub"):
            a, b = node.inputs
            if blended := self._blend(node, view.labels):
                yield blended
            yield a, Addend(View(b, view.labels), -1 if node.op == "Sub" else 1)
            if node.op != "Sub":
                yield b, Addend(View(a, view.labels), 1)
        elif node := self._inner(view, "SelectV2"):
            condition, a, b = node.inputs
            for before, other, keeps in ((a, b, True), (b, a, False)):
                if (fill := _scalar(other)) is not None:
                    yield before, Mask(View(condition, view.labels), keeps, fill)

    def _blend(self, node: Stock, labels: str) -> tuple[Tensor, Term] | None:
        """Reads `scores * m + fill * (1 - m)`, for an `m` that is cast from booleans."""
        product = self._inner(View(node.inputs[0], labels), "Mul")
        for before, m in itertools.permutations(product.inputs) if product else ():
            fill = self._fill(node.inputs[1], m)
            if fill is not None and np.isfinite(fill):
                return before, Mask(View(m, labels), True, -fill if node.op == "Sub" else fill)
        return None

    def _fill(self, tensor: Tensor, m: Tensor) -> float | None:
        """Such that `tensor` is `fill * (1 - m)`. A fixed length makes both constant."""
        if tensor.value is not None and m.value is not None:
            fill = float(tensor.value.flat[np.abs(tensor.value).argmax()])
            fits = np.isin(m.value, (0, 1)).all() and np.array_equal(
                tensor.value, fill * (1 - m.value)
            )
            return fill if fits else None
        product = self.editor.stock(tensor, "Mul")
        for factor, rest in itertools.permutations(product.inputs) if product else ():
            complement = self.editor.stock(rest, "Sub")
            if complement and _scalar(complement.inputs[0]) == 1 and complement.inputs[1] is m:
                return _scalar(factor) if self._is_zero_or_one(m) else None
        return None

    def _is_zero_or_one(self, tensor: Tensor) -> bool:
        while move := self.editor.stock(tensor, "Cast", "Reshape", "ExpandDims"):
            tensor = move.inputs[0]
        return bool(tensor.dtype == tf.bool)

    def _behind_factors(self, view: View) -> tuple[View, float]:
        """Looks behind transposes and positive constant factors, and gives their product."""
        view, product = self._behind_transposes(view), 1.0
        while node := self._inner(view, "Mul", "RealDiv"):
            x, other = node.inputs
            if node.op == "Mul" and x.value is not None:
                x, other = other, x
            factor = _scalar(other) or 0
            if not 0 < factor < np.inf or x.rank != view.tensor.rank:
                break
            view = self._behind_transposes(View(x, view.labels))
            product *= factor if node.op == "Mul" else 1 / factor
        return view, product

    def _behind_repeats(self, view: View, label: str) -> View:
        """Looks behind `tf.repeat` along one axis."""
        merge = self._inner(view, "Reshape") if label else None
        tile = self.editor.stock(merge.inputs[0], "Tile") if merge else None
        expand = self.editor.stock(tile.inputs[0], "ExpandDims") if tile else None
        if not tile or not expand or expand.inputs[0].rank != view.tensor.rank:
            return view
        x, after = expand.inputs[0], view.labels.index(label) + 1
        dims, copies = self.sizes.of(x), self.sizes.of(tile.output)[after]
        repeats = (
            self.sizes.of(expand.output) == (*dims[:after], 1, *dims[after:])
            and self.sizes.of(tile.output) == (*dims[:after], copies, *dims[after:])
            and self.sizes.of(view.tensor)
            == (*dims[: after - 1], dims[after - 1] * copies, *dims[after:])
        )
        lone = View(x, view.labels)
        return lone if repeats and lone.size(label) else view

    def _behind_transposes(self, view: View) -> View:
        while node := self._inner(view, "Transpose"):
            x, order = node.inputs[0], node.inputs[1].value
            if order is None or x.shape is None:
                break
            view = View(x, "".join(view.labels[axis] for axis in np.argsort(order % len(order))))
        return view

    def _inner(self, view: View, *ops: str) -> Stock | None:
        """The producer, if it is one of `ops` and nothing else needs its result."""
        node = self.editor.stock(view.tensor, *ops)
        usable = node and not node.float_reason and view.tensor not in self.shared
        return node if usable and view.tensor.rank == len(view.labels) else None


def _roles(weights: View, query: View, key: View, value: View, result: View) -> Axes | None:
    """None unless each tensor has just the axes that it has in attention, in any order."""
    keys = weights.labels[-1]  # The softmax's axis.
    outer = "".join(axis for axis in weights.labels[:-1] if axis in key.labels)
    queries = "".join(axis for axis in weights.labels if axis not in outer + keys)
    channels = "".join(axis for axis in value.labels if axis not in outer + keys)
    groups = [axis for axis in queries if len(queries) == 2 and query.labels.count(axis)]
    group = next((axis for axis in groups if query.size(axis)), "")
    if len(outer) not in (1, 2) or len(queries) != 1 + len(group) or len(channels) != 1:
        return None
    wanted = (
        (query, queries + SUMMED),
        (key, keys + SUMMED),
        (value, keys + channels),
        (result, queries + channels),
    )
    fits = all(sorted(view.labels) == sorted(outer + inner) for view, inner in wanted)
    axes = Axes(outer[0], outer[1:], queries.replace(group, ""), keys, channels, group)
    return axes if fits else None


def _terms_enlarge(scores: _Scores, weights: View, axes: Axes) -> bool:
    """Whether a term broadcasts the scores. The op lets it do so along the batch alone."""
    product = View(scores.product.output, scores.labels)
    inner = (axes.head, axes.group, axes.query, axes.key)
    return any(product.size(a) == 1 != weights.size(a) for a in inner)


def _scalar(tensor: Tensor) -> float | None:
    value = tensor.value
    return float(value.item()) if value is not None and value.size == 1 else None
