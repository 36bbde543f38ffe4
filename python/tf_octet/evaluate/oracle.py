"""Holds a graph to what the user's own model gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.calibrate.samples import Batch
from tf_octet.evaluate.fidelity import Sqnr, judged_tensors
from tf_octet.frontend.original import Original
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph
from tf_octet.rewrite import simplify
from tf_octet.rewrite.prepare import Prepared

Run = Callable[..., Sequence[tf.Tensor]]

# A rewritten graph that is this close is right. It may also be this much worse than the graph that
# it came from, which differs from a 16-bit original as well.
_EQUAL_DB, _SLACK_DB = 60.0, 6.0
# A near tie may fall either way, so not every class or index has to be the same.
_LEAST_AGREEMENT = 0.9


class Oracle:
    """The original's outputs on a sequence of batches. Every run starts from the same state."""

    def __init__(self, original: Original, batches: Sequence[Batch]) -> None:
        self.state, self.batches = original.state, batches
        self._original = original
        self._outputs: list[Sequence[tf.Tensor]] = []
        self.failure = ""
        try:
            self._outputs = self._run(lambda *batch: original(batch))
        except tf.errors.OpError as error:  # Channels-first layers have no CPU kernel, for one.
            self.failure = type(error).__name__

    @functools.cached_property
    def is_random(self) -> bool:
        """Whether the original gives other results from the same state and inputs."""
        if self.failure:
            return False
        again = self._run(lambda *batch: self._original(batch))
        return any(
            (_sqnr([a], [b]) < _EQUAL_DB if a.dtype.is_floating else _agreement(a, b) < 1)
            for first, second in zip(self._outputs, again, strict=True)
            for a, b in zip(first, second, strict=True)
            if a.dtype.is_floating or a.dtype.is_integer
        )

    def judge(self, graph: Graph) -> Callable[[Run], list[float]]:
        """Scores a function from a batch to `judged_tensors(graph)`, by the SQNR of each."""
        tensors = judged_tensors(graph)
        places = {} if self.failure else {tensor: i for i, tensor in enumerate(graph.outputs)}
        # The original does not show its inner tensors, so the checked graph supplies those.
        inner = [tensor for tensor in tensors if tensor not in places]
        values = self._run(lambda *batch: execute.run(graph, batch, inner) if inner else [])
        expected = [
            [self._outputs[b][places[t]] if t in places else row[inner.index(t)] for t in tensors]
            for b, row in enumerate(values)
        ]

        def score(run: Run) -> list[float]:
            columns = zip(
                zip(*expected, strict=True), zip(*self._run(run), strict=True), strict=True
            )
            return [_sqnr(*column) for column in columns]

        return score

    def closeness(self, graph: Graph) -> float:
        """The worst SQNR of a float graph's outputs. A discrete one is either right or 0 dB."""
        judged, scores = judged_tensors(graph), [Sqnr().db]
        results = self._run(lambda *batch: execute.run(graph, batch))
        for i, tensor in enumerate(graph.outputs):
            exact, actual = ([row[i] for row in rows] for rows in (self._outputs, results))
            if tensor in judged:
                scores.append(_sqnr(exact, actual))
            elif tensor.dtype.is_integer or tensor.dtype.is_bool or tensor.dtype == tf.string:
                agreement = np.mean(list(map(_agreement, exact, actual)))
                scores.append(Sqnr().db if agreement >= _LEAST_AGREEMENT else 0.0)
        return min(scores)

    def _run(self, run: Run) -> list[Sequence[tf.Tensor]]:
        self.state.reset()
        return [run(*batch) for batch in self.batches]


def _sqnr(exact: Sequence[tf.Tensor], actual: Sequence[tf.Tensor]) -> float:
    ratio = Sqnr()
    for pair in zip(exact, actual, strict=True):
        ratio.add(*pair)
    return ratio.db


def _agreement(exact: tf.Tensor, actual: tf.Tensor) -> float:
    if exact.shape != actual.shape:
        return 0.0
    same = np.asarray(exact == actual)
    return float(same.mean()) if same.size else 1.0


def check_rewrites(prepared: Prepared, oracle: Oracle) -> tuple[Prepared, list[str]]:
    """Leaves out the pass that changed the model's function, if one did. Also returns notes."""
    if oracle.failure:
        note = f"The float model cannot run here ({oracle.failure}), so errors are measured"
        return prepared, [f"{note} against its rewritten form."]
    if any(node.stateful for node in prepared.graph.nodes) and oracle.is_random:
        return prepared, [
            "The model draws random numbers, so its SQNR compares two different draws."
        ]
    found = oracle.closeness(prepared.graph)
    if found >= _EQUAL_DB:
        return prepared, []
    try:
        least = min(_EQUAL_DB, oracle.closeness(prepared.imported) - _SLACK_DB)
    except tf.errors.OpError:  # Only TensorFlow's optimizer made the original runnable.
        least = _EQUAL_DB
    if found >= least:
        return prepared, []
    for name in simplify.names():
        other = prepared.without(name)
        try:
            mended = oracle.closeness(other.graph) >= least
        except tf.errors.OpError:  # The graph needs this pass to run at all.
            continue
        if mended:
            return other, [f"The rewrite {name} changed the results, and was left out."]
    return prepared, [f"Before any rounding, the rewritten model's SQNR is only {found:.1f} dB."]
