"""What each int8 node does wrong by itself, and what that costs at the outputs.

A node is charged for rounding its inputs and its weights, since those are the errors that go away
when it returns to float. The rounding of its result is charged to the nodes that read it.
"""

from __future__ import annotations

import dataclasses

import numpy as np
import tensorflow as tf

from tf_octet.calibrate import samples
from tf_octet.calibrate.sensitivity import Probe
from tf_octet.evaluate.fidelity import Sqnr
from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.plan import REAL, Encoding, Plan, Smoothing
from tf_octet.ir.scheme import ACTIVATION_CODES, Scheme
from tf_octet.operators import Operator

# A sum of 16 squared normal values is rarely further than this factor from its mean.
_NOISE = 2.5


@dataclasses.dataclass
class OwnError:
    """Sums for one node.

    Attributes:
        probes: How often it was measured.
        sqnr: Of its result, when it alone runs in int8.
        by_sample: The squared output error that it causes, to first order. It is a noisy estimate.
        by_channel: The same if its channels' errors are independent, which is much steadier.
        inputs: The number of values in its first input.
        clipped: How many of them lie outside the range.
        clipping_noise: The squared error of those.
        input_noise: The squared error of all of them.
    """

    probes: int = 0
    sqnr: Sqnr = dataclasses.field(default_factory=Sqnr)
    by_sample: float = 0.0
    by_channel: float = 0.0
    inputs: int = 0
    clipped: int = 0
    clipping_noise: float = 0.0
    input_noise: float = 0.0

    @property
    def cost(self) -> float:
        """The steady estimate, as far as the unbiased one allows it."""
        return min(max(self.by_channel, self.by_sample / _NOISE), self.by_sample * _NOISE)


class OwnErrors:
    """Gathers the error of every int8 node that computes, as opposed to moving codes."""

    def __init__(self, plan: Plan, nodes: list[Node], batches: int) -> None:
        self._plan, self._batches = plan, batches
        self._ends = 0
        self._inexact: set[Tensor] = set()
        for node in nodes:
            if node in plan.placement.int8 or not self._inexact.isdisjoint(node.inputs):
                self._inexact.update(node.outputs)
        self.by_node: dict[Node, OwnError] = {
            node: OwnError()
            for node in nodes
            if node in plan.placement.int8 and isinstance(node, Operator) and not node.routes()
        }

    def add(self, probe: Probe, count: int) -> None:
        """Takes a probe of a batch of `count` samples."""
        node = probe.producer
        self._ends += probe.is_end and probe.tensor in self._inexact
        if not isinstance(node, Operator) or node not in self.by_node:
            return
        own = self.by_node[node]
        own.probes += 1
        result = self._alone(node, probe.inputs, own)
        own.sqnr.add(probe.value, result)
        effect = samples.by_sample(probe.tensor, probe.gradient * (result - probe.value), count)
        sums = np.nan_to_num(effect.sum(1)).astype(np.float64)
        own.by_sample += float(np.square(sums.sum(1)).sum())
        own.by_channel += float(np.square(sums).sum())

    def shares(self) -> dict[Node, float]:
        """Each node's part of the output error."""
        total = sum(own.cost for own in self.by_node.values()) or 1.0
        return {node: own.cost / total for node, own in self.by_node.items()}

    @property
    def predicted_db(self) -> float:
        """The SQNR that the nodes' errors add up to. On each batch the outputs count as 1."""
        return Sqnr(self._batches, sum(own.cost for own in self.by_node.values())).db

    @property
    def mean_db(self) -> float:
        """The same over every tensor that counted as an output, such as each step's logits."""
        return Sqnr(self._ends, sum(own.cost for own in self.by_node.values())).db

    def _alone(self, node: Operator, inputs: list[tf.Tensor], own: OwnError) -> tf.Tensor:
        plan, coding = self._plan, self._plan.placement.int8[node]
        x, scale = inputs[0], REAL.scale
        if coding.needs_ranges:
            encoding = plan.encodings[node.inputs[0]]
            x, scale = _codes(inputs[0], encoding), encoding.scale
            _count_clipping(np.asarray(inputs[0] / scale - x), own)
        elif coding.input:
            x = _row_codes(inputs[0], coding.input, plan.smoothings[node])
        others = [
            _codes(value, plan.encodings[tensor]) * plan.encodings[tensor].scale
            if tensor in plan.encodings and tensor not in plan.placement.unrounded
            else value
            for tensor, value in zip(node.inputs[1:], inputs[1:], strict=True)
        ]
        return node.emulate(plan.weights.get(node), scale, x, *others)


def _codes(value: tf.Tensor, encoding: Encoding) -> tf.Tensor:
    """The codes less the zero point, as floats."""
    rounded = tf.math.rint(value / encoding.scale)
    return tf.clip_by_value(
        rounded, -encoding.zero_point, ACTIVATION_CODES.largest - encoding.zero_point
    )


def _row_codes(value: tf.Tensor, scheme: Scheme, smoothing: Smoothing) -> tf.Tensor:
    """The codes less their row's zero point, times their row's scale."""
    y = (np.asarray(value) - smoothing.shift) / smoothing.scale
    scale = scheme.scales(y.reshape(-1, y.shape[-1])).reshape(*y.shape[:-1], 1)
    return tf.constant(np.rint(y / scale) * scale, tf.float32)


def _count_clipping(error_in_codes: Array, own: OwnError) -> None:
    squares = np.square(error_in_codes)
    clipped = squares[squares > 0.25]
    own.inputs += squares.size
    own.clipped += clipped.size
    own.clipping_noise += float(clipped.sum())
    own.input_noise += float(squares.sum())
