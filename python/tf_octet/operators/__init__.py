"""One module for each converted op: its float node, its cost and its lowering.

A module's `RULES` recognize the op by the type of a stock op, and its `FORMS` spell its model ops
in stock ops.
"""

from tf_octet.operators import (
    affine,
    attention,
    cast,
    conv,
    depthwise,
    embedding,
    layer_norm,
    lookup,
    matmul,
    mul,
    pooling,
)
from tf_octet.operators.activation import ACTIVATIONS, LINEAR, Activation
from tf_octet.operators.affine import Affine
from tf_octet.operators.attention import Attention
from tf_octet.operators.base import Form, Operator, Rule
from tf_octet.operators.conv import Conv
from tf_octet.operators.depthwise import Depthwise
from tf_octet.operators.embedding import Embedding
from tf_octet.operators.fused import Fused
from tf_octet.operators.layer_norm import LayerNorm
from tf_octet.operators.lookup import Lookup
from tf_octet.operators.matmul import MatMul
from tf_octet.operators.mul import Mul
from tf_octet.operators.pooling import AvgPool, GlobalAvgPool, MaxPool
from tf_octet.operators.weighted import Weighted
from tf_octet.operators.window import Window

_MODULES = (
    affine,
    attention,
    cast,
    conv,
    depthwise,
    embedding,
    layer_norm,
    lookup,
    matmul,
    mul,
    pooling,
)

RULES: list[tuple[str, Rule]] = [pair for m in _MODULES for pair in getattr(m, "RULES", {}).items()]
FORMS: dict[str, Form] = {op: f for m in _MODULES for op, f in getattr(m, "FORMS", {}).items()}

__all__ = [
    "ACTIVATIONS",
    "FORMS",
    "LINEAR",
    "RULES",
    "Activation",
    "Affine",
    "Attention",
    "AvgPool",
    "Conv",
    "Depthwise",
    "Embedding",
    "Fused",
    "GlobalAvgPool",
    "LayerNorm",
    "Lookup",
    "MatMul",
    "MaxPool",
    "Mul",
    "Operator",
    "Weighted",
    "Window",
]
