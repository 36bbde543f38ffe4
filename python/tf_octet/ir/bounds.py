"""Bounds on a tensor's values that hold for every input."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Tensor

_NO_LARGER = """
    Abs BroadcastTo Cast ExpandDims GatherNd GatherV2 Neg Relu Reshape Slice Squeeze StridedSlice
    Tile Transpose
"""
_OPS: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(_NO_LARGER.split(), lambda bounds: bounds[0]),
    **dict.fromkeys(("Sigmoid", "Tanh", "Sin", "Cos"), lambda _: 1.0),
    **dict.fromkeys(("Add", "AddV2", "Sub"), sum),
    **dict.fromkeys(("ConcatV2", "Maximum", "Minimum", "SelectV2"), max),
    "Mul": math.prod,
}
_DEEPEST = 32


def magnitude(tensor: Tensor, editor: Editor) -> float:
    """No element is further from 0 than this."""

    @functools.cache
    def bound(tensor: Tensor, depth: int) -> float:
        if tensor.dtype.is_bool:
            return 1.0
        if tensor.value is not None:
            return float(np.abs(tensor.value.astype(np.float64)).max(initial=0))
        if tensor.dtype.is_integer:
            return float(tensor.dtype.max) + 1
        node = editor.stock(tensor, *_OPS) if depth else None
        return _OPS[node.op]([bound(t, depth - 1) for t in node.inputs]) if node else math.inf

    return bound(tensor, _DEEPEST)
