"""How close a model's results are to the float model's."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
import numpy.typing as npt

from tf_octet.ir.graph import Graph, Tensor

# float32 itself is no more exact than this, and JSON has no infinity.
_LIMIT_DB = 150.0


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
        self.signal += _energy(wanted)
        self.noise += _energy(got - wanted)

    @property
    def db(self) -> float:
        if self.noise == 0:
            return _LIMIT_DB
        ratio = self.signal / self.noise
        db = 10 * math.log10(ratio) if ratio > 0 else -_LIMIT_DB
        return min(max(db, -_LIMIT_DB), _LIMIT_DB)


def _energy(values: npt.NDArray[np.floating]) -> float:
    flat = values.ravel()
    return float(np.einsum("i,i", flat, flat, dtype=np.float64))


def judged_tensors(graph: Graph) -> list[Tensor]:
    """The float outputs. A model with none is judged on the last float tensors before its own."""
    outputs = [tensor for tensor in graph.outputs if tensor.dtype.is_floating]
    if outputs:
        return outputs
    needed = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        if any(tensor in needed and not tensor.dtype.is_floating for tensor in node.outputs):
            needed.update(dict.fromkeys(node.inputs))
    return [tensor for tensor in needed if tensor.dtype.is_floating and tensor.value is None]
