"""Picks the layers whose swish or GELU may be approximated, since rounding will hide the error."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tf_octet.calibrate.statistics import Statistics
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.plan import Plan
from tf_octet.operators import Fused
from tf_octet.operators.activation import FAST_FORMS

# With its largest error in every element, a fast form may add this part to what rounding costs.
_ALLOWANCE = 0.05


def fast_activations(
    graph: Graph, plan: Plan, statistics: Statistics, row_errors: Mapping[Node, float]
) -> frozenset[Node]:
    """`row_errors` has the output error of the layers that quantize their inputs row by row."""
    links = graph.flat().links()

    def price(tensor: Tensor) -> Array:
        sums = statistics.sensitivity[tensor]
        return sums.anywhere / max(sums.samples, 1)

    def rounding_error(tensor: Tensor) -> float:
        """It is 0 if anything sees the unrounded values."""
        if tensor in plan.encodings and tensor not in plan.placement.unrounded:
            return float(np.sum(price(tensor) * np.square(plan.encodings[tensor].scale))) / 12
        readers = [node for node in links.consumers[tensor] if node.kind != "Shape"]
        by_row = all(node in row_errors and tensor not in node.inputs[1:] for node in readers)
        return sum(row_errors[n] for n in readers) if by_row and tensor not in links.outputs else 0

    return frozenset(
        node
        for node in plan.placement.int8
        if isinstance(node, Fused) and (form := FAST_FORMS.get(node.activation.name))
        if node.grid is None  # Else the model rounds alike, and nothing hides the error.
        if form.error**2 * price(node.output).sum() < _ALLOWANCE * rounding_error(node.output)
    )
