"""Working versions of four ops in `tf.raw_ops`, with the same keyword arguments and outputs."""

from tf_octet.ops import library as _library

__all__ = ["DataFormatVecPermute", "MergeSummary", "QuantizedConv2DAndRelu", "QuantizedReluX"]

DataFormatVecPermute = _library.load().OctetDataFormatVecPermute
MergeSummary = _library.load().OctetMergeSummary
QuantizedConv2DAndRelu = _library.load().OctetQuantizedConv2DAndRelu
QuantizedReluX = _library.load().OctetQuantizedReluX
