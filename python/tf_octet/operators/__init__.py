"""One module for each converted op: its float node, its cost, its schemes and its lowering.

Every module in this folder is searched for three names. `RULES` recognize an op by the type of one
stock op, `PATTERNS` are passes that find it in a group of them, and `FORMS` spell its model ops in
stock ops.
"""

import importlib
import pkgutil
from collections.abc import Callable

from tf_octet.ir.graph import Graph
from tf_octet.operators.activation import ACTIVATIONS, LINEAR, Activation
from tf_octet.operators.affine import Affine
from tf_octet.operators.attention import Attention
from tf_octet.operators.base import Form, Operator, Rule
from tf_octet.operators.conv import Conv
from tf_octet.operators.depthwise import Depthwise
from tf_octet.operators.fused import Fused
from tf_octet.operators.lookup import Lookup
from tf_octet.operators.matmul import MatMul
from tf_octet.operators.weighted import Weighted
from tf_octet.operators.window import Window

_MODULES = [importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}.")]

RULES: list[tuple[str, Rule]] = [pair for m in _MODULES for pair in getattr(m, "RULES", {}).items()]
PATTERNS: list[Callable[[Graph], Graph]] = [p for m in _MODULES for p in getattr(m, "PATTERNS", ())]
FORMS: dict[str, Form] = {op: f for m in _MODULES for op, f in getattr(m, "FORMS", {}).items()}

__all__ = [
    "ACTIVATIONS",
    "FORMS",
    "LINEAR",
    "PATTERNS",
    "RULES",
    "Activation",
    "Affine",
    "Attention",
    "Conv",
    "Depthwise",
    "Fused",
    "Lookup",
    "MatMul",
    "Operator",
    "Weighted",
    "Window",
]
