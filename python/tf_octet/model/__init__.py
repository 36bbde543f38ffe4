"""The quantized model, and its form on disk."""
