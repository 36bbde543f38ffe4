"""Counts the values that a converted model clips on new data.

It reads the exported function, so it serves loaded models too and adds nothing to their calls. Each
op that rounds gets a twin that writes float32, which shows the values before they saturate.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from tf_octet.frontend import naming
from tf_octet.frontend.endpoint import Endpoint
from tf_octet.frontend.freeze import freeze
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.ir.importer import import_function
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.ir.stock import Stock, op_name
from tf_octet.operators.base import Call


class Drift:
    """Runs `endpoint` on a copy of its state. `layers` are the names that its report uses.

    Attributes:
        is_portable: Whether the function has no model op, and so nothing to count.
    """

    def __init__(self, endpoint: Endpoint, layers: Iterable[str]) -> None:
        [graph], self._resources = freeze([import_function(endpoint.function, {})])
        self.is_portable = not any(node.kind.startswith("Octet") for node in graph.all_nodes())
        rounding = [node for node in graph.nodes if isinstance(node, Stock) and _rounds(node)]
        counters = list(map(_counter, rounding))
        outputs = [counter.output for counter in counters]
        self._count = execute.as_function(Graph([*graph.nodes, *counters], graph.inputs, outputs))
        self._totals = np.zeros((len(counters), 2), np.int64)

        specs = endpoint.interface.flat_specs
        inputs = {tensor: spec.name for tensor, spec in zip(graph.inputs, specs, strict=True)}
        spelled = {op_name(name): name for name in layers}

        def name(node: Node) -> str:
            if node.kind == "OctetQuantize" and node.inputs[0] in inputs:
                return str(inputs[node.inputs[0]])
            scope = node.name.rpartition("/")[0]
            return spelled.get(scope, scope)

        self._names = naming.distinct(map(name, rounding))

    def add(self, batch: Sequence[Array]) -> None:
        self._totals += np.array(self._count(*batch), np.int64).reshape(-1, 2)

    def shares(self) -> dict[str, float]:
        """For each tensor with a fixed range, by the input or the layer that it comes from."""
        clipped, counts = self._totals.T
        return dict(zip(self._names, (clipped / np.maximum(counts, 1)).tolist(), strict=True))


def _rounds(node: Stock) -> bool:
    has_epilogue = node.op.startswith("Octet") and node.attr("out_type") == tf.uint8
    return has_epilogue or node.op == "OctetQuantize"


def _counter(node: Stock) -> Call:
    output, function = Tensor("counts", tf.int64, (2,)), functools.partial(_count, node)
    return Call(name=node.name, inputs=node.inputs, outputs=[output], function=function, label="")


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
