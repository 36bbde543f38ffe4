"""The ranges that quantization-aware training has fixed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tf_octet.calibrate import ranges
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.plan import Tie
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.operators import LINEAR, Fused, Operator
from tf_octet.operators.activation import Grid


def grids_of(graph: Graph, implied: bool = False) -> dict[Tensor, Grid]:
    """With `implied`, moves and averages keep their input's grid, as training assumes."""
    grids: dict[Tensor, Grid] = {}
    for node in graph.flat().nodes:
        if isinstance(node, Operator) and node.grid:
            grids[node.output] = node.grid
        elif implied and isinstance(node, Operator) and (node.routes() or _only_averages(node)):
            found = {grids.get(tensor) for tensor in node.coded_inputs()}
            if len(found) == 1 and (grid := found.pop()):
                grids.update(dict.fromkeys(node.outputs, grid))
    return grids


def _only_averages(node: Operator) -> bool:
    if not isinstance(node, Fused) or not node.averages or node.has_residual:
        return False
    return bool(node.activation == LINEAR and (node.scale == 1).all() and not node.bias.any())


def range_of(tie: Tie, grids: Mapping[Tensor, Grid]) -> ranges.Range | None:
    """None unless all that the tie holds was trained on a grid."""
    if not all(tensor in grids for tensor in tie.sources):
        return None
    found = {grids[tensor] for tensor in tie.sources}
    if len({grid.zero_point for grid in found}) > 1:
        above = max((ACTIVATION_CODES.largest - grid.zero_point) * grid.scale for grid in found)
        return ranges.covering(above, max(grid.zero_point * grid.scale for grid in found))
    scales = ranges.by_slot(tie, np.maximum, lambda t: np.full(t.channels or 1, grids[t].scale))
    return ranges.Range(scales.astype(np.float32), found.pop().zero_point, 0.0)
