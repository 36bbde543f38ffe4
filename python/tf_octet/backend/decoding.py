"""Runs a language model's int8 graph on a few tokens at a time, with a cache of keys and values.

The cache is `[batch, slot, token, channel]`. Each attention has a slot for each head of its keys,
and then of its values. Attention reads the new tokens from its own inputs, so one op can add
them to all slots after the step.
"""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tf_octet.backend.lower import lower
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.plan import Plan
from tf_octet.operators import MatMul
from tf_octet.operators.base import Call
from tf_octet.rewrite.tokenwise import Axes, prove_tokenwise

# From tokens, the cache, and the first token's position to logits, hidden states and the new cache.
Step = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], list[tf.Tensor]]


def logits_and_hidden(graph: Graph) -> list[Tensor]:
    """The hidden states are what the last layer reads."""
    layers = [node for node in graph.nodes if isinstance(node, MatMul) and node.output.rank == 3]
    return [graph.outputs[0], layers[-1].inputs[0] if layers else graph.outputs[0]]


class CachedDecoder:
    """For a graph from a padding mask and tokens to logits. Raises `MixesTokensError`."""

    def __init__(self, graph: Graph, plan: Plan) -> None:
        found = prove_tokenwise(graph, graph.inputs[1])
        self._sides = found.sides
        self._size = found.attention[0].key_size if found.attention else 1
        cache = Tensor("cache", tf.float32, (None, None, None, self._size))
        length = Tensor("length", tf.int32, ())

        # The tensors that hold keys and values go side by side. `_picks` has each slot's place.
        firsts: dict[Tensor, int] = {}
        self._picks: list[int] = []
        cached: dict[Tensor, Node] = {}
        for node in found.attention:
            cached[node.output] = node.cached(cache, length, slot=len(self._picks))
            for tensor, start in zip(node.inputs[1:3], node.starts[1:], strict=True):
                first = firsts.setdefault(tensor, sum(t.channels or 0 for t in firsts)) + start
                self._picks += range(first // self._size, first // self._size + node.key_heads)

        outputs = [*logits_and_hidden(graph), *firsts]
        nodes = lower(graph, plan, [*outputs, *self._sides]).nodes
        inside = [
            cached.get(n.output, n) for n in nodes if self._sides.keys().isdisjoint(n.outputs)
        ]
        self._step = Graph(inside, [*graph.inputs, cache, length, *self._sides], outputs).pruned()
        before = [
            _shape_from(graph.inputs[1], n)
            if n.kind == "Shape" and n.inputs[0] in found.valued
            else n
            for n in nodes
        ]
        self._prelude = Graph(before, graph.inputs, list(self._sides)).pruned()
        self.graphs = [self._prelude, self._step]

    def start(self, tokens: tf.Tensor, known: execute.Known) -> tuple[Step, tf.Tensor]:
        """The step for sequences as long as these, and an empty cache."""
        batch, length = tf.unstack(tf.shape(tokens))
        sides = execute.run(self._prelude, [self._mask(tokens[:1]), tokens[:1]], known=known)
        shape = [batch, len(self._picks), length, self._size]
        cache = tf.raw_ops.Empty(shape=shape, dtype=tf.float32)  # Its pages come as they are used.
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in self._step.inputs[1:]]

        @tf.function(input_signature=specs, autograph=False)
        def decode(*inputs: tf.Tensor) -> list[tf.Tensor]:
            return self._run(known, *inputs)

        def step(tokens: tf.Tensor, cache: tf.Tensor, position: tf.Tensor) -> list[tf.Tensor]:
            return list(decode(tokens, cache, position, *sides))

        return step, cache

    def _mask(self, tokens: tf.Tensor) -> tf.Tensor:
        """Generation attends to every earlier token."""
        return tf.ones_like(tokens, self._step.inputs[0].dtype)

    def _run(
        self,
        known: execute.Known,
        tokens: tf.Tensor,
        cache: tf.Tensor,
        position: tf.Tensor,
        *sides: tf.Tensor,
    ) -> list[tf.Tensor]:
        batch, count = tf.unstack(tf.shape(tokens))
        positions = position + tf.range(count)
        cut = [
            _cut(x, axes, batch, positions)
            for x, axes in zip(sides, self._sides.values(), strict=True)
        ]
        inputs = [self._mask(tokens), tokens, cache, position, *cut]
        logits, hidden, *holders = execute.run(self._step, inputs, known=known)
        if holders:
            with tf.control_dependencies([hidden]):
                shape = (batch, count, -1, self._size)
                heads = tf.reshape(tf.concat(holders, -1), shape)
                cache = write_in_place(cache, tf.gather(heads, self._picks, axis=2), positions)
        return [logits, hidden, cache]


def write_in_place(cache: tf.Tensor, heads: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Writes `heads`, which is `[batch, token, slot, channel]`, into the cache's own memory.

    On a CPU, `tensor_scatter_nd_update` always copies. Another holder of the cache is safe, as it
    reads only earlier positions.
    """
    shape = tf.shape(cache)
    batch, slots, length, size = tf.unstack(shape)
    firsts = tf.reshape(tf.range(batch * slots) * length, (batch, 1, slots))
    rows = tf.raw_ops.InplaceUpdate(
        x=tf.reshape(cache, (-1, size)),
        i=tf.reshape(firsts + positions[:, None], [-1]),
        v=tf.reshape(heads, (-1, size)),
    )
    return tf.ensure_shape(tf.reshape(rows, shape), cache.shape)


def _shape_from(tokens: Tensor, node: Node) -> Node:
    """Stands in for a `Shape`, so that its input need not be computed."""
    fixed = tf.TensorShape(node.inputs[0].shape)[2:].as_list()

    def function(x: tf.Tensor) -> tf.Tensor:
        return tf.stack([*tf.unstack(tf.shape(x, node.output.dtype)), *fixed])

    return Call(
        name=node.name, inputs=[tokens], outputs=node.outputs, function=function, label="Shape"
    )


def _cut(x: tf.Tensor, axes: Axes, batch: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """A side input was computed for one sample. An axis of tokens may have turned out to be 1."""
    if axes.token is not None:
        x = tf.gather(x, tf.minimum(positions, tf.shape(x)[axes.token] - 1), axis=axes.token)
    if axes.batch is not None:
        x = tf.tile(x, [batch if axis == axes.batch else 1 for axis in range(x.shape.rank)])
    return x
