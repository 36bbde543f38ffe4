"""Reads free dimensions from tensors that exist anyway, so that the others can be fused away."""

from __future__ import annotations

import tensorflow as tf

from tf_octet.ir import products
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Node, Tensor
from tf_octet.ir.sizes import Sizes

_LARGEST_FACTOR = 2**31


def ask_shapes_early(graph: Graph) -> Graph:
    """Points each `Shape` at an input of the model or of a weighted product, or at a layer norm."""
    sizes = Sizes(graph)
    # TensorFlow cannot work out a reshape's -1 beside a free size, as in `(batch, heads, -1)`.
    for node in graph.nodes:
        for tensor in node.outputs:
            tensor.refine(sizes.static(tensor))
    holders: dict[int, tuple[Tensor, int]] = {}

    def hold(tensor: Tensor) -> None:
        for axis, size in enumerate(sizes.of(tensor)):
            holders.setdefault(size, (tensor, axis))

    def multiple(size: int, other_than: Tensor) -> tuple[Tensor, int, int] | None:
        """A tensor, its axis, and the factor from that to `size`, such as a count of heads."""
        for held in (size, *(held for held in holders if held > _LARGEST_FACTOR)):
            fits = held in holders and size % held == 0 and size // held < _LARGEST_FACTOR
            if fits and holders[held][0] is not other_than:
                return *holders[held], size // held
        return None

    for tensor in graph.inputs:
        hold(tensor)

    def rule(node: Node, editor: Editor) -> list[Tensor] | None:
        if node.kind == "LayerNorm":
            hold(node.output)
        if products.einsum_terms(node) and any(t.value is not None for t in node.inputs):
            hold(min(node.inputs, key=lambda t: t.value is not None))
        # Keras runs a recurrent cell once before its loop, only for zeros of its result's shape.
        zeros = node.kind == "ZerosLike" and editor.read_once(node.inputs[0])
        if not (node.kind == "Shape" or zeros) or not node.inputs[0].shape:
            return None
        pairs = list(zip(node.inputs[0].shape, sizes.of(node.inputs[0]), strict=True))
        free = [size for n, size in pairs if n is None]
        places = {size: place for size in free if (place := multiple(size, node.inputs[0]))}
        if len(places) < len(set(free)):
            return None
        dtype = tf.int32 if zeros else node.output.dtype

        def stack(*sources: tf.Tensor) -> tf.Tensor:
            found = {}
            for (size, (_, axis, factor)), source in zip(places.items(), sources, strict=True):
                length = tf.shape(source, dtype)[axis]
                found[size] = length if factor == 1 else length * factor
            shape = [found[size] if n is None else tf.constant(n, dtype) for n, size in pairs]
            return tf.zeros(tf.stack(shape), node.output.dtype) if zeros else tf.stack(shape)

        return editor.trace(node, stack, *(place[0] for place in places.values()))

    return rewrite(graph, Node, rule)
