"""Refuses, before any calibration, a model whose graph protobuf could not hold."""

from collections.abc import Iterable

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ir.graph import Graph
from tf_octet.ir.stock import Stock

# Protobuf's limit, less some room for the nodes, the scales and the smallest weights.
_MAX_BYTES = 2**31 - 2**25


def check(graphs: Iterable[Graph]) -> None:
    """Numeric weights become variables. Text and the bodies of compiled calls stay as they are."""
    nodes = [node for graph in dict.fromkeys(graphs) for node in graph.all_nodes()]
    texts = (t.value for node in nodes for t in node.inputs if t.dtype == tf.string)
    size = sum(sum(map(len, text.flat)) + text.size for text in texts if text is not None)
    waiting = [function for node in nodes if isinstance(node, Stock) for function in node.functions]
    seen = set()
    while waiting:
        function = waiting.pop()
        if function.name not in seen:
            seen.add(function.name)
            for op in function.graph.get_operations():
                size += op.node_def.ByteSize()
                waiting += _tf_private.called_functions(op)
    if size > _MAX_BYTES:
        raise ValueError(
            f"The model has {size:,} bytes of string constants and of constants inside compiled "
            "calls. They stay in the graph, which protobuf limits to 2 GB. Hold them in "
            "variables."
        )
