"""Counts the values that a converted model clips on new data.

It reads the exported function, so it serves loaded models too and adds nothing to their calls. Each
op that rounds gets a twin that writes float32, which shows the values before they saturate.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.frontend import naming
from tf_octet.frontend.endpoint import Endpoint
from tf_octet.frontend.freeze import freeze
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph, Node
from tf_octet.ir.importer import import_function
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.ir.stock import Stock, op_name


class Drift:
    """Runs `endpoint` on a copy of its state. `layers` are the names that its report uses.

    Attributes:
        is_portable: Whether the function has no model op, and so nothing to count.
    """

    def __init__(self, endpoint: Endpoint, layers: Iterable[str]) -> None:
        [graph], self._resources = freeze([import_function(endpoint.function, {})])
        self.is_portable = not any(node.kind.startswith("Octet") for node in graph.all_nodes())
        self._counters: list[_Counter] = []
        self._count = execute.as_function(graph.everywhere(self._with_counters), [])

        specs = endpoint.interface.flat_specs
        inputs = {tensor: spec.name for tensor, spec in zip(graph.inputs, specs, strict=True)}
        spelled = {op_name(name): name for name in layers}

        def name(node: Node) -> str:
            if node.kind == "OctetQuantize" and node.inputs[0] in inputs:
                return str(inputs[node.inputs[0]])
            scope = node.name.rpartition("/")[0]
            return spelled.get(scope, scope)

        self._names = naming.distinct(name(counter.counted) for counter in self._counters)

    def _with_counters(self, graph: Graph) -> Graph:
        counters = [
            _Counter(name=node.name, inputs=node.inputs, outputs=[], counted=node)
            for node in graph.nodes
            if isinstance(node, Stock) and _rounds(node)
        ]
        self._counters += counters
        return Graph([*graph.nodes, *counters], graph.inputs, graph.outputs)

    def add(self, batch: Sequence[Array]) -> None:
        self._count(*batch)

    def shares(self) -> dict[str, float]:
        """For each tensor with a fixed range, by the input or the layer that it comes from."""
        clipped, counts = np.reshape([each.totals.numpy() for each in self._counters], (-1, 2)).T
        return dict(zip(self._names, (clipped / np.maximum(counts, 1)).tolist(), strict=True))


def _rounds(node: Stock) -> bool:
    has_epilogue = node.op.startswith("Octet") and node.attr("out_type") == tf.uint8
    return has_epilogue or node.op == "OctetQuantize"


@dataclasses.dataclass(eq=False, kw_only=True)
class _Counter(Node):
    """Adds up `_count` in a variable, which works from inside a loop too."""

    counted: Stock
    totals: tf.Variable = dataclasses.field(
        default_factory=lambda: tf.Variable([0, 0], dtype=tf.int64)
    )

    @property
    def stateful(self) -> bool:
        return True

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        self.totals.assign_add(_count(self.counted, *inputs))
        return []


def _count(node: Stock, *inputs: tf.Tensor) -> tf.Tensor:
    """The number of clipped values, and of all."""
    if node.op == "OctetQuantize":
        codes = inputs[0] / inputs[1] + node.attr("zero_point", 0)
    else:
        codes = _unrounded(node, inputs) + node.attr("output_zero_point", 0)
    outside = (codes < ACTIVATION_CODES.lowest - 0.5) | (codes > ACTIVATION_CODES.largest + 0.5)
    return tf.stack([tf.math.count_nonzero(outside), tf.size(codes, tf.int64)])


def _unrounded(node: Stock, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """An epilogue's result in units of its scales, with each channel's own clamp.

    The op has one pair of bounds, the loosest of all channels', and leaves the rest to saturation.
    Its last input holds the inverse scales.
    """
    attrs = {name: value for name, value in node.attrs.items() if name != "output_zero_point"}
    [v] = dataclasses.replace(node, attrs=attrs).with_attrs(out_type=tf.float32).apply(*inputs)
    if node.attr("activation") == "prelu":  # It has no clamp, and its last input holds slopes.
        return v
    inverse = inputs[-1]
    finest, coarsest = tf.reduce_max(inverse), tf.reduce_min(inverse)
    low, high = node.attr("output_min", -np.inf), node.attr("output_max", np.inf)
    v = tf.maximum(v, low * inverse / (finest if low < 0 else coarsest))
    return tf.minimum(v, high * inverse / (finest if high > 0 else coarsest))
