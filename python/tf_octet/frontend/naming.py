"""Names nodes after their Keras layers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tf_octet.ir.graph import Node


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


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers the repeats, as of a layer that is called twice."""
    taken: dict[str, None] = {}
    for name in names:
        numbered = (f"{name} ({copy})" for copy in itertools.count(2))
        taken[next(n for n in itertools.chain([name], numbered) if n not in taken)] = None
    return list(taken)
