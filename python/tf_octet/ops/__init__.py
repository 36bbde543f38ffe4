"""The op library and the typed way to build its ops."""
