"""A small graph IR, with its import from TensorFlow and its export back."""
