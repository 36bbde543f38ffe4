"""int8 models that are still TensorFlow models."""

from tf_octet.ops import Ops, Scope, operator
from tf_octet.ops import library as _library
from tf_octet.ops.library import isa, library_path

__all__ = [
    "Ops",
    "Scope",
    "isa",
    "library_path",
    "operator",
]

# A saved model can only be read once its ops are registered, so importing does that.
_library.load()
