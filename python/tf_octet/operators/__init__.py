"""One module for each converted op."""
