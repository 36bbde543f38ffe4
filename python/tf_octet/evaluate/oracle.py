"""Holds a graph to what the user's own model gives."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.calibrate import samples
from tf_octet.calibrate.progress import shown
from tf_octet.evaluate.fidelity import LIMIT_DB, Sqnr, energy, judged_tensors, paired_rows
from tf_octet.evaluate.jitter import jittered
from tf_octet.frontend.spool import Spool, as_arrays
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph
from tf_octet.rewrite import simplify
from tf_octet.rewrite.prepare import Prepared
from tf_octet.rewrite.rounding import drop_rounding

Run = Callable[[samples.Batch], Sequence[tf.Tensor]]

# A rewritten graph that is this close is right. It may also be this much worse than the graph that
# it came from, which differs from a 16-bit original as well, and from one that rounds.
_EQUAL_DB, _SLACK_DB = 60.0, 6.0
# In a model that amplifies rounding, it may be this much worse than weights that are one bit off.
# A few samples then cause most of the error, so the figure varies. Int8's is some 90 dB larger.
_JITTER_SLACK_DB = 30.0
# A near tie may fall either way, so not every class or index has to be the same.
_LEAST_AGREEMENT = 0.9
_MOST_PAIRED_ROWS = 2000


class Oracle:
    """The original's outputs on a sequence of batches. Every run starts from the same state.

    Attributes:
        failure: Why the original cannot run here, if so. The rewritten graph then stands in.
    """

    def __init__(
        self, prepared: Prepared, batches: Sequence[samples.Batch], progress: bool = False
    ) -> None:
        self.state, self.batches, self._progress = prepared.original.state, batches, progress
        self.failure = ""
        self._original: Run = functools.partial(prepared.run_parts, prepared.original)
        try:
            self.outputs = Spool(self.run(self._original))
        except tf.errors.OpError as error:  # Channels-first layers have no CPU kernel, for one.
            self.failure = type(error).__name__
            self._original = functools.partial(execute.run, prepared.graph)
            self.outputs = Spool(self.run(self._original))

    def run(self, run: Run) -> Iterator[list[Array]]:
        self.state.reset()
        for batch in shown(self.batches, "Comparing", self._progress):
            yield as_arrays(run(batch))

    @functools.cached_property
    def is_random(self) -> bool:
        """Whether the original gives other results from the same state and inputs."""
        return any(
            found.sqnr.db < _EQUAL_DB or found.agreement < 1
            for found in compare(self.outputs, self.run(self._original))
        )

    def outputs_of(self, graph: Graph) -> Spool:
        return Spool(self.run(functools.partial(execute.run, graph)))


class Difference:
    """How one output differs from the exact one. Floats have an SQNR, and the rest an agreement."""

    def __init__(self) -> None:
        self._all, self._paired = Sqnr(), Sqnr()
        self._equal = self._count = self._pairs = self._rows = 0

    @property
    def sqnr(self) -> Sqnr:
        """Rows without a partner count as noise once they are more than near ties explain."""
        mostly_paired = self._rows and self._pairs >= _LEAST_AGREEMENT * self._rows
        return self._paired if mostly_paired else self._all

    def add_unordered(self, exact: Array, actual: Array) -> None:
        """For rows that were selected by their scores, whose number and order may differ."""
        if exact.ndim > 2 and len(exact) == len(actual):  # A list for each sample.
            for pair in zip(exact, actual, strict=True):
                self.add_unordered(*pair)
            return None
        rows = max(len(x) for x in (exact, actual)) if exact.ndim and actual.ndim else 0
        alike = exact.shape[1:] == actual.shape[1:] and exact.dtype.kind == "f"
        if not alike or not 0 < rows <= _MOST_PAIRED_ROWS:
            self._paired.add(exact, actual)
            return self.add(exact, actual)
        pairs = (
            paired_rows(exact, actual) if exact.size and actual.size else (exact[:0], actual[:0])
        )
        self._paired.add(*pairs)
        self._all.add(*pairs)
        lone = sum(map(energy, (exact, actual))) - sum(map(energy, pairs))
        self._all.noise += max(lone, 0)
        self._pairs, self._rows = self._pairs + len(pairs[0]), self._rows + rows

    def add(self, exact: Array, actual: Array) -> None:
        if exact.dtype.kind == "c":
            exact, actual = (np.stack([y.real, y.imag]) for y in (exact, actual))
        if exact.dtype.kind in "fV":  # NumPy knows bfloat16 as "V".
            self._all.add(exact, actual)
        else:
            self._count += max(exact.size, actual.size)
            self._equal += int(np.sum(exact == actual)) if exact.shape == actual.shape else 0

    @property
    def agreement(self) -> float:
        return self._equal / self._count if self._count else 1.0


def compare(
    exact: Iterable[list[Array]], actual: Iterable[list[Array]], unordered: Container[int] = ()
) -> list[Difference]:
    """Takes the outputs of each batch, and gives a difference for each output.

    `unordered` are the indexes of the outputs whose rows were selected by their scores.
    """
    found: list[Difference] = []
    for wanted, got in zip(exact, actual, strict=True):
        found = found or [Difference() for _ in wanted]
        for index, (difference, *pair) in enumerate(zip(found, wanted, got, strict=True)):
            (difference.add_unordered if index in unordered else difference.add)(*pair)
    return found


def _closeness(graph: Graph, exact: Spool, actual: Spool) -> Array:
    """The SQNR of each output of a float graph. A discrete one is either right or 0 dB."""
    judged, found = judged_tensors(graph), compare(exact, actual)
    scores = [
        each.sqnr.db if tensor in judged else LIMIT_DB
        for tensor, each in zip(graph.outputs, found, strict=True)
    ]
    return np.where([each.agreement < _LEAST_AGREEMENT for each in found], 0.0, scores)


def check_rewrites(
    prepared: Prepared, oracle: Oracle, outputs: Spool | None = None
) -> tuple[Prepared, list[str]]:
    """Leaves out the passes that changed the model's function, if any did. Also returns notes.

    `outputs` are those of the rewritten graph, if it has run on the data already.
    """
    if oracle.failure:
        note = f"The float model cannot run here ({oracle.failure}), so errors are measured"
        return prepared, [f"{note} against its rewritten form."]
    if any(node.stateful for node in prepared.graph.nodes) and oracle.is_random:
        return prepared, [
            "The model draws random numbers, so its SQNR compares two different draws."
        ]
    found = _closeness(prepared.graph, oracle.outputs, outputs or oracle.outputs_of(prepared.graph))
    least = np.full_like(found, _EQUAL_DB)
    if all(found >= least):
        return prepared, []
    with contextlib.suppress(tf.errors.OpError):  # Only TensorFlow's optimizer made it runnable.
        unrounded = prepared.imported.everywhere(drop_rounding)
        before = oracle.outputs_of(unrounded)
        least = np.minimum(least, _closeness(unrounded, oracle.outputs, before) - _SLACK_DB)
        if all(found >= least):
            return prepared, []
        unsteady = _closeness(unrounded, before, oracle.outputs_of(jittered(unrounded)))
        least = np.minimum(least, unsteady - _JITTER_SLACK_DB)
        if all(found >= least):
            return prepared, [
                "The float model amplifies rounding errors, as deep nets with untrained weights "
                f"do: a change in the last bit of its weights leaves only {min(unsteady):.1f} dB."
            ]
    wrong = _wrong_passes(prepared, oracle, least)
    if not wrong:
        return prepared, [
            f"Before any rounding, the rewritten model's SQNR is only {min(found):.1f} dB."
        ]
    notes = [f"The rewrite {name} changed the results, and was left out." for name in wrong]
    return prepared.without(wrong), notes


def _wrong_passes(prepared: Prepared, oracle: Oracle, least: Array) -> list[str]:
    """Adds the passes one by one, and leaves out each with which the results change."""
    names = simplify.names()
    wrong: list[str] = []
    for index, name in enumerate(names):
        graph = simplify.simplify(prepared.imported, [*wrong, *names[index + 1 :]])
        try:
            if any(_closeness(graph, oracle.outputs, oracle.outputs_of(graph)) < least):
                wrong.append(name)
        except tf.errors.OpError:  # The graph needs a later pass to run at all.
            continue
    return wrong
