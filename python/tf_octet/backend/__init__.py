"""Turns a plan into model ops and TensorFlow functions."""
