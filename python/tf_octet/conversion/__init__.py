"""From what the user hands over to a quantized model."""
