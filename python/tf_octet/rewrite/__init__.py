"""Passes that keep the float function."""
