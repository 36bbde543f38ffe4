"""Compares the result with the float model."""
