"""Statistics of the float model on the data."""
