"""A language model's `generate` as one graph: the prompt, then a loop that samples each token."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_octet.backend.decoding import CachedDecoder, logits_and_hidden
from tf_octet.backend.lower import lower
from tf_octet.frontend.interface import Interface
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph
from tf_octet.ir.plan import Plan
from tf_octet.rewrite.tokenwise import MixesTokensError

NAME = "generate"
INTERFACE = Interface.create(
    {
        "token_ids": tf.TensorSpec([None, None], tf.int32),
        "padding_mask": tf.TensorSpec([None, None], tf.int32),
        "stop_token_ids": tf.TensorSpec([None], tf.int32),
    }
)
INTERFACE = Interface(
    INTERFACE.parameters,
    {"padding_mask": tf.TensorSpec([None, None], tf.bool), "token_ids": INTERFACE.specs[0]},
)
# A prompt runs this many tokens at a time, so that attention skips most keys that it would mask.
_CHUNK = 128
# A sampler with a loop of its own needs a list of a known length.
_MOST_STOP_TOKENS = 16

# As keras-hub's samplers call it: from all tokens, the cache and an index to the logits for that
# index, the hidden state before it, and the cache.
Next = Callable[[tf.Tensor, Any, tf.Tensor], tuple[tf.Tensor, tf.Tensor, Any]]


class Generation:
    """For a graph from a padding mask and tokens to logits.

    Attributes:
        graphs: The int8 graphs that it runs.
        notes: For the report.
    """

    def __init__(self, graph: Graph, plan: Plan, sampler: Any) -> None:
        self._sampler = sampler
        self._types = [tensor.dtype for tensor in graph.inputs]
        self.notes: list[str] = []
        self.decoder = None
        try:
            self.decoder = CachedDecoder(graph, plan)
            self.graphs = self.decoder.graphs
        except MixesTokensError as error:
            [node] = error.args
            self.graphs = [lower(graph, plan, logits_and_hidden(graph))]
            self.notes.append(
                f"generate has no key-value cache, because {node.kind} in {node.name} may mix "
                "tokens. It runs the whole sequence again for each token, which is slow."
            )

    def __call__(
        self, known: execute.Known, tokens: tf.Tensor, mask: tf.Tensor, stops: tf.Tensor
    ) -> list[tf.Tensor]:
        """Gives the new mask and the tokens."""
        given = mask != 0
        index = tf.reduce_min(tf.reduce_sum(tf.cast(given, tf.int32), 1))
        checks = [tf.Assert(index > 0, ["Each row needs a prompt of one token or more."])]
        same = tf.reduce_all(tf.shape(mask) == tf.shape(tokens))
        checks.append(tf.Assert(same, ["token_ids and padding_mask must have the same shape."]))
        with tf.control_dependencies(checks):
            index = tf.minimum(index, tf.shape(tokens)[1])
        begin = self._with_cache if self.decoder else self._without_cache
        if _has_own_loop(self._sampler):
            next_, cache, hidden = begin(known, tokens, index)
            hidden = tf.pad(
                hidden, [(0, 0), (0, tf.shape(tokens)[1] - index), (0, 0)], constant_values=1
            )
            result = self._sampler(
                next=next_,
                prompt=tokens,
                cache=cache,
                index=index,
                mask=given,
                stop_token_ids=_as_list(stops),
                hidden_states=hidden,
            )
        else:
            next_, cache, _ = begin(known, tokens, index - 1, with_hidden=False)
            result = self._sample(next_, tokens, cache, index, given, stops)
        ends = tf.cast(_ends(result, given, stops), tf.int32)
        return [tf.cumsum(ends, 1, exclusive=True) == 0, result]

    def _sample(
        self,
        next_: Next,
        tokens: tf.Tensor,
        cache: Any,
        index: tf.Tensor,
        given: tf.Tensor,
        stops: tf.Tensor,
    ) -> tf.Tensor:
        """keras-hub's own loop needs XLA to write a token."""
        length = tf.shape(tokens)[1]

        def goes_on(index: tf.Tensor, tokens: tf.Tensor, cache: Any) -> tf.Tensor:
            return (index < length) & ~tf.reduce_all(tf.reduce_any(_ends(tokens, given, stops), 1))

        def body(index: tf.Tensor, tokens: tf.Tensor, cache: Any) -> tuple[Any, ...]:
            logits, _, cache = next_(tokens, cache, index)
            new = tf.cast(_choose(self._sampler, logits), tf.int32)
            return (
                index + 1,
                tf.where((tf.range(length) == index) & ~given, new[:, None], tokens),
                cache,
            )

        state = (index, tokens, () if cache is None else cache)
        return tf.while_loop(goes_on, body, state, parallel_iterations=1)[1]

    def _with_cache(
        self, known: execute.Known, tokens: tf.Tensor, count: tf.Tensor, with_hidden: bool = True
    ) -> tuple[Next, Any, tf.Tensor]:
        """Runs the first `count` tokens. Also gives the cache, and their hidden states."""
        assert self.decoder is not None
        step, cache = self.decoder.start(tf.cast(tokens, self._types[1]), known)

        def run(tokens: tf.Tensor, cache: tf.Tensor, start: Any, end: Any) -> list[tf.Tensor]:
            return step(tf.cast(tokens[:, start:end], self._types[1]), cache, start)

        def chunk(start: tf.Tensor, cache: tf.Tensor, states: tf.Tensor) -> tuple[Any, ...]:
            _, hidden, cache = run(tokens, cache, start, tf.minimum(start + _CHUNK, count))
            return start + _CHUNK, cache, tf.concat([states, hidden], 1) if with_hidden else states

        def next_(tokens: tf.Tensor, cache: Any, index: tf.Tensor) -> tuple[Any, Any, Any]:
            logits, hidden, cache = run(tokens, cache, index - 1, index)
            return logits[:, 0], hidden[:, 0], cache

        width = self.graphs[-1].outputs[1].channels
        state = (0, cache, tf.zeros([tf.shape(tokens)[0], 0, width]))
        shapes = tuple(map(tf.TensorShape, ([], [None] * 4, [None, None, width])))
        _, cache, states = tf.while_loop(
            lambda start, *_: start < count, chunk, state, shapes, parallel_iterations=1
        )
        return next_, cache, states

    def _without_cache(
        self, known: execute.Known, tokens: tf.Tensor, count: tf.Tensor, with_hidden: bool = True
    ) -> tuple[Next, Any, tf.Tensor]:
        def run(tokens: tf.Tensor) -> list[tf.Tensor]:
            inputs = map(tf.cast, (tf.ones_like(tokens), tokens), self._types)
            return execute.run(self.graphs[0], list(inputs), known=known)

        def next_(tokens: tf.Tensor, cache: Any, index: tf.Tensor) -> tuple[Any, Any, Any]:
            logits, hidden = run(tokens[:, :index])
            return logits[:, -1], hidden[:, -1], cache

        return next_, None, run(tokens[:, :count])[1] if with_hidden else None


def _has_own_loop(sampler: Any) -> bool:
    """Whether it does more than pick each token, as beam search does."""
    owners = [kind for kind in inspect.getmro(type(sampler)) if "__call__" in vars(kind)]
    return len(owners) > 1


def _choose(sampler: Any, logits: tf.Tensor) -> tf.Tensor:
    if type(sampler).__name__ == "GreedySampler" and sampler.temperature > 0:
        return tf.math.top_k(logits).indices[:, 0]  # A softmax keeps the order.
    return sampler.get_next_token(sampler.compute_probabilities(logits))


def _ends(tokens: tf.Tensor, given: tf.Tensor, stops: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(tokens[..., None] == stops, -1) & ~given


def _as_list(stops: tf.Tensor) -> list[tf.Tensor]:
    room = _MOST_STOP_TOKENS - tf.size(stops)
    message = f"This sampler takes at most {_MOST_STOP_TOKENS} stop tokens."
    with tf.control_dependencies([tf.Assert(room >= 0, [message])]):
        return list(tf.unstack(tf.pad(stops, [(0, room)], constant_values=-1), _MOST_STOP_TOKENS))
