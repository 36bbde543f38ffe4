"""The structural passes, in their order. Together they leave a graph's function as it was."""

from __future__ import annotations

from collections.abc import Sequence, Set

from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph, Node, Tensor
from tf_octet.operators import Affine, Conv, Depthwise
from tf_octet.operators.sizes import Sizes
from tf_octet.rewrite.activations import collapse_activations
from tf_octet.rewrite.attention import fuse_attention
from tf_octet.rewrite.channels_last import channels_last
from tf_octet.rewrite.dilate import dilate
from tf_octet.rewrite.early_shapes import ask_shapes_early
from tf_octet.rewrite.einsum import plain_products
from tf_octet.rewrite.fold import fold
from tf_octet.rewrite.fuse import fuse
from tf_octet.rewrite.join_projections import join_projections
from tf_octet.rewrite.layer_norm import collapse_layer_norms
from tf_octet.rewrite.moves import merge_moves
from tf_octet.rewrite.padding import fold_padding
from tf_octet.rewrite.recognize import recognize
from tf_octet.rewrite.respell import respell
from tf_octet.rewrite.transposed import untranspose

_PASSES = (
    *(collapse_layer_norms, respell, dilate, fold, channels_last, untranspose, fold),
    *(ask_shapes_early, fuse_attention, plain_products, ask_shapes_early, fold, merge_moves),
    *(collapse_activations, recognize, fold_padding),
)


NAMES = tuple(dict.fromkeys(each.__name__ for each in (*_PASSES, fuse, join_projections)))


def simplify(graph: Graph, batch: Sequence[Array] | None = None, without: str = "") -> Graph:
    """Turns a frozen, widened and folded graph into typed, fused nodes where int8 has a form.

    `batch` is an example input. It shows which sums broadcast, where static shapes cannot.
    `without` names a pass to leave out.
    """
    for run_pass in _PASSES:
        graph = graph if run_pass.__name__ == without else run_pass(graph)
    graph = graph if without == fuse.__name__ else fuse(graph, _broadcasting_sums(graph, batch))
    return graph if without == join_projections.__name__ else join_projections(graph)


def _broadcasting_sums(graph: Graph, batch: Sequence[Array] | None) -> set[Tensor]:
    sums = {node for node in graph.nodes if isinstance(node, Affine) and node.has_residual}
    unclear = {n for n in sums if len(graph.inputs) > 1 or None in (n.output.shape or ())[1:]}
    sizes = Sizes(graph, masks_fit=True)
    unclear = {node for node in unclear if not sizes.same(*node.inputs)}
    # One input may hold a single query for all the items of another, whatever the data shows.
    origins = _origins(graph)
    mixed = {n for n in unclear if len({origins.get(t) for t in n.inputs}) > 1}
    mixed = {n for n in mixed if (n.output.shape or (None,))[0] is None}
    return {node.output for node in mixed} | _seen_to_broadcast(graph, unclear - mixed, batch)


def _origins(graph: Graph) -> dict[Tensor, frozenset[Tensor]]:
    """The inputs that each computed tensor depends on."""
    origins = {tensor: frozenset([tensor]) for tensor in graph.inputs}
    for node in graph.nodes:
        own = frozenset().union(*(origins.get(tensor, ()) for tensor in node.inputs))
        origins.update(dict.fromkeys(node.outputs, own))
    return origins


def _seen_to_broadcast(
    graph: Graph, unclear: Set[Node], batch: Sequence[Array] | None
) -> set[Tensor]:
    if batch is None or not unclear:
        # Images are taken to agree. Sequences often do not, as with a mask or a position table.
        images = any(isinstance(node, Conv | Depthwise) for node in graph.nodes)
        return {node.output for node in unclear if not (images and node.output.rank == 4)}
    steps = execute.steps(graph, batch)
    return {node.output for node, x, _ in steps if node in unclear and x[0].shape != x[1].shape}
