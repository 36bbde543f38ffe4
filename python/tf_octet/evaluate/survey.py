"""Runs a plan beside the float graph on a few samples, and measures each node."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_octet.backend.lower import lower
from tf_octet.calibrate import samples
from tf_octet.calibrate.progress import shown
from tf_octet.calibrate.sensitivity import probes
from tf_octet.evaluate.fidelity import Sqnr, is_refused_nan
from tf_octet.evaluate.own_errors import OwnErrors
from tf_octet.frontend.original import State
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph, Node
from tf_octet.ir.plan import Plan
from tf_octet.operators import cost

_BINS = 32
_BINNED_VALUES_PER_BATCH = 4096


class Values:
    """The extremes of a tensor, a random sample of it, and the converted model's error in it."""

    def __init__(self) -> None:
        self.sqnr = Sqnr()
        self.low, self.high = np.inf, -np.inf
        self._picked: list[Array] = []

    def add(self, exact: tf.Tensor, actual: tf.Tensor, random: np.random.Generator) -> None:
        self.sqnr.add(exact, actual)
        values = np.asarray(exact).ravel()
        if not np.isfinite(values).all():
            values = values[np.isfinite(values)]
        if values.size:
            self.low = min(self.low, float(values.min()))
            self.high = max(self.high, float(values.max()))
            count = min(values.size, _BINNED_VALUES_PER_BATCH)
            self._picked.append(random.choice(values, count, replace=False))

    def histogram(self) -> tuple[float, float, tuple[int, ...]]:
        if not self._picked:
            return 0.0, 0.0, ()
        above = np.concatenate(self._picked).astype(np.float64) - self.low
        counts, _ = np.histogram(above, _BINS, (0, self.high - self.low or 1))
        return self.low, self.high, tuple(counts.tolist())


class Survey:
    """Without batches, only the work is known.

    Attributes:
        samples: How many were measured.
        work: The multiply-adds of each layer, for one sample.
        errors: What each int8 node does wrong by itself.
        nodes: Those of `work` and of `errors`, in running order.
        values: For their results, outside loops and branches.
    """

    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        state: State,
        batches: Sequence[samples.Batch] = (),
        progress: bool = False,
    ) -> None:
        example = batches[0] if batches else None
        state.reset()
        counts = cost.multiply_adds(graph, example)
        self.plan, nodes = plan, graph.flat().nodes
        self.samples = sum(map(samples.size, batches))
        self.work = {node: round(n / samples.size(example or ())) for node, n in counts.items()}
        self.errors = OwnErrors(plan, nodes, len(batches))
        self.nodes: list[Node] = [n for n in nodes if n in counts or n in self.errors.by_node]
        outer = set(graph.nodes)
        self.values = {n.output: Values() for n in self.nodes if len(n.outputs) == 1 and n in outer}
        if not batches:
            return
        # Traced, because TensorFlow never frees an eager op's kernel, which holds its weights.
        converted = execute.as_function(lower(graph, plan, list(self.values)))
        random = np.random.default_rng(0)
        state.reset()
        for batch in shown(batches, "Measuring", progress):
            restore_state = state.snapshot()
            try:
                actual = dict(zip(self.values, converted(*batch), strict=True))
            except tf.errors.InvalidArgumentError as error:
                if not is_refused_nan(error):
                    raise
                actual = dict.fromkeys(self.values, tf.zeros([0]))  # It counts as all noise.
            restore_state()
            for probe in probes(graph, batch, random):
                self.errors.add(probe, samples.size(batch))
                if probe.tensor in actual:
                    self.values[probe.tensor].add(probe.value, actual.pop(probe.tensor), random)
