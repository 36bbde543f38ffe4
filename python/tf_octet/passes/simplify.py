"""The structural passes, in their order. Together they leave a graph's function as it was."""

from __future__ import annotations

from collections.abc import Sequence

from tf_octet.graph import export
from tf_octet.graph.ir import Array, Graph, Tensor
from tf_octet.graph.nodes import Affine, Conv, Depthwise
from tf_octet.graph.sizes import Sizes
from tf_octet.passes.activations import collapse_activations
from tf_octet.passes.attention import fuse_attention
from tf_octet.passes.channels_last import channels_last
from tf_octet.passes.dilate import dilate
from tf_octet.passes.early_shapes import ask_shapes_early
from tf_octet.passes.einsum import plain_products
from tf_octet.passes.fold import fold
from tf_octet.passes.fuse import fuse
from tf_octet.passes.join_projections import join_projections
from tf_octet.passes.layer_norm import collapse_layer_norms
from tf_octet.passes.moves import merge_moves
from tf_octet.passes.padding import fold_padding
from tf_octet.passes.recognize import recognize
from tf_octet.passes.respell import respell
from tf_octet.passes.transposed import untranspose

_PASSES = (
    *(collapse_layer_norms, respell, dilate, fold, channels_last, untranspose, fold),
    *(ask_shapes_early, fuse_attention, plain_products, ask_shapes_early, fold, merge_moves),
    *(collapse_activations, recognize, fold_padding),
)


def simplify(graph: Graph, batch: Sequence[Array] | None = None) -> Graph:
    """Turns a frozen, widened and folded graph into typed, fused nodes where int8 has a form.

    `batch` is an example input. It shows which sums broadcast, where static shapes cannot.
    """
    for run_pass in _PASSES:
        graph = run_pass(graph)
    return join_projections(fuse(graph, _broadcasting_sums(graph, batch)))


def _broadcasting_sums(graph: Graph, batch: Sequence[Array] | None) -> set[Tensor]:
    sums = {node for node in graph.nodes if isinstance(node, Affine) and node.has_residual}
    unclear = {n for n in sums if len(graph.inputs) > 1 or None in (n.output.shape or ())[1:]}
    sizes = Sizes(graph, masks_fit=True)
    unclear = {node for node in unclear if not sizes.same(*node.inputs)}
    if batch is None or not unclear:
        # Images are taken to agree. Sequences often do not, as with a mask or a position table.
        images = any(isinstance(node, Conv | Depthwise) for node in graph.nodes)
        return {node.output for node in unclear if not (images and node.output.rank == 4)}
    steps = export.steps(graph, batch)
    return {node.output for node, x, _ in steps if node in unclear and x[0].shape != x[1].shape}
