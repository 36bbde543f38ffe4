"""The op library and the typed way to build its ops."""

# Importing these registers their classes, even while generated.py does not know them yet.
from tf_octet.ops import int8, stock, transformer
from tf_octet.ops.epilogue import Epilogue
from tf_octet.ops.generated import Ops
from tf_octet.ops.operand import Operand
from tf_octet.ops.registry import operator
from tf_octet.ops.scope import Scope

__all__ = ["Epilogue", "Operand", "Ops", "Scope", "int8", "operator", "stock", "transformer"]
