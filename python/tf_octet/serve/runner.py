"""Runs a session without `Session.run`, whose Python takes a millisecond on cold caches."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ir.graph import Array
from tf_octet.serve.errors import invalid

# A request's output_filter chooses among exponentially many sets of outputs.
_MOST_CALLS = 64

_Names = tuple[str, ...]


class Runner:
    def __init__(self, session: Any) -> None:
        self._prepared = functools.lru_cache(_MOST_CALLS)(functools.partial(_prepare, session))

    def run(self, fetches: Mapping[str, str], feeds: Mapping[str, Array]) -> dict[str, Array]:
        """`fetches` maps the result's keys to names of tensors, and `feeds` has such names."""
        fed, fetched = tuple(sorted(feeds)), tuple(sorted({*fetches.values()} - {*feeds}))
        shapes, call = self._prepared(fed, fetched)
        for name, shape in zip(fed, shapes, strict=True):
            if not shape.is_compatible_with(feeds[name].shape):
                raise invalid(f"{name} must have the shape {shape}, but has {feeds[name].shape}.")
        values = {**feeds, **dict(zip(fetched, call(*map(feeds.get, fed)), strict=True))}
        return {key: _as_array(values[name]) for key, name in fetches.items()}


def _as_array(value: Any) -> Array:
    return np.asarray(value, object if type(value) is bytes else None)


def _prepare(
    session: Any, feeds: _Names, fetches: _Names
) -> tuple[list[tf.TensorShape], Callable[..., list[Array]]]:
    if "" in feeds + fetches:
        raise invalid("The signature has a sparse or ragged tensor, which cannot be served.")
    shapes = [session.graph.as_graph_element(name).shape for name in feeds]
    if not fetches:
        return shapes, lambda *_: []
    return shapes, _tf_private.session_callable(session, feeds, fetches)
