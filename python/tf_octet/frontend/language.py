"""What is particular to keras-hub's causal language models, as sources."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array

# A flat list of the model's inputs has them in this order.
INPUTS = ("padding_mask", "token_ids")
# A token's logits take as much room as an image, so calibration is limited by tokens.
MOST_TOKENS, LONGEST_SAMPLE, _TOKENS_IN_A_BATCH = 8192, 512, 512


@dataclasses.dataclass(frozen=True)
class Language:
    """What generation needs beside the model's graph.

    Attributes:
        sampler: A copy of the compiled one, with random state of its own.
        preprocessor: Turns strings into tokens and back. It may be None.
        longest: The most tokens that the model has positions for, if it says.
    """

    sampler: Any
    preprocessor: Any
    longest: int | None


def language_of(model: Any) -> Language | None:
    """None unless `model` generates from tokens alone, in the way of keras-hub's `CausalLM`."""
    if not all(hasattr(model, name) for name in ("generate_step", "sampler", "preprocessor")):
        return None
    inputs = model.input if getattr(model, "inputs", None) else None
    if not isinstance(inputs, Mapping) or sorted(inputs) != list(INPUTS):
        return None
    longest = getattr(getattr(model, "backbone", None), "max_sequence_length", None)
    return Language(copy.deepcopy(model.sampler), model.preprocessor, longest)


def with_equal_shapes(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Shows the passes that the mask is as large as the tokens."""
    mask = tf.broadcast_to(inputs["padding_mask"], tf.shape(inputs["token_ids"]))
    return {**inputs, "padding_mask": mask}


def calibration_batches(batches: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
    """The first samples, without most of their padding, in batches of similar lengths."""
    rows: list[list[Array]] = []
    total = 0
    for mask, ids in (row for batch in batches for row in zip(*batch, strict=True)):
        length = min(len(np.trim_zeros(mask, "b")), LONGEST_SAMPLE)
        rows += [[mask[:length], ids[:length]]] * bool(length)
        if (total := total + length) >= MOST_TOKENS:
            break
    if not rows:
        raise ValueError("The data holds no tokens: its padding_mask is 0 throughout.")
    rows.sort(key=lambda row: -len(row[0]))
    while rows:
        length = len(rows[0][0])
        count = _TOKENS_IN_A_BATCH // length
        batch, rows = rows[:count], rows[count:]
        parts = zip(*batch, strict=True)
        yield [np.stack([np.pad(x, (0, length - len(x))) for x in part]) for part in parts]
