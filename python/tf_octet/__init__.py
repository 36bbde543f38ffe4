"""int8 models that are still TensorFlow models."""

from tf_octet.ops import library as _library

# A saved model can only be read once its ops are registered, so importing does that. It comes
# first, so that the wrong TensorFlow is named before any other import trips over it.
_library.load()

from tf_octet import layers, raw_ops
from tf_octet.model.quantized import load
from tf_octet.ops import Ops, Scope, operator
from tf_octet.ops.library import isa, library_path
from tf_octet.quantize import quantize
from tf_octet.report.advice import QuantizationWarning
from tf_octet.stock_graphs import replace_stock_ops

__all__ = [
    "Ops",
    "QuantizationWarning",
    "Scope",
    "isa",
    "layers",
    "library_path",
    "load",
    "operator",
    "quantize",
    "raw_ops",
    "replace_stock_ops",
]
