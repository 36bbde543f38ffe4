"""Calibration data for a language model that was given none: text that it samples itself."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_octet.backend.generation import Generation
from tf_octet.frontend import language
from tf_octet.frontend.spool import Spool
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph
from tf_octet.plan.without_data import plan_without_data

# Without a cache, the time grows with the square of the length.
_SHAPE, _UNCACHED_SHAPE = (64, 128), (16, 32)


class _Sampler:
    """Draws from the model's own distribution, in the same way every time."""

    def __init__(self) -> None:
        self._random = tf.random.Generator.from_seed(0)

    def compute_probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)

    def get_next_token(self, chances: tf.Tensor) -> tf.Tensor:
        totals = tf.cumsum(chances, 1)
        draws = self._random.uniform([tf.shape(chances)[0], 1]) * totals[:, -1:]
        return tf.searchsorted(totals, draws)[:, 0]


def sampled_batches(graph: Graph, longest: int | None, samples: int) -> Spool:
    """Each text starts with a random token. A rough int8 model is good enough to go on."""
    generation = Generation(graph, plan_without_data(graph), _Sampler())
    rows, length = _SHAPE if generation.decoder else _UNCACHED_SHAPE
    shape = (min(rows, samples), min(length, longest or length))
    tokens, mask = np.zeros((2, *shape), np.int32)
    tokens[:, 0] = np.random.default_rng(0).integers(graph.outputs[0].channels or 1, size=shape[0])
    mask[:, 0] = 1

    def sample() -> list[tf.Tensor]:
        inputs = map(tf.constant, (tokens, mask, np.zeros(0, np.int32)))
        return generation(execute.captured_value, *inputs)

    batch = tf.function(sample, autograph=False)()
    typed = [
        x.numpy().astype(t.dtype.as_numpy_dtype) for x, t in zip(batch, graph.inputs, strict=True)
    ]
    return Spool(language.calibration_batches([typed]))
