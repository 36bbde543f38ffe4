"""Opens a float model and its data."""
