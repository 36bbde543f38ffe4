"""Keeps batches in a temporary file, so that memory does not grow with the data."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tf_octet.ir.graph import Array

_MOST_BYTES_IN_MEMORY = 2**22


class Whole(list[Array]):
    """A batch whose arrays do not all have a row for each sample, so that it cannot be cut."""

    def __init__(self, arrays: Iterable[Array], samples: int) -> None:
        super().__init__(arrays)
        self.samples = samples


class Spool(Sequence[list[Array]]):
    """Reads `batches` once. Each access gives new arrays."""

    def __init__(self, batches: Iterable[Sequence[Array]] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, prefix="tf_octet-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []
        for batch in batches:
            self._starts.append(self._file.tell())
            pickle.dump(
                batch if isinstance(batch, Whole) else list(batch),
                self._file,
                pickle.HIGHEST_PROTOCOL,
            )

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        self._file.seek(self._starts[index])
        return pickle.load(self._file)


def as_arrays(outputs: Iterable[Any]) -> list[Array]:
    """An output that NumPy cannot hold, such as a handle, becomes an empty array."""
    return [np.asarray(y if y.dtype.is_numpy_compatible else ()) for y in outputs]
