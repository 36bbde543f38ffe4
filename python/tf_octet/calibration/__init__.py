"""Reads calibration data, measures the float model on it, and chooses ranges."""
