"""Keras 3 layers over the ops. Importing tf_octet registers them for reloading."""

from tf_octet.layers.codes import Dequantize, Quantize, QuantizedReluX
from tf_octet.layers.conv import QuantizedConv2D, QuantizedConv2DAndRelu

__all__ = ["Dequantize", "Quantize", "QuantizedConv2D", "QuantizedConv2DAndRelu", "QuantizedReluX"]
