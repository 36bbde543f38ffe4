"""The stock ops that sum products, and a label for each of their axes."""

from __future__ import annotations

import string

from tf_octet.ir.graph import Node
from tf_octet.ir.stock import Stock

MATMULS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
CONVS = ("Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
TRANSPOSED_CONVS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
PRODUCTS = (*MATMULS, *CONVS, *TRANSPOSED_CONVS, "Einsum")


def einsum_terms(node: Node) -> tuple[str, str, str] | None:
    """A letter for each axis of a product's two inputs and of its result.

    None for other nodes, for unknown ranks, and for diagonals and sums within one input.
    """
    if not isinstance(node, Stock) or node.op not in (*MATMULS, "Einsum") or len(node.inputs) != 2:
        return None
    if any(tensor.shape is None for tensor in node.inputs + node.outputs):
        return None
    if node.op == "Einsum":
        equation = node.attr("equation").replace(" ", "")
    else:
        flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
        first, second = (-1 if node.attr(flag) else 1 for flag in flags)
        equation = f"...{'ik'[::first]},...{'kj'[::second]}->...ij"
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms = equation.replace("->", ",").split(",")
    a, b, result = (
        term.replace("...", spare[len(spare) - ((tensor.rank or 0) + 3 - len(term)) :])
        for term, tensor in zip(terms, node.inputs + node.outputs, strict=True)
    )
    distinct = all(len(set(term)) == len(term) for term in (a, b, result))
    return (a, b, result) if distinct and set(a) ^ set(b) <= set(result) else None
