"""Applies the patterns of `keep_float` to the names of nodes."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from tf_octet.ir.graph import Node

# What the report calls these ops.
_KINDS = {
    "Conv2D": "Conv",
    "DepthwiseConv2dNative": "Depthwise",
    "BatchMatMulV2": "MatMul",
    "Einsum": "MatMul",
    "GatherV2": "Embedding",
}


def mark_float(nodes: Sequence[Node], patterns: Iterable[str], layers: Iterable[Any]) -> None:
    """Gives a float reason to each node that a pattern names. A pattern must name some node."""
    classes = {layer.name: type(layer).__name__ for layer in layers}
    aliases = {node: _aliases(node, classes) for node in nodes}
    names = set().union(*aliases.values())
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"keep_float takes names and patterns as text, not {pattern!r}.")
        matched = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not matched:
            by_lower = {name.lower(): name for name in sorted(names)}
            near = difflib.get_close_matches(pattern.lower(), by_lower, n=5, cutoff=0.3)
            raise ValueError(
                f"keep_float: {pattern!r} matches no layer name, layer class or op type. "
                f"Nearest: {', '.join(repr(by_lower[name]) for name in near) or 'none'}."
            )
        for node in nodes:
            if not matched.isdisjoint(aliases[node]):
                node.float_reason = node.float_reason or f"keep_float={pattern!r}"


def _aliases(node: Node, classes: Mapping[str, str]) -> set[str]:
    """Every run of the parts of the node's name, its layers' classes, and its op type."""
    parts = node.name.split("/")
    runs = {"/".join(parts[i : j + 1]) for j in range(len(parts)) for i in range(j + 1)}
    kinds = {node.kind, _KINDS.get(node.kind, node.kind)}
    return runs | kinds | {classes[part] for part in parts if part in classes}
