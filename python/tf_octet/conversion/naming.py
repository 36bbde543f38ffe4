"""Names nodes after their Keras layers, and applies `keep_float` to those names."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from tf_octet.graph.ir import Node

# What the report calls these ops.
_KINDS = {
    "Conv2D": "Conv",
    "DepthwiseConv2dNative": "Depthwise",
    "BatchMatMulV2": "MatMul",
    "Einsum": "MatMul",
    "GatherV2": "Embedding",
}


def name_after_layers(
    nodes: Sequence[Node], layers: Mapping[str, Any], variables: Iterable[Any]
) -> None:
    """Shortens op paths such as `model_1/conv_1/BiasAdd` to layer names such as `conv`.

    `layers` maps scopes to Keras layers. Without it, the scopes of `variables` stand in.
    """
    known = {scope for scope, layer in layers.items() if not hasattr(layer, "layers")}
    known = known or {scope for v in variables for scope in v.name.split("/")[-2:-1]}
    paths = [node.name.split("/") for node in nodes]
    scopes = [scope for path in paths for scope in path[:-1]]
    # Keras 3 opens each scope twice, so TensorFlow appends a number to it. Keras 2 does not.
    exact = sum(scope in known for scope in scopes)
    if sum(_unnumbered(s) in known for s in scopes if _unnumbered(s) != s) >= max(exact, 1):
        paths = [[*map(_unnumbered, path[:-1]), path[-1]] for path in paths]
    roots = {path[0] for path in paths if not known.isdisjoint(path[:-1])}
    model = roots - known if len(roots) == 1 else set()
    for node, path in zip(nodes, paths, strict=True):
        end = max((i for i, scope in enumerate(path[:-1]) if scope in known), default=len(path))
        kept = path[len(path) > 1 and path[0] in model : end + 1]
        node.name = "/".join(layers[scope].name if scope in layers else scope for scope in kept)


def _unnumbered(scope: str) -> str:
    return re.sub(r"_\d+$", "", scope)


def keep_float(nodes: Sequence[Node], patterns: Iterable[str], layers: Iterable[Any]) -> None:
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
