"""TensorFlow 1 graphs, which the converter reads as TensorFlow 2 functions."""
