"""Replaces stock ops by the operators that have an int8 form."""

from __future__ import annotations

import tensorflow as tf

from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.stock import Stock
from tf_octet.operators import RULES

_MAX_RANK = 8  # Of OctetAdd and OctetMul.


def recognize(graph: Graph) -> Graph:
    return rewrite(graph, Stock, _first_match)


def _first_match(node: Stock, editor: Editor) -> Tensor | None:
    rules = [rule for op, rule in RULES if op == node.op]
    if not rules or any(t.dtype != tf.float32 for t in (node.inputs[0], node.output)):
        return None
    if node.attr("data_format", "NHWC") != "NHWC" or not 0 < (node.output.rank or 0) <= _MAX_RANK:
        return None
    return next(filter(None, (rule(node, editor) for rule in rules)), None)
