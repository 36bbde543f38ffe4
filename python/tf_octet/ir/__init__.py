"""Tensors, nodes and graphs, with the means to edit and run them."""
