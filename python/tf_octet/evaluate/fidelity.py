"""How close a model's results are to the float model's."""

from __future__ import annotations

import dataclasses
import math
import re

import numpy as np
import numpy.typing as npt
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.operators import Weighted

# float32 itself is no more exact than this, and JSON has no infinity.
LIMIT_DB = 150.0
# The order or the number of their results changes with the least change of a score.
_SELECTIONS = re.compile(r"\w*NonMaxSuppression\w*|TopKV2|Where")


@dataclasses.dataclass
class Sqnr:
    """A running signal-to-quantization-noise ratio."""

    signal: float = 0.0
    noise: float = 0.0

    def add(self, exact: npt.ArrayLike, actual: npt.ArrayLike) -> None:
        """Adds one batch. Where the exact value is not finite there is nothing to compare."""
        wanted, got = np.asarray(exact), np.asarray(actual)
        if wanted.itemsize < 4:  # NumPy has little arithmetic for bfloat16.
            wanted, got = wanted.astype(np.float32), got.astype(np.float32)
        if wanted.shape != got.shape:  # A size that depends on values, as after box suppression.
            got = np.zeros_like(wanted)
        finite = np.isfinite(wanted)
        if not finite.all():
            wanted, got = wanted[finite], got[finite]
        self.signal += energy(wanted)
        self.noise += energy(got - wanted)

    @property
    def db(self) -> float:
        if self.noise == 0:
            return LIMIT_DB
        ratio = self.signal / self.noise
        db = 10 * math.log10(ratio) if ratio > 0 else -LIMIT_DB
        return min(max(db, -LIMIT_DB), LIMIT_DB)


def energy(values: npt.NDArray[np.floating]) -> float:
    flat = values.ravel()
    return float(np.einsum("i,i", flat, flat, dtype=np.float64))


def detections(graph: Graph) -> set[Tensor]:
    """The selected tensors, if box suppression makes them lists in no fixed order."""
    suppresses = any("NonMaxSuppression" in node.kind for node in graph.all_nodes())
    return _selected(graph) if suppresses else set()


def paired_rows(exact: Array, actual: Array) -> tuple[Array, Array]:
    """Pairs the rows of two selections, such as boxes, so that they are closest. Drops the rest."""
    a, b = (np.nan_to_num(x.reshape(len(x), -1).astype(np.float32)) for x in (exact, actual))
    rows, others = linear_sum_assignment(cdist(a, b, "sqeuclidean"))
    return exact[rows], actual[others]


def is_refused_nan(error: Exception) -> bool:
    """Whether a model op met a NaN, which an earlier layer's rounding can lead to."""
    return "which has no int8 form" in str(error)


def judged_tensors(graph: Graph) -> list[Tensor]:
    """The float outputs. A model with none is judged on the last float tensors before its own.

    Outputs that were selected by their scores, as by box suppression, are not comparable element by
    element. What they were selected from stands in, unless that lies inside a loop or a branch.
    Then the float outputs are judged all the same, and there may be none.
    """
    selected = _selected(graph)
    floats = [tensor for tensor in graph.outputs if tensor.dtype.is_floating]
    if floats and selected.isdisjoint(floats):
        return floats
    needed = dict.fromkeys(floats or graph.outputs)
    for node in reversed(graph.nodes):
        if any(t in needed and (t in selected or not t.dtype.is_floating) for t in node.outputs):
            if node.holds_layers:
                return floats
            needed.update(dict.fromkeys(node.inputs))
    computed = (t for t in needed if t.dtype.is_floating and t.value is None)
    return [tensor for tensor in computed if tensor not in selected]


def _selected(graph: Graph) -> set[Tensor]:
    """What follows a selection by a layer's results. A further layer has results of its own."""
    scored: set[Tensor] = set()
    selected: set[Tensor] = set()
    for node in graph.nodes:
        if node.holds_layers:
            scored.update(node.outputs)
            if any(map(_selected, node.graphs)):
                selected.update(node.outputs)
        if isinstance(node, Weighted):
            scored.update(node.outputs)
        elif not scored.isdisjoint(node.inputs):
            scored.update(node.outputs)
            if _SELECTIONS.fullmatch(node.kind) or not selected.isdisjoint(node.inputs):
                selected.update(node.outputs)
    return selected
