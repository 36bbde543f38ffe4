"""The structural passes, in their order. Together they leave a graph's function as it was."""

from __future__ import annotations

from collections.abc import Container

from tf_octet.ir.graph import Graph
from tf_octet.operators import PATTERNS
from tf_octet.operators.group_norm import collapse_group_norms
from tf_octet.operators.movement import recognize_moves
from tf_octet.rewrite.activations import collapse_activations
from tf_octet.rewrite.attention import fuse_attention
from tf_octet.rewrite.channel_order import fold_channel_order
from tf_octet.rewrite.channels_last import channels_last
from tf_octet.rewrite.dilate import dilate
from tf_octet.rewrite.early_shapes import ask_shapes_early
from tf_octet.rewrite.einsum import plain_products
from tf_octet.rewrite.enlarging import enlarge_last
from tf_octet.rewrite.fold import fold, fold_late
from tf_octet.rewrite.fuse import fuse
from tf_octet.rewrite.join_projections import join_projections
from tf_octet.rewrite.moves import merge_moves
from tf_octet.rewrite.packed import unpack_projections
from tf_octet.rewrite.padding import fold_padding
from tf_octet.rewrite.prelu import collapse_prelus
from tf_octet.rewrite.recognize import recognize
from tf_octet.rewrite.recurrent import fuse_recurrent
from tf_octet.rewrite.respell import respell
from tf_octet.rewrite.rotary import fuse_rotary
from tf_octet.rewrite.rounding import drop_rounding
from tf_octet.rewrite.sequences import keep_row_axis
from tf_octet.rewrite.splits import split_layers
from tf_octet.rewrite.transposed import untranspose
from tf_octet.rewrite.unread import skip_unread
from tf_octet.rewrite.volumes import flatten_volumes
from tf_octet.rewrite.window_masks import lift_window_masks

_PASSES = (
    *(drop_rounding, fuse_recurrent, *PATTERNS, respell, dilate, fold, channels_last, untranspose),
    *(flatten_volumes, fold, collapse_group_norms),
    *(lift_window_masks, ask_shapes_early, fuse_rotary, fuse_attention, plain_products),
    *(ask_shapes_early, fold_late, merge_moves, keep_row_axis),
    *(collapse_prelus, collapse_activations, enlarge_last, recognize, fold_padding, fuse),
    *(split_layers, fuse, fold_channel_order, unpack_projections),
    *(skip_unread, join_projections, recognize_moves),
)
# These change a layer's weights, window or epilogue to suit its neighbours in one graph.
_FITTED = (
    *(keep_row_axis, enlarge_last, split_layers),
    *(fold_channel_order, unpack_projections, skip_unread),
)
FITTED = [each.__name__ for each in _FITTED]


def names() -> list[str]:
    return list(dict.fromkeys(each.__name__ for each in _PASSES))


def simplify(graph: Graph, without: Container[str] = ()) -> Graph:
    """Turns a frozen, widened and folded graph into typed, fused nodes where int8 has a form.

    `without` names passes to leave out.
    """

    def run_passes(graph: Graph) -> Graph:
        for run_pass in _PASSES:
            graph = graph if run_pass.__name__ in without else run_pass(graph)
        return graph

    return graph.everywhere(run_passes)
