"""A model's inputs: one array, or a dict of arrays, with a row for each sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Inputs = NDArray[Any] | dict[str, NDArray[Any]]


def named(inputs: Inputs) -> dict[str, NDArray[Any]]:
    """The arrays under the names that they have in the converted models."""
    return inputs if isinstance(inputs, dict) else {"image": inputs}


def count(inputs: Inputs) -> int:
    return len(next(iter(named(inputs).values())))


def batches(inputs: Inputs, size: int) -> list[Inputs]:
    """Batches of exactly `size` rows, for static shapes. The last is filled up from the start."""
    total = count(inputs)
    rows = np.arange(total + -total % size).reshape(-1, size) % total
    if isinstance(inputs, dict):
        return [{name: array[chosen] for name, array in inputs.items()} for chosen in rows]
    return [inputs[chosen] for chosen in rows]
